"""Takes a publication's steps in one transaction of PostgreSQL."""

from collections.abc import Collection, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace

from psycopg import errors

from loadstone.destinations.postgres import catalog, copying
from loadstone.destinations.postgres.driver import PsycopgLink, Session, translated
from loadstone.destinations.postgres.interference import Surroundings, check_deferred, check_policies, watching
from loadstone.destinations.postgres.locks import Locks, LockTimeout, lock_name, savepoint
from loadstone.destinations.postgres.merge import bulk_settings, merge_in_one_pass, sieve, tuned_for
from loadstone.destinations.postgres.reckoning import Reckoning
from loadstone.destinations.postgres.second_session import SecondSession
from loadstone.destinations.sql.dialect import StatementError, Table
from loadstone.destinations.sql.ledger_table import LedgerTable
from loadstone.destinations.sql.statements import Statements
from loadstone.destinations.sql.steps import (
    Amend,
    Answer,
    Bulk,
    Change,
    Define,
    Delete,
    Keep,
    Record,
    Save,
    Size,
    Step,
    Upsert,
)
from loadstone.errors import Failed
from loadstone.ports.publishing import Result
from loadstone.rows.staged import Rows
from loadstone.sqltext import literal, quote

_FIRST_WITH_MERGE = 150000
_MOST_LOOKED_UP = 30_000
"""A small load may concern many rows, as when a history's last delivery was large."""


class PostgresLink(PsycopgLink):
    def __init__(self, session: Session, second: SecondSession | None = None) -> None:
        super().__init__(session)
        self._second = second
        self.locks = Locks(self)
        self._surroundings: dict[Table, Surroundings] = {}
        self._sizes: dict[Table, int] = {}
        self._known_columns: dict[Table, list[catalog.Column]] = {}
        """Of tables that exist, until a statement may have changed them."""
        self._ledger_needs_key = False
        self._saves: dict[Step, Save] = {}
        """By the step that each is to be taken with."""
        self._by_index = False
        self._reckoning = Reckoning(self)

    def lock(self, ledger: Table, tables: Collection[Table], queries: Sequence[str]) -> None:
        """A query's plain names must mean the tables that were just loaded, so their schema comes first."""
        path = f"{literal(quote(ledger.schema))} || ',' || current_setting('search_path')"
        self.execute(f"select set_config('search_path', {path}, true)")
        self._ledger_needs_key = catalog.lacks_key(self, ledger)
        self.locks.take(tables, queries, alone=self._ledger_needs_key)

    def take(self, step: Step) -> None:
        if isinstance(step, Record):
            check_deferred(self, self._sizes, self._surroundings)
        if isinstance(step, Save) and step.of:
            self._saves[step.of] = step
            return
        if isinstance(step, Bulk):
            self._by_index = bool(step.stored) and all(it in self.looked_up for it in step.stored)
            self.execute(bulk_settings(step.is_on, by_index=self._by_index))
        if not isinstance(step, Keep):
            super().take(step)
            return
        if self.execute(step.sql) > _MOST_LOOKED_UP and self._by_index:
            self.execute(bulk_settings(True))
        self.execute(f"analyze {step.name}")

    def execute(self, sql: str) -> int:
        self._known_columns.clear()
        return super().execute(sql)

    def define(self, step: Define) -> None:
        if step.altered:
            self.locks.alter(step.altered, step.sql)
        else:
            super().define(step)
        if step.made:
            catalog.keep_off_the_web(self, step.made)

    def create_schema(self, schema: str) -> None:
        if not self.has_schema(schema):
            self.locks.take_for_making(f"the schema {schema}")
            super().create_schema(schema)

    def prepare_ledger(self, table: Table, ledger: LedgerTable) -> None:
        if not self.columns(table):
            self.locks.take_for_making(str(table))
            super().prepare_ledger(table, ledger)
            catalog.keep_off_the_web(self, table)
        elif self._ledger_needs_key and catalog.lacks_key(self, table):
            with suppress(LockTimeout):  # a backup may be reading it, and the next load tries again
                self.locks.alter(table, ledger.add_key(), seconds=0)

    def change(self, step: Change) -> None:
        name = self.name(step.table)
        if step.table not in self._surroundings:
            self._surroundings[step.table] = Surroundings.of(self, name)
        around = self._surroundings[step.table]
        if isinstance(step, Delete | Upsert) or (isinstance(step, Amend) and not step.adds):
            if around.has_policies:
                check_policies(self, step)
            if around.lacks_identity and step.is_own:
                self.locks.alter(step.table, f"alter table {name} replica identity full")
                self._surroundings[step.table] = replace(around, lacks_identity=False)
        with watching(self, step, around.hooks, self._sizes) if around.hooks else nullcontext():
            if not (around.own_indexes and self._try_with_indexes(step, around.own_indexes)):
                super().change(step)

    def size(self, step: Size) -> int:
        return self._reckoning.size(step)

    def query(self, sql: str) -> Result:
        # A pipeline takes one statement only, so a query cannot end the read-only transaction and go on.
        with translated(), self.session.pipeline() if ";" in sql else nullcontext():
            cursor = self.session.execute(sql)
        columns = [column.name for column in cursor.description or ()]
        return Result(columns, iter(cursor) if columns else iter(()))

    def columns(self, table: Table) -> dict[str, str]:
        self.locks.tables.add(lock_name(table))
        return {it.name: it.kind for it in self._columns_of(table)}

    def existing(self, tables: Sequence[Table]) -> list[Table]:
        if all(map(self._known_columns.get, tables)):
            return [*tables]
        self.locks.tables.update(map(lock_name, tables))
        names = ", ".join(literal(it.name) for it in tables) or "null"
        found = self.query(
            "select nspname, relname from pg_class join pg_namespace on pg_namespace.oid = relnamespace "
            f"where relname in ({names}) and relnatts > 0"
        )
        return [*{Table(*row) for row in found.rows}.intersection(tables)]

    def keep(self, name: str, query: str) -> dict[str, str]:
        self.execute(f"create temporary table {name} as {query}")
        return {it.name: it.kind for it in catalog.described(self, f"to_regclass({literal(f'pg_temp.{name}')})")}

    def stage(self, name: str, rows: Rows) -> None:
        blocks = self._second.blocks_of(rows) if self._second else copying.blocks_of(rows)
        copying.stage(self.session, name, rows, blocks)
        if self.looked_up and rows.count <= _MOST_LOOKED_UP:  # or the planner takes a few rows for hundreds
            self.execute(f"analyze {name}")

    def insert(self, table: Table, rows: Rows, columns: Sequence[str]) -> int:
        if self._surroundings[table].has_policies:  # under which the server refuses COPY
            return super().insert(table, rows, columns)
        into = f"{self.name(table)} ({', '.join(map(quote, columns))})"
        return copying.copy_in(self.session, into, copying.blocks_of(rows))

    def merge(self, step: Upsert) -> Answer:
        around = self._surroundings[step.table]
        has_merge = self.session.info.server_version >= _FIRST_WITH_MERGE and around.is_plain and not around.hooks
        in_one_pass = has_merge and not step.merge.is_exact  # which writes the unchanged rows too
        narrowing, in_steps = "" if step.merge.is_exact else sieve(step), super().merge

        def write() -> Answer:
            return (merge_in_one_pass(self, step, narrowing) if in_one_pass else None) or in_steps(step)

        with tuned_for(self, step):
            if not (save := self._saves.get(step)):
                return write()
            narrowed = replace(save, query=step.sql.overwritten(step.merge, narrowing))
            second = None if around.has_policies else self._second
            both = second.save_beside(self, step, narrowed, write) if second else None
            self.answers[save], written = both or (self.save(narrowed), write())
            return written

    def delete(self, step: Delete) -> int:
        around, save = self._surroundings[step.table], self._saves.get(step)
        if save and around.is_plain and not around.hooks:  # with which it could not return its rows
            returning = f"{step.sql} returning {', '.join(map(quote, save.types))}"
            self.answers[save] = self.save(replace(save, query=returning))
            return self.answers[save].count
        if save:
            self.answers[save] = self.save(save)
        return super().delete(step)

    def save(self, step: Save) -> Answer:
        return copying.save(self.session, step)

    def writable_columns(self, table: Table) -> dict[str, str]:
        return {it.name: it.kind for it in self._columns_of(table) if not it.is_generated}

    def can_read_all(self, table: Table) -> bool:
        return all(it.is_readable for it in self._columns_of(table))

    def seal(self, table: Table, rows: Statements, count: int) -> str | None:
        """Each row has the number of the transaction that wrote it, which spares a digest."""
        writer = f"select txid_current() % {2**32} from pg_class where {catalog.has_writers(table)}"
        return next((f"{count} {number}" for (number,) in self.query(writer).rows), None)

    def is_sealed(self, table: Table, rows: Statements, seal: str) -> bool:
        if not self.count(f"select 1 from pg_class where {catalog.has_writers(table)}"):
            return False
        count, writer = seal.split()
        counts = f"select count(*), count(*) filter (where xmin = {literal(writer)}) from {self.name(table)}"
        return [*self.query(counts).rows] == [(int(count), int(count))]

    def cascades(self, table: Table) -> Collection[Table]:
        return [it for it in catalog.cascades(self, table) if it != table]

    def _try_with_indexes(self, step: Change, indexes: Sequence[str]) -> bool:
        """If a key is too long for them, it changes no row, and drops them."""
        try:
            with savepoint(self):
                super().change(step)
        except StatementError as error:
            if not isinstance(error.__cause__, errors.ProgramLimitExceeded):
                raise
            drop = f"drop index {', '.join(indexes)}"
            try:
                self.locks.alter(step.table, drop)
            except StatementError as refusal:
                message = f"A key is too long for the index of {step.table}, which could not be dropped: {refusal}"
                raise Failed(message, hint=f"Have the table's owner run `{drop}`.") from error
            self._surroundings[step.table] = replace(self._surroundings[step.table], own_indexes=[])
            self.looked_up = ()
            if self._by_index:
                self.execute(bulk_settings(True))
            return False
        return True

    def _columns_of(self, table: Table) -> list[catalog.Column]:
        if not self._known_columns.get(table):
            self._known_columns[table] = catalog.described(self, catalog.oid_of(table))
        return self._known_columns[table]
