"""Applies a publication's changes inside one open transaction."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from itertools import count
from typing import Any

from loadstone import checks, sqltext
from loadstone.destinations.sql.dialect import Dialect, Link, StatementError, Table
from loadstone.destinations.sql.shape import plan_shape
from loadstone.destinations.sql.statements import Statements
from loadstone.engine import shown_rows
from loadstone.errors import Blocked, Failed, Problem, counted
from loadstone.ledger import Head
from loadstone.ports.publishing import DELIVERY, Derive, Effect, Erase, Everything, Merge, Publication, Rows, Write
from loadstone.records import PREVIEW_ROWS


class Publisher:
    statements = Statements

    def __init__(self, link: Link, dialect: Dialect, publication: Publication, tables: Mapping[str, Table]) -> None:
        self._link, self._dialect, self._publication, self._tables = link, dialect, publication, tables
        heads = {name: state.entry.head for name, state in publication.expected.items()}
        self._own = {name: head.columns if head else {} for name, head in heads.items()}
        self._produced = {name: dict(amendment.head.produced) for name, amendment in publication.ledger.items()}
        self._stages = (f"_loadstone_stage_{number}" for number in count())

    def apply(self, change: Write | Derive) -> Effect:
        try:
            return self._write(change) if isinstance(change, Write) else self._derive(change)
        except StatementError as error:
            message = f"{self._dialect.title} refused the rows of `{change.output}` for {change.table}: {error}"
            if error.by_data:
                raise Blocked(message, hint="Mend the data, or the table's constraints.") from error
            raise Failed(message) from error

    def final_head(self, table: str, *, has_rows: bool) -> Head:
        known = {"columns": self._own[table], "has_rows": has_rows, "produced": self._produced[table]}
        return self._publication.ledger[table].head.model_copy(update=known)

    def _write(self, change: Write) -> Effect:
        table, rows, merge = self._tables[change.table], change.rows, change.merge
        staged_types = {name: self._dialect.type_of(kind) for name, kind in rows.columns.items()}
        effect = Effect()
        sql, is_new = self._prepare(change, staged_types, change.erase, effect)
        if not sql.shape.convert and (merge is None or is_new):
            self._link.insert(table, rows, sql.shape.names)
            effect.inserted = rows.count
            return effect
        stage = self._link.stage(next(self._stages), rows)
        self._check_fit(change, sql, stage)
        if merge is None or is_new:
            effect.inserted = self._link.execute(sql.insert(stage))
            return effect
        if merge.verify_key and (repeated := self._probe(sql.repeated_keys(merge)))[0]:
            message = f"{change.table} has {counted(repeated[0], 'key')} on several rows, so it cannot be merged into."
            raise Blocked(Problem(message, "Check `key`, or rebuild the table with --full-refresh.", rows=repeated[1]))
        effect.inserted, updated = self._merge(sql, stage, merge, rows)
        effect.updated = min(updated, rows.count - effect.inserted)  # a user may have put one key on two rows
        return effect

    def _merge(self, sql: Statements, stage: str, merge: Merge, rows: Rows) -> tuple[int, int]:
        """How many rows were inserted, and how many updated."""
        updated = self._link.execute(sql.update_known(stage, merge))
        return self._link.execute(sql.insert_unknown(stage, merge)), updated

    def _derive(self, change: Derive) -> Effect:
        stage = next(self._stages)
        query = sqltext.bind(change.sql, change.window.parameters, self._dialect.literal)
        with self._users_sql(f"The warehouse_sql of `{change.output}`", change.where("warehouse_sql")):
            staged_types = self._build(stage, query)
        effect = Effect()
        sql, _ = self._prepare(change, staged_types, Everything(), effect)
        self._check_fit(change, sql, stage)
        effect.inserted = self._link.execute(sql.insert(stage))
        effect.preview = self._preview(stage)
        self._link.execute(f"drop table {stage}")

        with self._users_sql(f"A check of `{change.output}`", change.where("checks")):
            verdict = self._judge(change, self._rules(change, sql))
        verdict.enforce()
        effect.checks, effect.warnings = verdict.reports, [*effect.warnings, *verdict.warnings]
        self._produced[change.table][change.output] = effect.inserted
        return effect

    def _build(self, stage: str, query: str) -> dict[str, str]:
        """Keep a query's rows in a temporary table, and give their types."""
        self._link.execute(f"create temporary table {stage} as {query}")
        return self._link.columns(stage)

    def _preview(self, stage: str) -> list[dict[str, Any]]:
        return self._first_rows(f"select * from {stage}", PREVIEW_ROWS)

    def _rules(self, change: Derive, sql: Statements) -> list[checks.Rule]:
        dialect = self._dialect
        previous = None if change.reshape else self._produced[change.table].get(change.output)
        subject = checks.Subject(
            change.output,
            change.window,
            previous,
            lambda it: dialect.quote(dialect.fold(it)),
            dialect.literal,
            dialect.as_instant,
        )
        rows = f"with {subject.quote(change.output)} as (select * from {sql.table})"
        return [replace(it, sql=f"{rows} select * from ({it.sql}) as c") for it in subject.rules(change.checks)]

    def _judge(self, change: Derive, rules: list[checks.Rule]) -> checks.Verdict:
        return checks.judge(change.output, rules, self._probe, lambda check: change.where("checks", check))

    def _prepare(
        self, change: Write | Derive, staged_types: Mapping[str, str], erase: Erase | None, effect: Effect
    ) -> tuple[Statements, bool]:
        """Make or alter the table and erase its old rows. Also tells whether the table is new."""
        table = self._tables[change.table]
        stored = self._link.columns(table)
        own = self._own[change.table]
        shape = plan_shape(self._dialect, staged_types, stored, own, reshape=change.reshape, mended=change.mended)
        sql = self.statements(self._dialect, self._link.name(table), shape, staged_types)
        self._own[change.table] = shape.own
        if not stored:
            self._link.create_schema(table.schema)
            self._create(change.table, sql)
            return sql, True
        for statement in sql.add_columns():
            self._define(statement)
        for name in shape.retype:
            self._retype(change, sql, name, stored[name])
        if erase:
            effect.deleted = self._link.execute(sql.delete(erase))
        if effect.deleted:
            self._refuse_cascades(change)
        for name in sorted(shape.own.keys() - shape.types.keys() - {DELIVERY}):
            message = f"`{change.output}` no longer has the column `{name}`, so it is null in the new rows."
            effect.warnings.append(Problem(message, f"Drop it from {change.table} if it is not needed."))
        return sql, False

    def _create(self, table: str, sql: Statements) -> None:
        self._define(sql.create())

    def _define(self, statement: str) -> None:
        """Make or alter a table."""
        self._link.execute(statement)

    def _retype(self, change: Write | Derive, sql: Statements, name: str, stored: str) -> None:
        try:
            for statement in sql.retype(name, keep_values=not change.reshape):
                self._define(statement)
        except StatementError as error:
            if not (error.by_data or error.by_types):
                raise
            raise Blocked(
                f"`{name}` of {change.table} is {stored}, and cannot become {sql.shape.types[name]}: {error}",
                hint=f"Change the column's type yourself, or cast it to {stored} in the query.",
            ) from error

    def _refuse_cascades(self, change: Write | Derive) -> None:
        later = self._publication.changes[self._publication.changes.index(change) + 1 :]
        rebuilt = {self._tables[it.table] for it in later if isinstance(it, Derive) or it.erase == Everything()}
        for child in set(self._link.cascades(self._tables[change.table])) - rebuilt:
            message = f"Replacing rows of {change.table} would also delete or change rows of {child}."
            raise Blocked(message, hint="Use `mode: merge`, which never deletes, or drop the foreign key's ON DELETE.")

    def _check_fit(self, change: Write | Derive, sql: Statements, stage: str) -> None:
        for source in sql.shape.convert:
            name = sql.shape.names[source]
            try:
                rows = self._first_rows(sql.misfits(stage, source), checks.SAMPLE_ROWS)
                cause = "which would round, cut or respell its values." if rows else ""
            except StatementError as error:
                if not (error.by_data or error.by_types):
                    raise
                rows, cause = [], f"which cannot hold its values: {error}"
            if cause:
                rebuild = ", or rebuild the table with --full-refresh" if name in sql.shape.own else ""
                found = f"`{source}` is {sql.staged_types[source]} in `{change.output}`"
                message = f"{found}, but {sql.shape.types[name]} in the table {change.table}, {cause}"
                raise Blocked(
                    Problem(message, f"Cast it in the query, or change the column's type{rebuild}.", rows=rows)
                )

    def _probe(self, sql: str) -> tuple[int, list[dict[str, Any]]]:
        [(found,)] = self._link.query(f"select count(*) from ({sql}) as found").rows
        return found, self._first_rows(sql, checks.SAMPLE_ROWS) if found else []

    def _first_rows(self, sql: str, limit: int) -> list[dict[str, Any]]:
        result = self._link.query(f"select * from ({sql}) as found limit {limit}")
        return shown_rows(result.columns, list(result.rows))

    @contextmanager
    def _users_sql(self, what: str, where: str) -> Iterator[None]:
        try:
            yield
        except StatementError as error:
            raise Failed(f"{what} failed in {self._dialect.title}: {error}", where=where) from error
