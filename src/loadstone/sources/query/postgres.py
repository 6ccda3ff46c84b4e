"""PostgreSQL. Rows come by COPY, and Arrow splits them."""

import selectors
from collections.abc import Iterator, Set
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

import psycopg
import pyarrow as pa
from psycopg import pq
from pyarrow import csv

from loadstone import sql_settings
from loadstone.connections import Connection
from loadstone.databases.postgres import begin, connect, gist_of
from loadstone.errors import Failed
from loadstone.hiding import withheld
from loadstone.ledger.bookmark import Database
from loadstone.ports.reading import Reading
from loadstone.sources.query import postgres_activity
from loadstone.sources.query.pending import OpenTransactions
from loadstone.sources.query.session import ANY_DECIMAL, INSTANT, TEXT, Columns, ReadSession, decimal, query_failed
from loadstone.sqltext import literal, quote
from loadstone.windows import Window

_BLOCK_BYTES = 4 * 2**20
_TYPES = {
    "bool": "BOOLEAN",
    "int2": "SMALLINT",
    "int4": "INTEGER",
    "int8": "BIGINT",
    "oid": "BIGINT",
    "float4": "FLOAT",
    "float8": "DOUBLE",
    "numeric": ANY_DECIMAL,
    "money": ANY_DECIMAL,
    "date": "DATE",
    "time": "TIME",
    "timestamp": "TIMESTAMP",
    "timestamptz": INSTANT,
    "uuid": "UUID",
    "bytea": "BLOB",
    "json": "JSON",
    "jsonb": "JSON",
}
_SPELLINGS = {
    INSTANT: "{} at time zone 'UTC'",
    ANY_DECIMAL: "cast({} as numeric)",
    "BLOB": "encode({}, 'hex')",
    "JSON": "to_json({})",
}
_READ_BY_ARROW = {
    "BOOLEAN": pa.bool_(),
    "SMALLINT": pa.int16(),
    "INTEGER": pa.int32(),
    "BIGINT": pa.int64(),
    "FLOAT": pa.float32(),
    "DOUBLE": pa.float64(),
}


@contextmanager
def open_session(connection: Connection, reading: Reading) -> Iterator["Postgres"]:
    window = reading.run.window
    try:
        with closing(connect(connection)) as session, selectors.DefaultSelector() as incoming:
            incoming.register(session.fileno(), selectors.EVENT_READ)
            session.execute(_begin(window))
            yield Postgres(session, incoming, window)
    except psycopg.Error as error:
        said = " ".join(filter(None, (error.diag.message_primary or str(error), error.diag.message_hint)))
        raise query_failed(connection.id, withheld(said, gist) if (gist := gist_of(error)) else said) from None


def _begin(window: Window) -> str:
    return f"{begin(window.timezone, read_only=True)}; {postgres_activity.SIGN_AS_READER}"


@dataclass
class Postgres(ReadSession):
    session: psycopg.Connection[Any]
    incoming: selectors.BaseSelector
    window: Window
    literal = staticmethod(literal)
    quote = staticmethod(quote)

    def bound(self, sql: str) -> str:
        return sql_settings.bind(sql, self.window.parameters)

    def columns(self, sql: str) -> list[tuple[str, str]]:
        described = self.session.execute(f"select * from ({sql}) as q limit 0").description or []
        catalog = "select oid, typname, typcategory in ('A', 'C') from pg_type where oid = any(%s::oid[])"
        found = self.session.execute(catalog, [[column.type_code for column in described]])
        # Arrays and composites become JSON, which every destination can hold.
        names = {oid: "json" if nested else name for oid, name, nested in found}

        def kind(column: psycopg.Column) -> str:
            if names[column.type_code] == "numeric":
                return decimal(column.precision or 0, column.scale or 0)
            return _TYPES.get(names[column.type_code], TEXT)

        return [(column.name, kind(column)) for column in described]

    def rows(self, sql: str, columns: Columns) -> Iterator[pa.Table]:
        values = ", ".join(_SPELLINGS.get(kind, "{}").format(quote(name)) for name, kind in columns.items())
        count = 0
        for block in self._copy(f"copy (select {values} from ({sql}) as q) to stdout (format csv)"):
            table = _split(block, columns)
            count += table.num_rows
            yield table
        sent = self._result(pq.ExecStatus.COMMAND_OK).command_tuples
        self._next_result()  # until it has given None, libpq takes no other statement
        if count != sent:
            raise Failed(f"PostgreSQL sent {sent:,} rows, but {count:,} were read.")

    def database(self) -> Database:
        return postgres_activity.database(self.session)

    def settle(self, known: Set[str]) -> OpenTransactions | None:
        found = postgres_activity.open_transactions(self.session, known)
        # In one message, so that a pooler keeps to the same server.
        self.session.execute(f"commit; {_begin(self.window)}")
        return found

    def _copy(self, statement: str) -> Iterator[bytearray]:
        """Whole rows after one line to skip. libpq is asked directly: psycopg's `copy` costs much more for each row."""
        link = self.session.pgconn
        link.send_query(statement.encode())
        self._result(pq.ExecStatus.COPY_OUT)
        next_row, block = link.get_copy_data, bytearray(b"-\n")
        while True:
            size, row = next_row(1)
            if size > 0:
                block += row
                continue
            if size < 0 or len(block) > _BLOCK_BYTES:
                yield block
                block = bytearray(b"-\n")
            if size < 0:
                return
            self._receive()

    def _result(self, wanted: pq.ExecStatus) -> pq.abc.PGresult:
        result = self._next_result()
        if result is None:
            raise psycopg.OperationalError("the server gave no answer")
        if result.status != wanted:
            raise psycopg.errors.error_from_result(result)
        return result

    def _next_result(self) -> pq.abc.PGresult | None:
        link = self.session.pgconn
        while link.flush() or link.is_busy():
            self._receive()
        return link.get_result()

    def _receive(self) -> None:
        """Waits in Python, where a signal or a task's timeout can interrupt."""
        self.incoming.select(timeout=0.1)
        self.session.pgconn.consume_input()


def _split(block: bytearray, columns: Columns) -> pa.Table:
    """The skipped line keeps Arrow from taking the first value's first character for a byte order mark."""
    schema = pa.schema({name: _READ_BY_ARROW.get(kind, pa.string()) for name, kind in columns.items()})
    if block == b"-\n":
        return schema.empty_table()
    return csv.read_csv(
        pa.py_buffer(block),
        csv.ReadOptions(column_names=schema.names, skip_rows=1, block_size=len(block) + 1, use_threads=False),
        csv.ParseOptions(newlines_in_values=True, ignore_empty_lines=False),
        csv.ConvertOptions(
            column_types=schema,
            null_values=[""],
            true_values=["t"],
            false_values=["f"],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        ),
    )
