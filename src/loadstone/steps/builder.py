"""Builds outputs from the sources and from each other."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from copy import copy
from functools import cache, cached_property, partial
from itertools import count
from pathlib import PurePosixPath
from typing import Any

import duckdb

from loadstone import sql_settings, sqltext
from loadstone.errors import Failed
from loadstone.frozen import frozen
from loadstone.records import PREVIEW_ROWS
from loadstone.rows import engine
from loadstone.rows.arithmetic import Arithmetic
from loadstone.rows.batches import row_bytes_in
from loadstone.rows.relation import Relation, among, save
from loadstone.rows.staged import GROUP_ROWS, PART, Rows
from loadstone.spec.lineage import Flow
from loadstone.spec.project import Job
from loadstone.spec.queries import query_facts, whole_table
from loadstone.sqltext import literal, quote
from loadstone.user_code import RunContext, calling, for_users_code
from loadstone.workspace.manifests import Extracted, Transformed
from loadstone.workspace.run import Attempt

_MOST_AT_ONCE = 32
"""So many small groups share a statement, which costs more than their rows do."""


@frozen
class Scope:
    """The files of an `only_new` source that one output takes. Its query sees each group of them by itself."""

    source: str
    groups: tuple[tuple[int, ...], ...]

    @property
    def parts(self) -> list[int]:
        return sorted(part for group in self.groups for part in group)

    @property
    def group_of_a_row(self) -> str:
        """As SQL. A group goes by its first part."""
        shared = "".join(f"when {among(group)} then {group[0]} " for group in self.groups if len(group) > 1)
        return f"case {shared}else {PART} end" if shared else PART


@frozen
class Built:
    rows: Relation | None
    skipped: str | None = None
    """Why there are no rows to publish. Checks and conditions then see an empty table, if its columns are known."""


class Builder:
    def __init__(
        self, attempt: Attempt[Transformed], sources: Mapping[str, Extracted], run: RunContext, closing: ExitStack
    ) -> None:
        self._attempt, self._sources, self._context = attempt, sources, run
        self._job = attempt.run.job
        self._outermost = self._job.pipeline.outermost
        self._built: dict[tuple[str, Scope | None], Built] = {}
        self._views: dict[str, str] = {}
        self._counts: dict[str, int] = {}
        self._numbers = count()
        # The copy that `rebuilt` makes shares these.
        self._session = cache(partial(_opened, self._job, closing))
        self._arithmetic = cache(lambda: Arithmetic(self.session))

    @property
    def session(self) -> engine.Session:
        """It is opened on demand, as rows that only pass through need none."""
        return self._session()

    @property
    def arithmetic(self) -> Arithmetic:
        return self._arithmetic()

    def build(self, name: str, scope: Scope | None) -> Built:
        """A source or an output. Each is built once for each scope that makes a difference to it."""
        if name in self._sources:
            return self._source(name, scope)
        flows, waiting = self._job.flows, [self._key(name, scope)]
        while waiting:  # no recursion, as a chain may be longer than Python allows
            each, own = waiting[-1]
            needed = (self._key(it, own) for it in sorted(flows[each].looks_at) if it in flows)
            if (each, own) in self._built:
                waiting.pop()
            elif missing := [it for it in needed if it not in self._built]:
                waiting += reversed(missing)
            else:
                self._built[each, own] = self._output(flows[each], own)
        return self._built[self._key(name, scope)]

    def _key(self, name: str, scope: Scope | None) -> tuple[str, Scope | None]:
        needed = (self._outermost(it) for it in self._sources if it in self._job.flows[name].needs)
        return name, scope if scope and scope.source in needed else None

    def source_rows(self, name: str) -> Relation | None:
        return self._sources[name].rows

    def source_keys(self, name: str) -> Relation | None:
        return self._sources[name].other_keys

    def source_descent(self, name: str) -> Relation | None:
        return self._sources[name].descent

    def rebuilt(self, name: str, scope: Scope | None, rows: Mapping[str, Relation]) -> Relation | None:
        """An output as it would be if some sources had only these rows. None if it would be skipped."""
        other, changed = copy(self), {it: self._sources[it].model_copy(update={"rows": rows[it]}) for it in rows}
        other._sources, other._built = {**self._sources, **changed}, {}
        built = other.build(name, scope)
        if built.skipped or not built.rows:
            return None
        part = [PART] if PART in built.rows.hidden else []
        # Kept anew, as the count of some of a source's parts comes from its report.
        return self.keep(built.rows.sql(self._attempt.fetch, *part), by_part=bool(part))

    def built(self) -> list[tuple[str, Scope | None]]:
        return list(self._built)

    def expose(self, flow: Flow, scope: Scope | None) -> None:
        """Make all that an output looks at readable by its name."""
        needed = {name: self.build(name, scope).rows for name in flow.looks_at}
        for name, rows in needed.items():
            if rows:
                self.view(name, rows.sql(self._attempt.fetch))

    def view(self, name: str, sql: str) -> None:
        if self._views.get(name) != sql:
            self.session.execute(f"create or replace view {quote(name)} as {sql}")
            self._views[name] = sql
            self._counts.clear()

    def count(self, sql: str) -> int:
        """Outputs with the same parent ask the same about it."""
        if sql not in self._counts:
            self._counts[sql] = int(engine.value_of(self.session, f"select count(*) from ({sql})"))
        return self._counts[sql]

    def keep(self, sql: str, *, by_part: bool = False) -> Relation:
        path = self._attempt.scratch / f"rows-{next(self._numbers)}.parquet"
        columns, rows = save(self.session, sql, path, self._row_bytes)
        return Relation(files=[self._attempt.keep(path)], columns=columns, count=rows, hidden=[PART] if by_part else [])

    @cached_property
    def _row_bytes(self) -> int:
        """A query's rows are taken to be as large as the largest source's."""
        staged = (it.rows for it in self._sources.values() if it.rows)
        return row_bytes_in(self._attempt.fetch(name) for rows in staged for name in rows.files)

    def preview(self, rows: Relation) -> list[dict[str, Any]]:
        is_of_a_source = any(rows is it.rows for it in self._sources.values())
        found = rows.first_rows(self._attempt.fetch, PREVIEW_ROWS) if is_of_a_source else None
        return found or engine.sample(self.session, rows.sql(self._attempt.fetch), PREVIEW_ROWS)

    def write_file(self, flow: Flow, rows: Relation) -> str:
        from loadstone.destinations.files.formats import write_file

        path = self._attempt.scratch / f"output{PurePosixPath(flow.output.file or '').suffix}"
        write_file(
            self.session, flow.name, flow.output, Rows(rows.sql(self._attempt.fetch), rows.columns, rows.count), path
        )
        return self._attempt.keep(path)

    @contextmanager
    def users_sql(self, what: str, *path: str) -> Iterator[None]:
        try:
            yield
        except duckdb.Error as error:
            raise Failed(f"{what} failed: {engine.cause(error)}", where=self._job.where("outputs", *path)) from error

    def _source(self, name: str, scope: Scope | None) -> Built:
        rows, report = self._sources[name].rows, self._sources[name].sources[name]
        if rows and scope and scope.source == self._outermost(name) and len(scope.parts) < len(report.parts):
            accepted = sum(report.parts[part].accepted for part in scope.parts)
            rows = rows.model_copy(update={"parts": scope.parts, "count": accepted})
        skipped = report.skipped or (None if rows else "it has no rows and no declared columns")
        return Built(rows, skipped and f"`{name}` was skipped, as {skipped}")

    def _output(self, flow: Flow, scope: Scope | None) -> Built:
        needed = {name: self.build(name, scope) for name in flow.looks_at}
        unusable = (it for name, it in sorted(needed.items()) if it.skipped and (name in flow.reads or not it.rows))
        cause, whole = next(unusable, None), whole_table(flow.output.sql or "")
        same = next((it for name, it in needed.items() if name.lower() == whole), None)
        if cause or flow.output.when or flow.output.delete_when or not same:
            self.expose(flow, scope)
        if cause:
            return Built(self._empty(flow) if all(it.rows for it in needed.values()) else None, cause.skipped)
        if flow.output.when and not self._holds(flow):
            return Built(self._empty(flow), f"the `when` of `{flow.name}` is false")
        if flow.output.warehouse_sql:
            return Built(None)
        if same:
            return same
        with self.users_sql(f"The SQL of `{flow.name}`", flow.name, "sql"):
            if scope and flow.reach.delivers_files and len(scope.groups) > 1:
                return Built(self._by_group(flow, scope, needed))
            return Built(self.keep(self._query(flow)))

    def _empty(self, flow: Flow) -> Relation | None:
        """No rows in the output's shape, for the checks and conditions that look at it."""
        if not flow.output.sql or flow.name not in self._watched:
            return None
        try:
            return self.keep(f"select * from ({self._query(flow)}) limit 0")
        except (duckdb.BinderException, duckdb.CatalogException):
            return None

    @cached_property
    def _watched(self) -> frozenset[str]:
        """What checks and conditions look at, and all that it takes to build that."""
        flows = self._job.flows
        named = frozenset[str]().union(*(it.looks_at - it.reads for it in flows.values()))
        return named.union(*(flows[name].needs for name in named if name in flows))

    def _holds(self, flow: Flow) -> bool:
        with self.users_sql(f"The `when` of `{flow.name}`", flow.name, "when"):
            rows = self.session.execute(f"select * from ({self.bound(flow.output.when)}) limit 2").fetchall()
        if len(rows) != 1 or len(rows[0]) != 1 or not isinstance(rows[0][0], bool):
            hint = "Write it like `select count(*) > 0 from sales`, with coalesce where it can be null."
            where = self._job.where("outputs", flow.name, "when")
            raise Failed(f"The `when` of `{flow.name}` must give one true or false.", hint=hint, where=where)
        return rows[0][0]

    def _by_group(self, flow: Flow, scope: Scope, needed: Mapping[str, Built]) -> Relation:
        """Each row can then be told by its file, and the result is the same however the files arrive."""
        flows, split = self._job.flows, {}
        for name in flow.reads:
            sources, rows = flows[name].sources if name in flows else [self._outermost(name)], needed[name].rows
            if rows and scope.source in sources:
                split[name] = rows.sql(self._attempt.fetch, f"{scope.group_of_a_row} as {PART}")
        if not split:  # only its checks or its `when` look at these files
            return self.keep(self._query(flow))
        if query := self._for_all_groups(flow, split):
            with suppress(duckdb.OutOfMemoryException):  # each group alone may still fit
                return self.keep(query, by_part=True)
        for name, sql in split.items():
            self.session.execute(f"create or replace table {_all_of(name)} as {sql}")
            self.view(name, _group_of(name, f"getvariable('{PART}')"))
        sizes = (it.rows.count // (len(scope.groups) if name in split else 1) for name, it in needed.items() if it.rows)
        at_once = min(GROUP_ROWS // max(1, *sizes), _MOST_AT_ONCE) or 1
        with engine.one_thread(self.session) if at_once > 1 else nullcontext():
            results = self._group_by_group(flow, [*split], [group[0] for group in scope.groups], at_once)
        return self.keep(results, by_part=True)

    def _for_all_groups(self, flow: Flow, split: Mapping[str, str]) -> str | None:
        """The query for one run that gives each row its group, if that makes no difference to the rows."""
        if not flow.output.sql or len(split) != 1:
            return None
        from loadstone.spec.row_by_row import carrying

        [(name, rows)] = split.items()
        if not (written := carrying(flow.output.sql, name, PART)):
            return None
        columns = engine.columns_of(self.session, f"from ({self._query(flow)})")
        self.view(name, rows)
        with suppress(duckdb.ProgrammingError):
            query = f"select * exclude ({PART}), {PART} from ({self.bound(written)})"
            if [*engine.columns_of(self.session, query).items()] == [*columns.items(), (PART, "INTEGER")]:
                return query
        return None

    def _group_by_group(self, flow: Flow, split: Sequence[str], groups: Sequence[int], at_once: int) -> str:
        """Runs the query for each group, and gives SQL that reads all results.

        The views show the group that a variable names. Where a statement takes several, a `with` hides them.
        """
        if flow.output.python or sqltext.may_pivot(flow.output.sql or ""):  # each group may give other columns
            results = []
            for group in groups:
                self.session.execute(f"set variable {PART} = {group}")
                kept = self.keep(f"select *, {group} as {PART} from ({self._query(flow)})", by_part=True)
                results.append(kept.sql(self._attempt.fetch, PART))
            return " union all by name ".join(results)
        query, filling = self._query(flow), "create or replace table _loadstone_groups as"
        at_once = at_once if query_facts(flow.output.sql or "").understood else 1  # else it may name `main.s`

        def tagged(group: int) -> str:
            tables = ", ".join(f"{quote(name)} as not materialized ({_group_of(name, str(group))})" for name in split)
            return f"(with {tables} select *, {group} as {PART} from ({query}))"

        for start in range(0, len(groups), at_once):
            some = " union all ".join(map(tagged, groups[start : start + at_once]))
            try:
                self.session.execute(f"set variable {PART} = {groups[start]}; {filling} select * from ({some})")
            except duckdb.OutOfMemoryException:  # a statement holds what it needs for all its groups until it ends
                if at_once == 1:
                    raise
                return self._group_by_group(flow, split, groups, at_once=1)
            filling = "insert into _loadstone_groups"
        return "select * from _loadstone_groups"

    def _query(self, flow: Flow) -> str:
        if not flow.output.python:
            query, written = self.bound(flow.output.sql), flow.output.sql or ""
            if sql_settings.values_in(written):
                columns = engine.columns_of(self.session, f"from ({query})")
                sql_settings.refuse_as_column_names(written, columns, self._job.where("outputs", flow.name, "sql"))
            return query
        from loadstone.steps.frames import call_with_tables

        tables = {name.lower(): partial(self._as_arrow, name) for name in flow.reads}
        with calling(self._job.project, flow.output.python) as function:
            self.session.register(
                "_loadstone_result", call_with_tables(function, tables, for_users_code(self._context))
            )
        return "select * from _loadstone_result"

    def _as_arrow(self, name: str) -> Any:
        return self.session.sql(f"select * from {quote(name)}").to_arrow_table()

    def bound(self, sql: str | None) -> str:
        return self.arithmetic.exact(sql_settings.bind(sql or "", self._context.window.parameters))


def _opened(job: Job, closing: ExitStack) -> engine.Session:
    session = closing.enter_context(engine.session(job.pipeline.timezone))
    session.execute(f"set file_search_path = {literal(str(job.project.root))}")
    return session


def _all_of(name: str) -> str:
    return quote(f"_loadstone_all_{name}")


def _group_of(name: str, group: str) -> str:
    return f"select * exclude ({PART}) from {_all_of(name)} where {PART} = {group}"
