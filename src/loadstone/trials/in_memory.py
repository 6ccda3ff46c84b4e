"""A test's own DuckDB database. Opening and closing a file for each transaction would be much of its time."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from loadstone.databases.duckdb import Lease
from loadstone.destinations.duckdb import DuckDB, DuckDBLink, LookedUp
from loadstone.destinations.sql.dialect import Table
from loadstone.rows import engine
from loadstone.rows.staged import Rows
from loadstone.sqltext import quote


@dataclass
class InMemory(DuckDB):
    connect: engine.Connect
    lease: Lease

    def _current_lease(self) -> Lease:
        return self.lease

    def _link(self, session: engine.Session, known: LookedUp) -> DuckDBLink:
        return _ForFewRows(session, known)


@contextmanager
def in_memory(connection: str, file: Path, timezone: str) -> Iterator[InMemory]:
    """It has the name that it would have in that file."""
    with engine.database(file.stem, threads=1) as connect:  # for few rows, more threads only cost time
        lease = _Lasting(file, connect)
        try:
            yield InMemory(connection, file, timezone, connect, lease)
        finally:
            lease.end()


class _Lasting(Lease):
    """Nobody else can reach the database, so what was looked up in it holds from run to run."""

    def __init__(self, file: Path, connect: engine.Connect) -> None:
        super().__init__(file)
        self._connect = connect

    def renew(self) -> bool:
        return False


class _ForFewRows(DuckDBLink):
    """It copies staged rows once, which is quicker than opening their files for each statement."""

    def staged(self, name: str, rows: Rows) -> str:
        return name

    def stage(self, name: str, rows: Rows) -> None:
        self.execute(f"create temporary table {name} as {rows.sql}")

    def insert(self, table: Table, rows: Rows, columns: Sequence[str]) -> int:
        return self.execute(f"insert into {self.name(table)} ({', '.join(map(quote, columns))}) {rows.sql}")
