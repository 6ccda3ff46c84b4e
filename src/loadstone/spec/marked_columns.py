"""Follows `personal` and `hash` columns from the sources to the outputs. In doubt, a column counts as marked."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import field

from loadstone import sql_settings
from loadstone.frozen import frozen
from loadstone.spec.columns import Column
from loadstone.spec.lineage import Flow
from loadstone.spec.pipeline import Pipeline
from loadstone.spec.queries import is_among, query_facts, whole_table
from loadstone.spec.source import BaseSource


@frozen
class Marked:
    """The columns of a table whose values may derive from marked ones."""

    names: frozenset[str] = frozenset()
    """In lower case. The table need not have them all."""
    is_all: bool = False
    doubt: str = field(default="", compare=False)
    """If all count only because their way cannot be traced: why, and what to do about it."""

    def __bool__(self) -> bool:
        return self.is_all or bool(self.names)

    def __contains__(self, name: str) -> bool:
        return self.is_all or (bool(self.names) and is_among(name, self.names))

    @classmethod
    def union(cls, several: Iterable["Marked"]) -> "Marked":
        found = list(several)
        names, doubt = frozenset[str]().union(*(it.names for it in found)), max((it.doubt for it in found), default="")
        return cls(names, any(it.is_all for it in found), doubt)


ALL = Marked(is_all=True)
_CATALOG = re.compile(r"information_schema\.\w+|(pg_catalog\.)?pg_(?!stats|statistic)\w+")
"""PostgreSQL's statistics hold the commonest values of each column."""
IsBaseTable = Callable[[str, str], bool]
"""Whether a connection's database has a table of that name which is no view."""


@frozen
class Elsewhere:
    """What the project's other pipelines mark, for `warehouse_sql` and sources, which may read it."""

    tables: Mapping[str, Marked] = field(default_factory=dict)
    """By their names without a schema, as two connections may lead to one database."""
    warehouses: frozenset[str] = frozenset()
    """The connections that have marked tables."""
    names_in_tables: frozenset[str] = frozenset()
    names_in_files: frozenset[str] = frozenset()
    loaded_tables: Callable[[], Collection[str]] = field(default=tuple, compare=False)
    """All that pipelines load, and `SCHEMA.*` for a mirror's. It reads every pipeline, so it is asked last."""
    is_base_table: IsBaseTable = field(default=lambda connection, table: False, compare=False)

    def in_table(self, table: str, connection: str | None) -> Marked:
        """One that no pipeline loads may be a view. Beside marked tables, it may have their values under any name."""
        if not self.warehouses or _bare(table) in self.tables or _bare(table) in self.loaded_tables():
            return self.tables.get(_bare(table), Marked())
        is_a_copy = f"{_bare(table.rpartition('.')[0])}.*" in self.loaded_tables()
        is_apart = connection not in self.warehouses
        if is_apart or is_a_copy or _CATALOG.fullmatch(table) or (connection and self.is_base_table(connection, table)):
            return Marked(self.names_in_tables)
        doubt = f"`{table}` may be a view of personal columns. Read the tables behind it, to hide only those columns."
        return Marked(is_all=True, doubt=doubt)

    def in_copies(self, source: BaseSource) -> frozenset[str]:
        """The marked names that a source may meet in a copy of a file, or in whatever its function reads."""
        if source.path:
            return self.names_in_files
        return self.names_in_files | self.names_in_tables if source.function_keys else frozenset()


class Marks:
    """`in_files` has, by source, what is marked in the other pipelines' files that its path may match."""

    def __init__(
        self,
        pipeline: Pipeline,
        flows: Mapping[str, Flow],
        is_marked: Callable[[Column], bool],
        elsewhere: Elsewhere | None = None,
        in_files: Mapping[str, Marked] | None = None,
    ) -> None:
        self._elsewhere, self._warehouse = elsewhere or Elsewhere(), pipeline.to
        self.possible = {name: self._possible_in(source) for name, source in pipeline.sources.items()}
        """By source: the marked names that it may meet where its rows cannot be traced."""
        taken = {name: self._taken_by(source, self.possible[name]) for name, source in pipeline.sources.items()}
        taken |= {name: Marked.union([it, taken[name]]) for name, it in (in_files or {}).items()}
        self.inherited = {name: it or (ALL if taken[pipeline.outermost(name)] else it) for name, it in taken.items()}
        """By source: what it takes from those tables and files. A source within it may have that under any name."""
        self._own = {
            name.lower(): _of_source(source, is_marked, self.inherited[name])
            for name, source in pipeline.sources.items()
        }
        # Any other table may be a view of a marked one, or the file that a source reads.
        self._unknown = ALL if any(self._own.values()) else Marked()
        self.tables: dict[str, Marked] = {}
        """The pipeline's tables in the warehouse, by their names without a schema."""
        checks: list[Marked] = []
        for flow in sorted(flows.values(), key=lambda flow: bool(flow.output.warehouse_sql)):
            self._add(flow)
            lookup = self.in_warehouse if flow.output.warehouse_sql else self.of
            checks += (self._of_query(it.sql, lookup) for it in flow.output.checks.values() if it.sql)
        self.anywhere = Marked.union([*self._own.values(), *checks])
        """For rows of which it is not known which output or check they come from."""

    def of(self, name: str) -> Marked:
        """A source's or an output's."""
        return self._own.get(name.lower(), self._unknown or Marked(self._elsewhere.names_in_files))

    def _add(self, flow: Flow) -> None:
        output = flow.output
        if output.python:
            found = ALL if any(map(self.of, flow.reads)) else Marked()
        elif output.warehouse_sql:
            found = self._of_query(output.warehouse_sql, self.in_warehouse)
        else:
            found = self._of_query(output.sql or "", self.of)
        self._own[flow.name.lower()] = found
        if output.loads_table:
            table = table_of(flow)
            self.tables[table] = Marked.union([found, self.tables.get(table, Marked())])

    def in_warehouse(self, table: str) -> Marked:
        known = (self.tables, self._own, self._elsewhere.tables)
        if found := [it[_bare(table)] for it in known if _bare(table) in it]:
            return Marked.union(found)
        return self._unknown or self._elsewhere.in_table(table, self._warehouse)

    def _of_query(self, sql: str, lookup: Callable[[str], Marked]) -> Marked:
        in_files = self._elsewhere.names_in_files
        if not (self._unknown or self._elsewhere.warehouses or in_files):
            return Marked()
        given = Marked.union(map(lookup, query_facts(sql).tables))
        if given.is_all or whole_table(sql):
            return given
        if not (given or self._unknown or in_files):
            return Marked()
        return _derived(sql, given)

    def _possible_in(self, source: BaseSource) -> Marked:
        found = self._of_source_query(source, lambda table: self._elsewhere.in_table(table, source.connection))
        return Marked.union([found, Marked(self._elsewhere.in_copies(source))])

    def _taken_by(self, source: BaseSource, possible: Marked) -> Marked:
        """What is only possible counts unless the source's `columns` show that it takes none of it."""
        fields = {plain_name(it) for name, column in source.columns.items() for it in (name, column.from_ or name)}
        if possible.is_all or not fields or not fields.isdisjoint(map(plain_name, possible.names)):
            return possible
        traced = self._of_source_query(source, lambda table: self._elsewhere.tables.get(_bare(table), Marked()))
        return possible if traced else traced

    def _of_source_query(self, source: BaseSource, lookup: Callable[[str], Marked]) -> Marked:
        if not self._elsewhere.warehouses:
            return Marked()
        found = []
        for sql in filter(None, (getattr(source, key) for key in source.sql_keys)):
            given = Marked.union(map(lookup, query_facts(sql).tables))
            found.append(given if given.is_all or not given or whole_table(sql) else _derived(sql, given))
        return Marked.union(found)


def plain_name(name: str) -> str:
    """A column finds its field whatever stands between the words of its name."""
    return re.sub(r"[\W_]", "", name.lower())


def table_of(flow: Flow) -> str:
    return _bare(sql_settings.table_for_reading(flow.output.table or flow.name))


def _of_source(source: BaseSource, is_marked: Callable[[Column], bool], inherited: Marked) -> Marked:
    fields = {*map(plain_name, inherited.names)}

    def inherits(name: str, column: Column) -> bool:
        own = plain_name(f"{name} {column.from_ or ''} {column.parse or ''}")
        return any(field in own for field in fields)

    marked = (name.lower() for name, it in source.columns.items() if is_marked(it) or inherits(name, it))
    return Marked.union([inherited, Marked(frozenset(marked))])


def _derived(sql: str, given: Marked) -> Marked:
    from loadstone.spec.derived_names import derived_names

    names = derived_names(sql_settings.for_reading(sql), given.names)
    return ALL if names is None else Marked(names)


def _bare(table: str) -> str:
    return table.rpartition(".")[2].strip('"`').lower()
