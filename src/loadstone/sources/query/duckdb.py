"""A DuckDB file, which is held only while its rows are read."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import duckdb
import pyarrow as pa

from loadstone import sql_settings
from loadstone.connections import Connection
from loadstone.databases.duckdb import connect
from loadstone.ledger.bookmark import Database
from loadstone.ports.reading import Reading
from loadstone.rows import engine
from loadstone.rows.arithmetic import Arithmetic
from loadstone.sources.query.identity import in_file
from loadstone.sources.query.session import TEXT, Columns, ReadSession, existing_file, query_failed
from loadstone.sqltext import literal, quote
from loadstone.windows import Window

_BATCH_ROWS = 100_000
_WHOLE = "DECIMAL(38,0)"
_LOST_IN_ARROW_OR_PARQUET = {
    "HUGEINT": _WHOLE,
    "UHUGEINT": _WHOLE,
    "BIGNUM": _WHOLE,
    "BIT": TEXT,
    "ENUM": TEXT,
    "INTERVAL": TEXT,
    "TIME WITH TIME ZONE": TEXT,
}


@contextmanager
def open_session(connection: Connection, reading: Reading) -> Iterator["DuckDB"]:
    file = existing_file(connection, reading)
    with session_through(partial(connect, file, read_only=True), connection.id, file, reading) as session:
        yield session


@contextmanager
def session_through(opening: engine.Connect, connection: str, file: Path, reading: Reading) -> Iterator["DuckDB"]:
    window = reading.run.window
    try:
        with opening(window.timezone) as session:
            session.execute("begin")
            yield DuckDB(session, window, in_file(file, reading.project.root))
    except duckdb.Error as error:
        raise query_failed(connection, engine.cause(error)) from None


@dataclass
class DuckDB(ReadSession):
    session: engine.Session
    window: Window
    file: Database
    literal = staticmethod(literal)
    quote = staticmethod(quote)

    def bound(self, sql: str) -> str:
        return Arithmetic(self.session).exact(sql_settings.bind(sql, self.window.parameters))

    def columns(self, sql: str) -> list[tuple[str, str]]:
        described = self.session.execute(f"describe ({sql})").fetchall()
        return [(name, _LOST_IN_ARROW_OR_PARQUET.get(kind.partition("(")[0], kind)) for name, kind, *_ in described]

    def rows(self, sql: str, columns: Columns) -> Iterator[pa.Table]:
        values = ", ".join(
            f"cast({quote(name)} as varchar) as {quote(name)}" if kind in (TEXT, _WHOLE) else quote(name)
            for name, kind in columns.items()
        )
        batches = self.session.sql(f"select {values} from ({sql})").to_arrow_reader(_BATCH_ROWS)
        empty = True
        try:
            for batch in batches:
                empty = False
                yield pa.table(batch)
        except OSError as error:  # how Arrow passes on an error in mid-stream
            raise duckdb.Error(str(error)) from error
        if empty:
            yield batches.schema.empty_table()

    def database(self) -> Database:
        return self.file
