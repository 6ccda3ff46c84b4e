"""A transaction through psycopg: `PostgresLink`, and the part of it that Redshift shares."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import psycopg
from psycopg import errors
from psycopg.abc import AdaptContext, Buffer
from psycopg.adapt import Loader

from loadstone.databases import DATABASES
from loadstone.destinations.postgres.binary_copy import copy_data
from loadstone.destinations.postgres.merge import merge_in_one_pass, tuned_for
from loadstone.destinations.sql.dialect import Dialect, StatementError, Table
from loadstone.destinations.sql.link import LiveLink
from loadstone.destinations.sql.steps import Answer, Upsert
from loadstone.errors import Failed
from loadstone.ports.publishing import Result
from loadstone.rows.staged import Rows
from loadstone.sqltext import literal, quote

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


def _type_of(kind: str) -> str:
    return kind.replace("DECIMAL", "numeric") if kind.startswith("DECIMAL") else _TYPES.get(kind, "text")


DIALECT = Dialect(DATABASES["postgres"].title, _type_of, text_type="text", longest_name=63, case_sensitive=True)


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


class PsycopgLink(LiveLink):
    def __init__(self, session: psycopg.Connection[Any], dialect: Dialect = DIALECT) -> None:
        super().__init__(dialect)
        self.session = session
        for kind in ("date", "timestamp", "timestamptz"):
            session.adapters.register_loader(kind, _TimeOrText)

    def execute(self, sql: str) -> int:
        with translated():
            return max(self.session.execute(sql).rowcount, 0)

    def create_schema(self, schema: str) -> None:
        # `if not exists` would still need the right to create schemas.
        if not list(self.query(f"select 1 from pg_namespace where nspname = {literal(schema)}").rows):
            self.execute(f"create schema {quote(schema)}")


class PostgresLink(PsycopgLink):
    def query(self, sql: str) -> Result:
        # A pipeline takes one statement only, so a query cannot end the read-only transaction and go on.
        with translated(), self.session.pipeline():
            cursor = self.session.execute(sql)
        columns = [column.name for column in cursor.description or ()]
        return Result(columns, iter(cursor) if columns else iter(()))

    def columns(self, table: Table) -> dict[str, str]:
        return self._described(self.name(table))

    def keep(self, name: str, query: str) -> dict[str, str]:
        self.execute(f"create temporary table {name} as {query}")
        return self._described(f"pg_temp.{name}")

    def stage(self, name: str, rows: Rows) -> None:
        columns = ", ".join(f"{quote(column)} {_type_of(kind)}" for column, kind in rows.columns.items())
        self.execute(f"create temporary table {name} ({columns}) on commit drop")
        self._copy(name, rows)

    def insert(self, table: Table, rows: Rows, columns: Sequence[str]) -> int:
        return self._copy(f"{self.name(table)} ({', '.join(map(quote, columns))})", rows)

    def merge(self, step: Upsert) -> Answer:
        with tuned_for(self, step):
            return merge_in_one_pass(self, step) or super().merge(step)

    def cascades(self, table: Table) -> Collection[Table]:
        found = self.query(
            "select nspname, relname from pg_constraint join pg_class on pg_class.oid = conrelid "
            "join pg_namespace on pg_namespace.oid = relnamespace where confdeltype in ('c', 'n', 'd') "
            f"and confrelid = to_regclass({literal(self.name(table))}) and conrelid <> confrelid"
        )
        return [Table(*row) for row in found.rows]

    def _described(self, name: str) -> dict[str, str]:
        found = self.query(
            "select attname, format_type(atttypid, atttypmod) from pg_attribute "
            f"where attrelid = to_regclass({literal(name)}) and attnum > 0 and not attisdropped order by attnum"
        )
        return {row[0]: row[1] for row in found.rows}

    def _copy(self, into: str, rows: Rows) -> int:
        cursor = self.session.cursor()
        with translated(), cursor.copy(f"copy {into} from stdin (format binary)") as copy:
            for block in copy_data(rows, [*map(_type_of, rows.columns.values())]):
                copy.write(block)
        if cursor.rowcount != rows.count:
            message = f"PostgreSQL took {cursor.rowcount:,} of {rows.count:,} rows."
            raise Failed(message, hint="Look for a trigger on the table that leaves rows out.")
        return cursor.rowcount
