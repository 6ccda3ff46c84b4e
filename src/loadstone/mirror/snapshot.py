"""One snapshot of a mirror's database, with the tables that the mirror takes."""

import sqlite3
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from loadstone.errors import Problem
from loadstone.frozen import frozen
from loadstone.mirror.uncovered import uncovered_views
from loadstone.mirror.uses import Place, Use, Uses, View, by_mention, inputs_of
from loadstone.ports.reading import Reading
from loadstone.sources.query.session import TEXT, ReadSession
from loadstone.spec.mirror import Mirror, names

OpenSession = Callable[[str, Reading], AbstractContextManager[ReadSession]]


@frozen
class SourceColumn:
    is_readable: bool = True
    own_type: str = ""
    """PostgreSQL: the type that a copy in PostgreSQL gets."""
    needs_cast: bool = False
    version: str | None = None
    """PostgreSQL: it changes whenever the column's values do with no row being written. None if nothing tells."""


@dataclass
class SourceTable:
    schema: str
    name: str
    columns: dict[str, SourceColumn] = field(default_factory=dict)
    key: list[str] = field(default_factory=list)
    is_key_sure: bool = True
    """Whether the database lets no key be null or repeated."""
    obstacle: Problem | None = None
    """Why it cannot be copied. The message follows the table's name."""
    has_policies: bool = False
    """Whether row security may hide some of its rows."""
    is_borrowed: bool = False
    """Whether another table may have its rows too, as for a view or a partition."""
    version: str | None = None
    """PostgreSQL: it changes whenever the table's rows do without a new `xmin`. None if nothing tells."""
    size: int = 0
    """PostgreSQL: its bytes on disk, without long values."""

    def __str__(self) -> str:
        return f"{self.schema}.{self.name}"


@frozen
class Snapshot:
    session: ReadSession
    tables: Sequence[SourceTable]
    uses: Uses
    """Of the whole database. They are looked up only if a rule keeps a column back."""


@frozen
class _Catalog:
    tables: str
    """A query for each table's `place`, `name`, `kind` and `engine`, which is null if the snapshot covers the table."""
    columns: str
    """A query for the columns of the tables named in {names}, in order of `at`. `rank` is the place in the key."""
    definitions: str
    """A query for the `place`, `name` and `text` of each view and function."""
    formulas: str
    """A query for the `place`, `name`, `field` and `text` of each generated column of the tables in {names}."""
    elsewhere: str = ""
    """A query for the `place`, `name` and `engine` of the tables in other databases that no snapshot covers."""


_OF_A_COLUMN = ("place", "name", "field", "at", "rank", "readable")
_CATALOGS = {
    "sqlite": _Catalog(
        "select 'main' as place, name, type as kind, null as engine from pragma_table_list "
        "where schema = 'main' and type <> 'shadow' and name not like 'sqlite\\_%' escape '\\'",
        "select 'main' as place, t.name as name, c.name as field, c.cid as at, c.pk as `rank`, 1 as readable "
        "from sqlite_master as t, pragma_table_xinfo(t.name) as c "
        "where t.name in ({names}) and t.type in ('table', 'view') and c.hidden <> 1",
        "select 'main' as place, name, sql as text from sqlite_master "
        "where type = 'view' or sql like 'create virtual %'",
        "select 'main' as place, t.name as name, c.name as field, t.sql as text "
        "from sqlite_master as t, pragma_table_xinfo(t.name) as c "
        "where t.name in ({names}) and t.type = 'table' and c.hidden > 1",
    ),
    "duckdb": _Catalog(
        "select table_schema as place, table_name as name, table_type as kind, null as engine "
        "from information_schema.tables where table_catalog = current_database()",
        'select schema_name as place, table_name as name, column_name as field, column_index as "at", '
        "coalesce(list_position(constraint_column_names, column_name), 0) as rank, 1 as readable "
        "from duckdb_columns() left join (select table_oid, constraint_column_names from duckdb_constraints() "
        "where constraint_type = 'PRIMARY KEY' and database_name = current_database()) using (table_oid) "
        "where database_name = current_database() and table_name in ({names})",
        "select schema_name as place, view_name as name, sql as text from duckdb_views() where not internal union all "
        "select schema_name, function_name, macro_definition from duckdb_functions() where not internal "
        "and database_name = current_database()",
        # A plain default is among them, and names no column.
        "select schema_name as place, table_name as name, column_name as field, column_default as text "
        "from duckdb_columns() where database_name = current_database() and table_name in ({names}) and text <> ''",
    ),
    "mysql": _Catalog(
        "select table_schema as place, table_name as name, table_type as kind, "
        "case when e.transactions = 'NO' then t.engine end as engine "
        "from information_schema.tables as t left join information_schema.engines as e on e.engine = t.engine "
        "where table_schema = database() and table_type <> 'SEQUENCE'",
        "select c.table_schema as place, c.table_name as name, c.column_name as field, c.ordinal_position as at, "
        "coalesce(k.seq_in_index, 0) as `rank`, locate('select', c.privileges) > 0 as readable "
        "from information_schema.columns as c left join information_schema.statistics as k "
        "on k.table_schema = database() and binary k.table_name = binary c.table_name "
        "and k.column_name = c.column_name and k.index_name = 'PRIMARY' "
        "where c.table_schema = database() and c.table_name in ({names})",
        "select table_schema as place, table_name as name, view_definition as text from information_schema.views "
        "where table_schema <> 'sys' union all select routine_schema, routine_name, routine_definition "
        "from information_schema.routines where routine_schema <> 'sys' and routine_type = 'FUNCTION'",
        "select table_schema as place, table_name as name, column_name as field, generation_expression as text "
        "from information_schema.columns where table_schema = database() and table_name in ({names}) "
        "and generation_expression <> ''",
        "select table_schema as place, table_name as name, engine from information_schema.tables "
        "where table_schema not in (database(), 'mysql', 'sys', 'information_schema', 'performance_schema') "
        "and engine in (select engine from information_schema.engines where transactions = 'NO')",
    ),
}


def is_taken(mirror: Mirror, schema: str, table: str, *, by_pattern: bool = True) -> bool:
    """A source that is itself a warehouse has tables of Loadstone's own."""
    return not table.startswith("_loadstone_") and mirror.takes(schema, table, by_pattern=by_pattern)


@contextmanager
def listed_snapshot(mirror: Mirror, reading: Reading, open_session: OpenSession) -> Iterator[Snapshot]:
    """For each database but PostgreSQL."""
    with open_session(mirror.connection, reading) as session:
        kind = reading.run.connections[mirror.connection].kind
        catalog, tables = _CATALOGS[kind], {}
        present = _asked(session, catalog.tables, "place", "name", "kind", "engine")
        for schema, name, sort, engine in present:
            if is_taken(mirror, schema, name):
                obstacle = engine and Problem(f"is a {engine} table, which no snapshot covers", "Make it InnoDB")
                table = tables[schema, name] = SourceTable(schema, name, is_borrowed=sort.lower() == "view")
                table.is_key_sure = kind != "sqlite"
                table.obstacle = _unopened(session, name) if kind == "sqlite" and sort != "table" else obstacle
        if catalog.elsewhere and (views := {place for place, it in tables.items() if it.is_borrowed}):
            others = _asked(session, catalog.elsewhere, "place", "name", "engine")
            if engines := {it[:2]: it[-1] for it in (*present, *others) if it[-1]}:
                for place, obstacle in uncovered_views(views, _definitions(session, kind), engines).items():
                    tables[place].obstacle = obstacle
        columns = _of_tables(session, catalog.columns, {place for place, it in tables.items() if not it.obstacle})
        for schema, name, column, _, _, readable in sorted(columns, key=lambda it: int(it[3])):
            tables[schema, name].columns[column] = SourceColumn(is_readable=bool(int(readable)))
        for schema, name, column, _, rank, _ in sorted(columns, key=lambda it: int(it[4])):
            tables[schema, name].key += [column] if int(rank) else []
        uses = _uses(session, kind, mirror, present) if mirror.keeps_back else Uses()
        yield Snapshot(session, [tables[it] for it in sorted(tables)], uses)


def _uses(session: ReadSession, kind: str, mirror: Mirror, present: Sequence[tuple[Any, ...]]) -> Uses:
    """A table with a rule counts also if it is under `except`, since a view may show its generated columns."""
    stored = {it[:2] for it in present if it[2].lower() not in ("view", "virtual")}
    definitions = _definitions(session, kind) if len(stored) < len(present) else []
    found = [*by_mention(definitions, [it[:2] for it in present])]
    ruled = {place for place in stored if any(names(it, *place) for it in mirror.rules)}
    formulas = _of_tables(session, _CATALOGS[kind].formulas, ruled, ("place", "name", "field", "text"))
    columns = {place: _columns(session, kind, place) for place in {it[:2] for it in formulas}}
    for schema, name, column, text in formulas:
        inputs = inputs_of(column, text, columns[schema, name], kind)
        found += (Use(schema, name, column, schema, name, it) for it in inputs)
    return Uses(found, partial(_view, session, kind, definitions))


def _view(session: ReadSession, kind: str, definitions: Sequence[tuple[Any, ...]], place: Place) -> View | None:
    """None for a function, and for a view that shares its name with one."""
    sql, *others = (it[2] for it in definitions if it[:2] == place)
    if not sql or others or (kind == "sqlite" and _unopened(session, place[1])):
        return None
    return View(sql, columns, kind) if (columns := _columns(session, kind, place)) else None


def _definitions(session: ReadSession, kind: str) -> list[tuple[Any, ...]]:
    return _asked(session, _CATALOGS[kind].definitions, "place", "name", "text")


def _columns(session: ReadSession, kind: str, place: Place) -> list[str]:
    return [it[2] for it in sorted(_of_tables(session, _CATALOGS[kind].columns, {place}), key=lambda it: int(it[3]))]


def _of_tables(
    session: ReadSession, query: str, places: Collection[Place], fields: Sequence[str] = _OF_A_COLUMN
) -> list[tuple[Any, ...]]:
    listed = ", ".join(session.literal(name) for _, name in places) or "null"
    return [it for it in _asked(session, query.format(names=listed), *fields) if it[:2] in places]


def _unopened(session: ReadSession, name: str) -> Problem | None:
    """SQLite keeps a view whose table is gone, and a virtual table whose module is not loaded."""
    try:
        _asked(session, f"select 1 as one from {session.quote(name)} limit 0", "one")
    except sqlite3.OperationalError as error:
        return Problem(f"cannot be read: {error}", "Repair it")
    return None


def _asked(session: ReadSession, sql: str, *columns: str) -> list[tuple[Any, ...]]:
    """A query's rows, as text."""
    tables = session.rows(sql, dict.fromkeys(columns, TEXT))
    return [tuple(row.values()) for table in tables for row in table.to_pylist()]
