"""One transaction with a database: what `publisher` asks of it, and `LiveLink`, which most destinations subclass."""

import uuid
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import Any

from loadstone.destinations.sql import steps
from loadstone.destinations.sql.dialect import Dialect, Table
from loadstone.destinations.sql.ledger_table import LedgerTable
from loadstone.destinations.sql.statements import OUTCOMES, Statements
from loadstone.destinations.sql.steps import Answer, Answers, Step
from loadstone.errors import Blocked, Failed
from loadstone.ledger import Head
from loadstone.ports.publishing import Result
from loadstone.rows.engine import shown_rows
from loadstone.rows.staged import Rows

_MOST_SAVED_ROWS = 1_000_000
_COUNTS_PER_QUERY = 100


class Link(ABC):
    """Its methods raise `StatementError` in place of the driver's errors."""

    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect
        self.answers: dict[Step, Answer] = {}
        self.borrowed: list[Table] = []
        self.looked_up: Collection[Table] = ()
        """The large tables that get one small write, whose rows an index finds. No step should read all of one."""
        self.recorded: dict[str, Head] = {}
        """The heads that it has written, as they would be read back. It may not know them."""
        self.follows_own_commit = False
        """Whether it is sure that nobody has written since this destination's last load."""

    def lock(self, ledger: Table, tables: Collection[Table], queries: Sequence[str]) -> None:
        """Waits for other loads of these tables, and of those that the queries read, unless the transaction has."""
        return

    def run(self, program: Iterable[Step]) -> None:
        """Take steps in order. One that stops the publication raises its error here, or at the latest in `finish`."""
        for step in program:
            with steps.explained(step.explain):
                self.take(step)

    def finish(self) -> Answers:
        """The answers to all steps that ask for one. No step may follow."""
        return self.answers

    @abstractmethod
    def take(self, step: Step) -> None: ...

    @abstractmethod
    def query(self, sql: str) -> Result:
        """Run one query now."""

    @abstractmethod
    def columns(self, table: Table) -> dict[str, str]:
        """The types of a table's columns, after the steps so far. A missing table has none."""

    @abstractmethod
    def keep(self, name: str, query: str) -> dict[str, str]:
        """Keep a query's rows, as of the steps so far, in the temporary table `name`. Gives its columns' types."""

    def writable_columns(self, table: Table) -> dict[str, str]:
        """Without those that the database computes."""
        return self.columns(table)

    def can_read_all(self, table: Table) -> bool:
        """Whether the user may read every column."""
        return True

    def cascades(self, table: Table) -> Collection[Table]:
        """The tables whose rows a foreign key would change if rows of this one were deleted."""
        return ()

    def digest(self, rows: Statements) -> str | None:
        """Of their stage, after the steps so far. None if that cannot be known before the commit."""
        return None

    def hashing(self) -> str:
        """Digests can only be compared if this was the same for both."""
        return ""

    def seal(self, table: Table, rows: Statements, count: int) -> str | None:
        """For a table that has just got all its rows, and is the stage of `rows`: a text for `is_sealed`."""
        return self.digest(rows)

    def is_sealed(self, table: Table, rows: Statements, seal: str) -> bool:
        """Whether it is sure that no row has changed, come or gone since that seal was made."""
        return self.digest(rows) == seal

    def held_image(self, name: str) -> str:
        """If it holds a `Save`'s rows itself: the SQL that reads them. Raises Blocked if they are gone."""
        raise NotImplementedError

    def name(self, table: Table) -> str:
        """The table as SQL."""
        return ".".join(map(self.dialect.quote, table.parts))

    def staged(self, name: str, rows: Rows) -> str:
        """The SQL by which rows can be read once they are staged under `name`. It sends nothing."""
        return name

    def existing(self, tables: Sequence[Table]) -> list[Table]:
        """Override it where one query can tell. A mirror asks of hundreds."""
        return [table for table in tables if self.columns(table)]

    def states(self, tables: Sequence[Table]) -> list[tuple[bool, bool]]:
        """Whether each table exists, and whether it has rows."""
        existing = self.existing(tables)
        firsts = self._counts([f"(select 1 as one from {self.name(it)} limit 1) as found" for it in existing])
        found = dict(zip(existing, firsts, strict=True))
        return [(table in found, bool(found.get(table))) for table in tables]

    def sizes(self, tables: Sequence[Table]) -> list[int]:
        return self._counts([*map(self.name, tables)])

    def _counts(self, relations: Sequence[str]) -> list[int]:
        counts = [f"select {at} as place, count(*) as size from {it}" for at, it in enumerate(relations)]
        batches = (counts[at : at + _COUNTS_PER_QUERY] for at in range(0, len(counts), _COUNTS_PER_QUERY))
        found = sorted(tuple(row) for batch in batches for row in self.query(" union all ".join(batch)).rows)
        return [int(size) for _, size in found]

    def count(self, sql: str) -> int:
        [(found,)] = self.query(f"select count(*) from ({sql}) as found").rows
        return int(found)

    def sample(self, sql: str, limit: int) -> list[dict[str, Any]]:
        result = self.query(f"select * from ({sql}) as found limit {limit}")
        return shown_rows(result.columns, list(result.rows))

    def find(self, step: steps.Find) -> Answer:
        count = self.count(step.sql)
        return Answer(count, self.sample(step.sql, step.limit) if count else [])


class LiveLink(Link):
    """For a database that holds a transaction open, so that each step is run and answered at once."""

    @abstractmethod
    def execute(self, sql: str) -> int:
        """Gives the number of rows that the statement changed."""

    @abstractmethod
    def stage(self, name: str, rows: Rows) -> None:
        """Make the rows readable as `staged(name, rows)` until the transaction ends."""

    def take(self, step: Step) -> None:
        match step:
            case steps.Claim():
                pass  # its locks are held by now
            case steps.Bulk():
                pass
            case steps.Borrow(tables):
                self.borrowed += tables
            case steps.CreateSchema(schema):
                self.create_schema(schema)
            case steps.Stage(name, rows):
                self.stage(name, rows)
            case steps.Define():
                self.define(step)
            case steps.Execute() | steps.Keep():
                self.execute(step.sql)
            case steps.Save():
                self.answers[step] = self.save(step)
            case steps.Size():
                self.answers[step] = Answer(self.size(step))
            case steps.Count(sql):
                self.answers[step] = Answer(self.count(sql))
            case steps.Change():
                self.change(step)
                self._check_balance(step)
            case steps.Sample(sql, limit):
                self.answers[step] = Answer(rows=self.sample(sql, limit))
            case steps.Figures(sql):
                found = self.query(sql)
                self.answers[step] = Answer(rows=[dict(zip(found.columns, row, strict=True)) for row in found.rows])
            case steps.Find():
                self.answers[step] = self.find(step)
            case steps.StopIf() | steps.Guard():
                step.enforce(self.answers)
            case steps.Record():
                self.record(step)
            case _:
                raise NotImplementedError(type(step))

    def finish(self) -> Answers:
        for table in filter(self.columns, self.borrowed):
            self.execute(f"drop table {self.name(table)}")
        return super().finish()

    def change(self, step: steps.Change) -> None:
        match step:
            case steps.Insert(table, rows, columns):
                self.answers[step] = Answer(self.insert(table, rows, columns))
            case steps.Transfer():
                self.answers[step] = Answer(self.execute(step.sql.insert()))
            case steps.Amend():
                self.answers[step] = Answer(self.execute(step.sql))
            case steps.Delete():
                self.answers[step] = self._delete(step)
            case steps.Upsert():
                done = self.merge(step)
                is_told = done.marked is not None
                self.answers[step] = done if is_told else replace(done, marked=done.updated + done.unchanged)

    def size(self, step: steps.Size) -> int:
        return self.count(step.sql)

    def digest(self, rows: Statements) -> str | None:
        [(found,)] = self.query(rows.digest()).rows
        return str(found)

    def define(self, step: steps.Define) -> None:
        self.execute(step.sql)

    def prepare_ledger(self, table: Table, ledger: LedgerTable) -> None:
        """Makes it if it is missing. Override it to give one of format 1 its key."""
        if not self.columns(table):
            self.execute(ledger.create())

    def create_schema(self, schema: str) -> None:
        self.execute(f"create schema if not exists {self.dialect.quote(schema)}")

    def insert(self, table: Table, rows: Rows, columns: Sequence[str]) -> int:
        """Goes by way of a stage. Override it where rows can be sent straight into a table."""
        stage, names = f"_loadstone_rows_{uuid.uuid4().hex}", ", ".join(map(self.dialect.quote, columns))
        self.stage(stage, rows)
        return self.execute(f"insert into {self.name(table)} ({names}) select * from {self.staged(stage, rows)}")

    def merge(self, step: steps.Upsert) -> Answer:
        """Updates, then inserts. Override it where one statement can do both."""
        sql, merge = step.sql, step.merge
        # For a sum, DuckDB's link would plan the query twice.
        counting = f"select outcome, count(*), count(nullif(is_marked, 0)) from ({sql.outcomes(merge)}) as found"
        found = list(self.query(f"{counting} group by outcome").rows)
        tally, marked = {row[0]: row[1] for row in found}, sum(int(row[2]) for row in found)
        self.execute(sql.update_known(merge))
        inserted = self.execute(sql.insert_unknown(merge))
        superseded, unchanged, updated = (tally.get(index, 0) for index in range(len(OUTCOMES)))
        return Answer(inserted, updated=updated, unchanged=unchanged, superseded=superseded, marked=marked)

    def save(self, step: steps.Save) -> Answer:
        """Goes through Python. Override it where the database can write a file, or send one."""
        import pyarrow as pa
        from pyarrow import parquet

        if not 0 < (count := self.count(step.query)) <= _MOST_SAVED_ROWS:
            return Answer(count)
        file, values = step.folder / f"{step.name}.parquet", zip(*self.query(step.query).rows, strict=True)
        columns = {f"c{at}": pa.array(map(_as_text, each), pa.string()) for at, each in enumerate(values)}
        parquet.write_table(pa.table(columns), file)
        return Answer(count, file=file)

    def delete(self, step: steps.Delete) -> int:
        return self.execute(step.sql)

    def _check_balance(self, step: steps.Change) -> None:
        if isinstance(step, steps.Insert | steps.Upsert):
            answer = self.answers[step]
            if (placed := answer.count + answer.updated + answer.unchanged + answer.superseded) != step.rows.count:
                message = (
                    f"{self.dialect.title} accounts for {placed:,} of the {step.rows.count:,} rows for {step.table}."
                )
                raise Failed(message, hint="Look for a trigger on the table, or keys that it takes to be equal.")

    def _delete(self, step: steps.Delete) -> Answer:
        deleted = self.delete(step)
        for child in self.cascades(step.table) if deleted else ():
            if child not in step.rebuilt:
                message = f"Replacing rows of {step.table} would also delete or change rows of {child}."
                hint = "Use a `mode: merge` that deletes nothing, or drop the foreign key's ON DELETE."
                raise Blocked(message, hint=hint)
        return Answer(deleted)

    def record(self, step: steps.Record) -> None:
        ledger = LedgerTable(self.dialect, self.name(step.ledger))
        self.prepare_ledger(step.ledger, ledger)
        states, amendments = self.states([*step.amendments]), {}
        for (table, amendment), (_, has_rows) in zip(step.amendments.items(), states, strict=True):
            produced = dict(amendment.table_head.produced)
            if table in step.derived:
                output, insert = step.derived[table]
                produced[output] = self.answers[insert].count
            size = self.answers[step.sizes[table]].count if table in step.sizes else amendment.table_head.size
            found = {"has_rows": has_rows, "produced": produced, "size": size}
            if table in step.loaded_rows:
                start, terms = step.loaded_rows[table]
                found["loaded_rows"] = start + sum(it.sign * getattr(self.answers[it.step], it.name) for it in terms)
            head = amendment.table_head.model_copy(update=found)
            amendments[str(table)] = replace(amendment, head=head)
            self.recorded[str(table)] = Head.model_validate_json(head.model_dump_json())
        for statement in ledger.amend_all(amendments):
            self.execute(statement)


def _as_text(value: object) -> str | None:
    return None if value is None else str(value).lower() if isinstance(value, bool) else str(value)
