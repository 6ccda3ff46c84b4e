"""One load's dealings with BigQuery, which holds no transaction open between calls.

Tables are made, altered and staged at once, since a transaction can do none of that. All other steps are rendered into
one script, which `finish` runs.
"""

import uuid
from collections.abc import Mapping
from typing import Any

from loadstone import sqltext
from loadstone.destinations.bigquery import ledger
from loadstone.destinations.bigquery.dialect import DIALECT, literal, quote, types_for
from loadstone.destinations.bigquery.drafts import on_drafts
from loadstone.destinations.bigquery.script import Script, rows_in
from loadstone.destinations.bigquery.service import AlreadyThere, Service, expiry
from loadstone.destinations.sql import steps
from loadstone.destinations.sql.dialect import Table
from loadstone.destinations.sql.ledger_table import LedgerTable
from loadstone.destinations.sql.link import Link
from loadstone.destinations.sql.statements import OUTCOMES
from loadstone.destinations.sql.steps import Answer, Answers, Step
from loadstone.errors import Blocked, Failed
from loadstone.ledger import Amendment
from loadstone.ports.publishing import LedgerMoved, Result
from loadstone.ports.writes import SMALL_LOSS
from loadstone.rows import engine
from loadstone.rows.staged import Rows


class BigQueryLink(Link):
    def __init__(self, service: Service, *, is_dry_run: bool = False) -> None:
        super().__init__(DIALECT)
        self.script = Script()
        self._service, self._is_dry_run = service, is_dry_run
        self._drafts: dict[Table, Table] = {}
        """The private copy that is changed in place of each borrowed table, and in a dry run of every table."""
        self._prefix = f"_loadstone_stage_{uuid.uuid4().hex}"
        self._private: list[Table] = []
        self._variables: dict[Step, dict[str, str]] = {}
        """For each rendered step, the script's variable for each field of its answer."""
        self._stops: list[steps.StopIf | steps.Guard] = []

    def take(self, step: Step) -> None:
        script = self.script
        match step:
            case steps.Claim():
                self._claim(step)
            case steps.Borrow(tables):
                for table in tables:
                    self._draft(table)
            case steps.CreateSchema(schema):
                if not self._is_dry_run:
                    self._service.create_dataset(schema)
            case steps.Define(sql):
                self._define(sql)
            case steps.Stage(name, rows):
                self._load(name, rows)
            case steps.Insert(table, rows, columns):
                into = f"insert into {self.name(table)} ({', '.join(map(quote, columns))})"
                self._variables[step] = {"count": script.counted_change(f"{into} select * from {self._sent(rows)}")}
            case steps.Execute() | steps.Keep():
                script.change(step.sql)
            case steps.Bulk():
                pass
            case steps.Save():
                self._save(step)
            case steps.Count(sql):
                self._variables[step] = {"count": script.count(sql)}
            case steps.Transfer():
                self._variables[step] = {"count": script.counted_change(step.sql.insert())}
            case steps.Delete() | steps.Amend():
                self._variables[step] = {"count": script.counted_change(step.sql)}
            case steps.Guard():
                self._guard(step)
            case steps.Upsert():
                self._variables[step] = self._upsert(step)
            case steps.Sample(sql, limit):
                self._variables[step] = {"rows": script.sample(sql, limit)}
            case steps.Figures(sql):
                self._variables[step] = {"rows": script.sample(sql, 1)}
            case steps.Find(reads_only_sent_rows=True):
                self.answers[step] = self.find(step)  # so that a failed cast is known to be this step's
            case steps.Find(sql, limit=limit):
                count = script.count(sql := self._on_drafts(sql))
                self._variables[step] = {"count": count, "rows": script.sample(sql, limit, only_if=f"{count} > 0")}
            case steps.StopIf(found) if all(each in self.answers for each in found):
                step.enforce(self.answers)
            case steps.StopIf(found):
                script.stop_if([self._variables[each]["count"] for each in found])
                self._stops.append(step)
            case steps.Record():
                for table, amendment in () if self._is_dry_run else step.amendments.items():
                    self._amend(step, table, amendment)
            case _:
                raise NotImplementedError(type(step))

    def finish(self) -> Answers:
        [row] = self._service.query(self.script.text()).rows
        committed, values = self.script.read(row)
        self.answers |= {step: _answer(variables, values) for step, variables in self._variables.items()}
        for stop in self._stops:
            stop.enforce(self.answers)
        if not committed:
            raise Failed("BigQuery rolled the load back, though no check failed.")
        return self.answers

    def close(self) -> None:
        for table in self._private:
            self._service.discard(table)

    def name(self, table: Table) -> str:
        return self._service.name(self._drafts.get(table, table))

    def query(self, sql: str) -> Result:
        """Runs outside the transaction."""
        return self._service.query(sql)

    def columns(self, table: Table) -> dict[str, str]:
        return self._service.columns(self._drafts.get(table, table))

    def keep(self, name: str, query: str) -> dict[str, str]:
        """The tables that the query reads have their new columns already, though not yet their new rows."""
        query = self._on_drafts(query)
        self.script.change(f"create temporary table {name} as {query}")
        return self._service.describe(query)[1]

    def staged(self, name: str, rows: Rows) -> str:
        if rows.count:
            values = ", ".join(f"c{at} as {quote(column)}" for at, column in enumerate(rows.columns))
            return f"(select {values} from {self._service.name(self._private_table(name))})"
        nulls = ", ".join(f"cast(null as {types_for(kind)[0]}) as {quote(it)}" for it, kind in rows.columns.items())
        return f"(select {nulls} limit 0)"

    def held_image(self, name: str) -> str:
        if not self._service.columns(table := self._image_table(name)):
            raise Blocked(
                f"What it takes to undo the run has expired in {table}.", hint="Fix the source, and load it again."
            )
        return self._service.name(table)

    def _save(self, step: steps.Save) -> None:
        """The rows stay in BigQuery, in a table that expires when the run's folder does."""
        table = self._service.name(self._image_table(step.name))
        columns = ", ".join(f"c{at} {kind}" for at, kind in enumerate(step.types.values()))
        self.query(f"create table {table} ({columns}) options (expiration_timestamp = {literal(step.until)})")
        self.script.change(f"insert into {table} {step.query}")

    def _image_table(self, name: str) -> Table:
        return Table(self._service.staging_dataset, f"_loadstone_undo_{name}")

    def _claim(self, step: steps.Claim) -> None:
        if self._is_dry_run:
            for table in step.changed:
                self._draft(table)
            return
        name = self.name(step.ledger)
        if not self.columns(step.ledger):
            self._define(LedgerTable(DIALECT, name).create())
        if not list(self.query(ledger.find_lock_row(name)).rows):
            self.query(ledger.add_lock_row(name))
        moved = steps.Find(ledger.find_moves(name, step.expected, self.name))
        self._variables[moved] = {"count": self.script.count(moved.sql)}
        self.take(steps.StopIf([moved], lambda _: LedgerMoved()))
        self.script.change(ledger.change_lock_row(name, uuid.uuid4().hex))

    def _draft(self, table: Table) -> None:
        self._drafts[table] = self._private_table(f"_draft_{len(self._drafts)}")
        self._private.append(self._drafts[table])
        if self._service.columns(table):
            self._define(f"create table {self.name(table)} clone {self._service.name(table)}")

    def _on_drafts(self, sql: str) -> str:
        return on_drafts(sql, self._drafts, self._service) if self._drafts else sql

    def _define(self, statement: str) -> None:
        expires = statement.startswith("create") and self._prefix in statement
        try:
            self.query(statement + (f" options (expiration_timestamp = {literal(expiry())})" if expires else ""))
        except AlreadyThere:
            raise LedgerMoved from None

    def _upsert(self, step: steps.Upsert) -> dict[str, str]:
        script, sql, merge = self.script, step.sql, step.merge
        outcomes = f"select 1 as one from ({sql.outcomes(merge)}) as outcomes"
        counts = {name: script.count(f"{outcomes} where outcome = {index}") for index, name in enumerate(OUTCOMES)}
        if not merge.is_exact:
            counts["marked"] = script.count(f"{outcomes} where is_marked = 1")
        script.change(sql.update_known(merge))
        return counts | {"count": script.counted_change(sql.insert_unknown(merge))}

    def _guard(self, step: steps.Guard) -> None:
        """The limit's own rule, in SQL. `finish` then has the limit word the refusal."""
        limit, deleted = step.limit, self._variables[step.deleted]["count"]
        size = deleted if limit.usual is None else f"least({deleted}, {limit.usual})"
        lost = " - ".join([size, str(step.known_rows), *(self._variables[it]["count"] for it in step.inserted)])
        share, whole = limit.share.as_integer_ratio()
        self.script.stop_if([f"if({lost} > {SMALL_LOSS} and ({lost}) * {whole} > {size} * {share}, 1, 0)"])
        self._stops.append(step)

    def _amend(self, step: steps.Record, table: Table, amendment: Amendment) -> None:
        name, target = self.name(step.ledger), str(table)
        derived = step.derived[table][0] if table in step.derived else None
        size = self._variables[step.sizes[table]]["count"] if table in step.sizes else None
        loaded_rows = None
        if table in step.loaded_rows:
            start, terms = step.loaded_rows[table]
            loaded_rows = " + ".join(
                [str(start), *(f"{it.sign} * {self._variables[it.step][it.name]}" for it in terms)]
            )
        head = ledger.head_sql(amendment.table_head, self.name(table), derived, size, loaded_rows)
        statements = []
        if ledger.is_large(amendment):
            with ledger.deliveries_as_rows(amendment) as rows:
                statements = ledger.amend_from_stage(name, target, self._sent(rows))
            amendment = Amendment(amendment.head, former_name=amendment.former_name)
        for statement in (*statements, *LedgerTable(DIALECT, name).amend(target, amendment, head)):
            self.script.change(statement)

    def _sent(self, rows: Rows) -> str:
        """Stage rows under a new name, and give the SQL that reads them."""
        name = f"_rows_{len(self._private)}"
        self._load(name, rows)
        return self.staged(name, rows)

    def _load(self, name: str, rows: Rows) -> None:
        """Columns travel under numbers, since a load job takes fewer names than a table does."""
        if not rows.count:
            return
        table, columns = self._private_table(name), list(enumerate(rows.columns.items()))
        self._private.append(table)
        sent = ", ".join(f"cast({sqltext.quote(it)} as {types_for(kind)[1]}) as c{at}" for at, (it, kind) in columns)
        with engine.scratch_folder() as scratch, engine.session() as session:
            file = scratch / "rows.parquet"
            session.execute(f"copy (select {sent} from ({rows.sql})) to {sqltext.literal(str(file))}")
            loaded = self._service.load(table, {f"c{at}": types_for(kind)[0] for at, (_, kind) in columns}, file)
        if loaded != rows.count:
            raise Failed(f"BigQuery took {loaded:,} of {rows.count:,} rows.")

    def _private_table(self, name: str) -> Table:
        return Table(self._service.staging_dataset, self._prefix + name.removeprefix("_loadstone_stage"))


def _answer(variables: Mapping[str, str], values: Mapping[str, Any]) -> Answer:
    """A variable is null if the script stopped before its step."""
    counts: dict[str, Any] = {name: values[variable] or 0 for name, variable in variables.items() if name != "rows"}
    return Answer(**counts, rows=rows_in(values[variables["rows"]]) if "rows" in variables else [])
