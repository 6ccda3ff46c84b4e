"""A test's warehouse: a DuckDB database in memory, or schemas of its own in a real database."""

import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from loadstone import sql_settings
from loadstone.connections import EMBEDDED_WAREHOUSE, Connections
from loadstone.destinations import open_destination
from loadstone.destinations.sql.database import Access, SqlDatabase
from loadstone.destinations.sql.dialect import Table
from loadstone.destinations.sql.link import LiveLink
from loadstone.errors import Invalid
from loadstone.ports.publishing import Derive, Effect, Publication
from loadstone.spec.project import Job
from loadstone.trials.in_memory import in_memory
from loadstone.trials.values import Row, tuples_of

_SERVERS = ("postgres", "redshift")
_USUAL_DEFAULTS = ("main", "public")
_CATALOGS = ("information_schema", "pg_catalog")


class Confined(SqlDatabase):
    """Mixed into a destination, it moves every table that is written or read into a scratch schema."""

    home: str
    """Takes the place of the default schema."""
    schemas: dict[str, str]
    """For each real schema, the one that takes its place."""
    server: str | None
    """The kind of the connection, unless the whole database is the test's own."""

    def default_schema(self) -> str:
        return self.home

    def publish(self, publication: Publication, *, dry_run: bool = False) -> list[Effect]:
        """A test cannot undo, so nothing is kept for that."""
        changes = [self._moved(it) if isinstance(it, Derive) else it for it in publication.changes]
        return super().publish(replace(publication, changes=changes, keeper=None), dry_run=dry_run)

    def fill(self, name: str, types: Mapping[str, str], rows: Sequence[Row], key: Sequence[str]) -> None:
        """Makes a table anew."""
        table, dialect = self._table(name), self.dialect
        columns = ", ".join(f"{dialect.quote(dialect.fold(it))} {dialect.type_of(kind)}" for it, kind in types.items())
        columns += f", primary key ({', '.join(dialect.quote(dialect.fold(it)) for it in key)})" if key else ""
        values = ", ".join(f"({', '.join(map(dialect.literal, row))})" for row in tuples_of(rows, types))
        with self.writing() as link:
            link.create_schema(table.schema)
            link.execute(f"drop table if exists {link.name(table)}")
            link.execute(f"create table {link.name(table)} ({columns})")
            if rows:
                link.execute(f"insert into {link.name(table)} values {values}")

    def read(self, name: str) -> tuple[list[str], list[Sequence[Any]]]:
        """A table's columns and rows. One that was never loaded has neither."""
        with self.opened(Access.READ) as link:
            if not link.columns(table := self._table(name)):
                return [], []
            result = link.query(f"select * from {link.name(table)}")
            return result.columns, list(result.rows)

    @contextmanager
    def writing(self, access: Access = Access.WRITE) -> Iterator[LiveLink]:
        with self.opened(access) as link:
            assert isinstance(link, LiveLink)
            yield link

    def _table(self, name: str) -> Table:
        table = super()._table(name)
        return Table(self._schema_for(table.schema), table.name)

    def _schema_for(self, real: str) -> str:
        if real not in self.schemas and self.server and real not in self.schemas.values():
            self.schemas[real] = f"{self.home}_{len(self.schemas)}_{real}".encode()[:63].decode(errors="ignore")
        return self.schemas.get(real, real)

    def _moved(self, change: Derive) -> Derive:
        def moved(sql: str, *keys: str, own: str = "") -> str:
            sql = sql_settings.bind(sql, change.window.parameters, self.dialect.literal)
            if not (self.server or "public" in sql.lower()):
                return sql
            found = _with_schemas(sql, self.server or "duckdb", self._spelt, own)
            if found is None and self.server:
                message = "This SQL cannot be parsed, so a test cannot keep it away from the real tables."
                raise Invalid(message, hint="Simplify it, or test without --on.", where=change.where(*keys))
            return found or sql

        checks = {
            name: it.model_copy(update={"sql": it.sql and moved(it.sql, "checks", name, own=change.output)})
            for name, it in change.checks.items()
        }
        return replace(change, sql=moved(change.sql, "warehouse_sql"), checks=checks)

    def _spelt(self, schema: str) -> str:
        return self.dialect.quote(schema if schema in _CATALOGS else self._schema_for(schema or self.home))


@contextmanager
def scratch_warehouse(job: Job, connections: Connections, on: str | None) -> Iterator[Confined]:
    """The scratch schemas are dropped at the end. A DuckDB connection needs none, as any database behaves the same."""
    kind = connections[on].kind if on else "duckdb"
    if not on or kind == "duckdb":
        with in_memory("scratch", Path(EMBEDDED_WAREHOUSE), job.pipeline.timezone) as database:
            yield confined(database, "main", _USUAL_DEFAULTS)
        return
    if kind not in _SERVERS:
        raise Invalid(f"`{on}` is a {kind} connection.", hint="Give --on one to PostgreSQL or Redshift, or drop it.")
    real = open_destination(on, connections, job.project.root, job.pipeline.timezone)
    assert isinstance(real, SqlDatabase)
    warehouse = confined(real, f"loadstone_test_{secrets.token_hex(6)}", [real.default_schema()], kind)
    with warehouse.writing(Access.DRY_RUN) as link:  # a real write would first take Redshift's lock, in that schema
        link.create_schema(warehouse.home)
        link.execute("commit")
    try:
        yield warehouse
    finally:
        with warehouse.writing() as link:
            for schema in set(warehouse.schemas.values()):
                link.execute(f"drop schema if exists {link.dialect.quote(schema)} cascade")


def confined(database: SqlDatabase, home: str, defaults: Sequence[str], server: str | None = None) -> Confined:
    database.__class__ = type("ScratchWarehouse", (Confined, type(database)), {})
    assert isinstance(database, Confined)
    database.home, database.schemas, database.server = home, dict.fromkeys(defaults, home), server
    return database


def _with_schemas(sql: str, dialect: str, spelt: Callable[[str], str], own: str) -> str | None:
    """The query with another schema before each table but `own`, and all else as written. None if it cannot be read."""
    import sqlglot
    from sqlglot import exp
    from sqlglot.optimizer.normalize_identifiers import normalize_identifiers
    from sqlglot.optimizer.scope import traverse_scope

    try:
        tree = normalize_identifiers(sqlglot.parse_one(sql, read=dialect), dialect=dialect)
        scopes = traverse_scope(tree)
    except (sqlglot.errors.SqlglotError, RecursionError):
        return None
    local = {id(it) for scope in scopes for it in scope.tables if it.name in (*scope.cte_sources, own.lower())}
    tables = [it for it in tree.find_all(exp.Table) if isinstance(it.this, exp.Identifier)]  # others are functions
    named, edits = {(it.db, it.name) for it in tables}, {}
    for node in [*tables, *(it for it in tree.find_all(exp.Column) if it.db and (it.db, it.table) in named)]:
        if schema := node.args.get("db"):
            edits[schema.meta["start"]] = schema.meta["end"] + 1, spelt(schema.name)
        elif id(node) not in local and dialect != "duckdb":
            edits[node.this.meta["start"]] = node.this.meta["start"], f"{spelt('')}."
    for start, (end, text) in sorted(edits.items(), reverse=True):
        sql = sql[:start] + text + sql[end:]
    return sql if scopes else None
