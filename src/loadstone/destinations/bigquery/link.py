"""One load's dealings with BigQuery.

A transaction cannot be held open while the publisher decides what to do next, so the publisher goes through its
changes twice. The first time, its statements are written into a script, and each seems to find and change no rows.
Then the script is run. The second time, nothing is sent: the publisher is given the script's real answers, and so
arrives at the counts, warnings and refusals that it would in any other database.
"""

from collections import deque
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeVar, cast

from loadstone import engine, sqltext
from loadstone.destinations.bigquery.dialect import literal, quote, types_for
from loadstone.destinations.bigquery.script import Script, rows_in
from loadstone.destinations.bigquery.service import AlreadyThere, Service, expiry
from loadstone.destinations.sql.dialect import Table
from loadstone.errors import Failed
from loadstone.ports.publishing import LedgerMoved, Result, Rows

T = TypeVar("T")


class BigQueryLink:
    def __init__(self, service: Service) -> None:
        self.service = service
        self.script = Script()
        self.drafts: dict[Table, Table] = {}
        """In a dry run, the private copy that is changed in place of each table."""
        self._private: list[Table] = []
        self._outcomes: deque[Any] = deque()
        self._answers: dict[str, Any] = {}

    def once(self, action: Callable[[], T]) -> T:
        """Act in the first pass, and give the same outcome in the second."""
        if self._answers:
            return cast(T, self._outcomes.popleft())
        self._outcomes.append(outcome := action())
        return outcome

    def run_script(self) -> dict[str, Any]:
        """Begins the second pass."""
        [row] = self.service.query(self.script.text()).rows
        self._answers = self.script.answers(tuple(row))
        return self._answers

    def start_pass(self) -> None:
        self._outcomes.clear()

    def close(self) -> None:
        for table in self._private:
            self.service.discard(table)

    def name(self, table: Table) -> str:
        return self.service.name(self.drafts.get(table, table))

    def execute(self, sql: str) -> int:
        return int(self._answers.get(self.once(lambda: self.script.counted_change(sql))) or 0)

    def query(self, sql: str) -> Result:
        """Runs at once, outside the transaction."""
        columns, rows = self.once(lambda: _whole(self.service.query(sql)))
        return Result(columns, iter(rows))

    def sample(self, sql: str, limit: int) -> list[dict[str, Any]]:
        return self._rows(self.once(lambda: self.script.sample(sql, limit)))

    def probe(self, sql: str, limit: int, *, decisive: bool) -> tuple[int, list[dict[str, Any]]]:
        """Runs in the transaction."""
        count = self.once(lambda: self.script.count(sql, decisive=decisive))
        rows = self._rows(self.once(lambda: self.script.sample(sql, limit, count)))
        return self._answers.get(count) or 0, rows

    def columns(self, table: Table | str) -> dict[str, str]:
        assert isinstance(table, Table), "a temporary table exists only once the script runs"
        return self.once(lambda: self.service.columns(self.drafts.get(table, table)))

    def create_schema(self, schema: str) -> None:
        if not self.drafts:
            self.once(lambda: self.service.create_dataset(schema))

    def define(self, statement: str) -> None:
        """Runs at once, because BigQuery makes and alters no table inside a transaction."""
        expires = self.drafts and statement.startswith("create")
        try:
            self.query(statement + (f" options (expiration_timestamp = {literal(expiry())})" if expires else ""))
        except AlreadyThere:
            raise LedgerMoved from None

    def draft(self, table: Table) -> None:
        self.drafts[table] = self._private_table()
        if self.service.columns(table):
            self.define(f"create table {self.name(table)} clone {self.service.name(table)}")

    def stage(self, name: str, rows: Rows) -> str:
        return self.once(lambda: self._load(rows))

    def insert(self, table: Table, rows: Rows, names: Mapping[str, str]) -> None:
        columns = ", ".join(map(quote, names.values()))
        self.execute(f"insert into {self.name(table)} ({columns}) select * from {self.stage('', rows)}")

    def cascades(self, table: Table) -> Collection[Table]:
        return ()  # BigQuery does not enforce foreign keys

    def _load(self, rows: Rows) -> str:
        """Columns travel under numbers, since a load job takes fewer names than a table does."""
        table, columns = self._private_table(), list(enumerate(rows.columns.items()))
        sent = ", ".join(f"cast({sqltext.quote(it)} as {types_for(kind)[1]}) as c{at}" for at, (it, kind) in columns)
        if rows.count:
            with engine.scratch_folder() as scratch, engine.session() as session:
                file = scratch / "rows.parquet"
                session.execute(f"copy (select {sent} from ({rows.sql})) to {sqltext.literal(str(file))}")
                loaded = self.service.load(table, {f"c{at}": types_for(kind)[0] for at, (_, kind) in columns}, file)
            if loaded != rows.count:
                raise Failed(f"BigQuery took {loaded:,} of {rows.count:,} rows.")
            values = ", ".join(f"c{at} as {quote(name)}" for at, (name, _) in columns)
            return f"(select {values} from {self.service.name(table)})"
        nulls = ", ".join(f"cast(null as {types_for(kind)[0]}) as {quote(name)}" for name, kind in rows.columns.items())
        return f"(select {nulls} limit 0)"

    def _private_table(self) -> Table:
        self._private.append(self.service.private_table())
        return self._private[-1]

    def _rows(self, answer: str) -> list[dict[str, Any]]:
        return [{name: engine.shown(it) for name, it in row.items()} for row in rows_in(self._answers.get(answer))]


def _whole(result: Result) -> tuple[list[str], list[Any]]:
    return result.columns, list(result.rows)
