"""PostgreSQL, through psycopg. Rows go in by COPY."""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import psycopg
from psycopg import errors
from psycopg.abc import AdaptContext, Buffer
from psycopg.adapt import Loader

from loadstone.connections import Connection, Connections
from loadstone.destinations.postgres_copy import copy_data
from loadstone.destinations.postgres_merge import PostgresPublisher
from loadstone.destinations.sql.database import Access, SqlDatabase
from loadstone.destinations.sql.dialect import Dialect, StatementError, Table
from loadstone.destinations.sql.publisher import Publisher
from loadstone.drivers.postgres import connect
from loadstone.errors import Failed
from loadstone.ports.publishing import Result, Rows
from loadstone.sqltext import literal, quote

_LOCK = int.from_bytes(b"loadston")
_TYPES = {
    "BOOLEAN": "boolean",
    "TINYINT": "smallint",
    "UTINYINT": "smallint",
    "SMALLINT": "smallint",
    "USMALLINT": "integer",
    "INTEGER": "integer",
    "UINTEGER": "bigint",
    "BIGINT": "bigint",
    "UBIGINT": "numeric(20,0)",
    "FLOAT": "real",
    "DOUBLE": "double precision",
    "DATE": "date",
    "TIME": "time without time zone",
    "TIME WITH TIME ZONE": "time with time zone",
    "TIMESTAMP": "timestamp without time zone",
    "TIMESTAMP WITH TIME ZONE": "timestamp with time zone",
    "INTERVAL": "interval",
    "UUID": "uuid",
    "BLOB": "bytea",
    "JSON": "jsonb",
}
_WRONG_TYPES = (
    errors.CannotCoerce,
    errors.DatatypeMismatch,
    errors.UndefinedFunction,
    errors.FeatureNotSupported,
    errors.DependentObjectsStillExist,
)


def open_destination(connection: Connection, _: Connections, root: Path, timezone: str) -> "Postgres":
    return Postgres(connection, timezone)


def _type_of(kind: str) -> str:
    return kind.replace("DECIMAL", "numeric") if kind.startswith("DECIMAL") else _TYPES.get(kind, "text")


@dataclass
class Postgres(SqlDatabase):
    connection: Connection
    timezone: str
    dialect = Dialect("PostgreSQL", _type_of, text_type="text", longest_name=63, case_sensitive=True)
    publisher: ClassVar[type[Publisher]] = PostgresPublisher

    def __post_init__(self) -> None:
        self.connection_id = self.connection.id
        self._idle: list[psycopg.Connection[Any]] | None = None

    def default_schema(self) -> str:
        return self._current_schema

    @contextmanager
    def staying_connected(self) -> Iterator[None]:
        idle = self._idle = []
        try:
            yield
        finally:
            self._idle = None
            for session in idle:
                session.close()

    @contextmanager
    def transaction(self, access: Access) -> Iterator["PostgresLink"]:
        with translated(), ExitStack() as closing:
            session = closing.enter_context(self._session())
            link = PostgresLink(session)
            # A load must see what was committed while it waited for the lock, whatever the server's default level.
            level = "repeatable read read only" if access is Access.READ else "read committed"
            link.execute(
                f"begin isolation level {level}; set local timezone = {literal(self.timezone)};"
                "set local standard_conforming_strings = on; set local extra_float_digits = 1;"
                "set local datestyle = 'ISO'; set local intervalstyle = 'postgres'"
            )
            if access is not Access.READ:
                link.execute(f"select pg_advisory_xact_lock({_LOCK})")
            yield link
            link.execute("commit" if access is Access.WRITE else "rollback")
            if access is Access.READ and self._idle is not None:  # a write may leave state behind, through a trigger
                self._idle.append(session)
                closing.pop_all()

    def _session(self) -> psycopg.Connection[Any]:
        if self._idle:
            session = self._idle.pop()
            with suppress(psycopg.Error):  # the server may have ended it
                session.execute("select 1")
                return session
            session.close()
        return connect(self.connection)

    @cached_property
    def _current_schema(self) -> str:
        with self.query("select current_schema()") as result:
            [(schema,)] = result.rows
        if schema is None:
            hint = "Grant its user the use of a schema, or set its search_path."
            raise Failed(f"The connection `{self.connection_id}` has no schema to keep the ledger in.", hint=hint)
        return str(schema)


@contextmanager
def translated() -> Iterator[None]:
    try:
        yield
    except psycopg.Error as error:
        found = error.diag
        column = re.search(r"column (\w+)", found.context or "")
        parts = [found.message_primary or str(error), found.message_detail, column and f"(column {column[1]})"]
        raise StatementError(
            " ".join(" ".join(filter(None, parts)).split()),
            by_data=isinstance(error, psycopg.DataError | psycopg.IntegrityError),
            by_types=isinstance(error, _WRONG_TYPES),
        ) from error


class _TimeOrText(Loader):
    """Python's times have no infinity and no year past 9999, so such a value stays text."""

    def __init__(self, oid: int, context: AdaptContext | None = None) -> None:
        super().__init__(oid, context)
        usual = psycopg.adapters.get_loader(oid, self.format)
        assert usual
        self._usual = usual(oid, context)

    def load(self, data: Buffer) -> Any:
        try:
            return self._usual.load(data)
        except psycopg.DataError:
            return bytes(data).decode()


class PostgresLink:
    def __init__(self, session: psycopg.Connection[Any]) -> None:
        self._session = session
        for kind in ("date", "timestamp", "timestamptz"):
            session.adapters.register_loader(kind, _TimeOrText)

    def name(self, table: Table) -> str:
        return ".".join(map(quote, table.parts))

    def execute(self, sql: str) -> int:
        with translated():
            return max(self._session.execute(sql).rowcount, 0)

    def query(self, sql: str) -> Result:
        # A pipeline takes one statement only, so a query cannot end the read-only transaction and go on.
        with translated(), self._session.pipeline():
            cursor = self._session.execute(sql)
        columns = [column.name for column in cursor.description or ()]
        return Result(columns, iter(cursor) if columns else iter(()))

    def columns(self, table: Table | str) -> dict[str, str]:
        name = self.name(table) if isinstance(table, Table) else f"pg_temp.{quote(table)}"
        found = self.query(
            "select attname, format_type(atttypid, atttypmod) from pg_attribute "
            f"where attrelid = to_regclass({literal(name)}) and attnum > 0 and not attisdropped order by attnum"
        )
        return {row[0]: row[1] for row in found.rows}

    def create_schema(self, schema: str) -> None:
        # `if not exists` would still need the right to create schemas.
        if not list(self.query(f"select 1 from pg_namespace where nspname = {literal(schema)}").rows):
            self.execute(f"create schema {quote(schema)}")

    def stage(self, name: str, rows: Rows) -> str:
        columns = ", ".join(f"{quote(column)} {_type_of(kind)}" for column, kind in rows.columns.items())
        self.execute(f"create temporary table {name} ({columns}) on commit drop")
        self._copy(name, rows)
        return name

    def insert(self, table: Table, rows: Rows, names: Mapping[str, str]) -> None:
        self._copy(f"{self.name(table)} ({', '.join(map(quote, names.values()))})", rows)

    def cascades(self, table: Table) -> Collection[Table]:
        found = self.query(
            "select nspname, relname from pg_constraint join pg_class on pg_class.oid = conrelid "
            "join pg_namespace on pg_namespace.oid = relnamespace where confdeltype in ('c', 'n', 'd') "
            f"and confrelid = to_regclass({literal(self.name(table))}) and conrelid <> confrelid"
        )
        return [Table(*row) for row in found.rows]

    def _copy(self, into: str, rows: Rows) -> None:
        cursor = self._session.cursor()
        with translated(), cursor.copy(f"copy {into} from stdin (format binary)") as copy:
            for block in copy_data(rows, [*map(_type_of, rows.columns.values())]):
                copy.write(block)
        if cursor.rowcount != rows.count:
            message = f"PostgreSQL took {cursor.rowcount:,} of {rows.count:,} rows."
            raise Failed(message, hint="Look for a trigger on the table that leaves rows out.")
