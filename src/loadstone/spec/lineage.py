"""What each output reads, and so how much of its data one run sees."""

from dataclasses import field
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from loadstone import sql_settings, sqltext
from loadstone.frozen import frozen
from loadstone.spec import functions, templates
from loadstone.spec.outputs import Kind, Output
from loadstone.spec.pipeline import Pipeline
from loadstone.spec.queries import query_facts
from loadstone.spec.reach import Feed, Reach
from loadstone.spec.source import BaseSource
from loadstone.spec.window_query import WindowQuery
from loadstone.spec.window_texts import longest_window
from loadstone.windows import Calendar

if TYPE_CHECKING:
    from loadstone.modes.base import LoadMode

RUN_PARAMETER = "run"


@frozen
class Flow:
    """An output, with what follows from the queries above it."""

    name: str
    output: Output
    reads: frozenset[str]
    """The sources and earlier outputs that its rows are built from."""
    looks_at: frozenset[str]
    """Those, and the ones that its checks and `when` name. All that it `needs`, if its SQL hides what it reads."""
    needs: frozenset[str]
    """Those, and all that they need in turn."""
    sources: frozenset[str]
    """The sources that its rows come from, with those that they are within."""
    own_sources: frozenset[str]
    """Only those whose rows it reads."""
    untrimmed: frozenset[str]
    """Those of them whose text may have space around it."""
    reach: Reach
    reads_dated_files: bool
    """Whether each window has files of its own, so that loading one again is a correction of them."""
    paths: tuple[str, ...]
    """The templates of its sources' files."""
    is_repeatable: bool
    """Whether the same sources are sure to give the same rows: it is SQL that reads no clock."""
    aggregates_part: bool
    """Whether its rows sum up rows of which a run sees only a part."""
    window_names: frozenset[str]
    """Which of `date`, `start` and `end` its own SQL or function names, and those of the outputs that it reads."""
    window_labels: frozenset[str] | None
    """If its rows are one window's, picked from a snapshot: the columns that tell which window that is."""
    aggregates_window: bool
    """Whether its rows sum up rows that were so picked."""
    filters_increment: bool
    """Whether the window decides which rows of an increment it keeps, so that no one run can bring them all."""
    stacks_unlike: bool
    """Whether a `union` adds rows of which a run sees more to rows of which it sees less."""
    parent: "Flow | None" = None
    """The earlier output that `parent` names."""
    query: WindowQuery = field(default_factory=WindowQuery, compare=False, repr=False)

    @property
    def mode(self) -> "LoadMode":
        return mode_named(self.output.mode_name)

    @property
    def keeps_each_window(self) -> bool:
        """Whether a window that is never run leaves a hole. A snapshot's or an increment's next run makes up for it."""
        return self.output.publish and self.mode.keeps_each_window(self)

    @property
    def target(self) -> str:
        """What it writes, in a form that is equal for equal targets."""
        file = self.output.file
        return f"file {file.removeprefix('./')}" if file else (self.output.table or self.name).lower()

    @property
    def table(self) -> str:
        """Its table's name, which needs the environment if it holds a setting."""
        return templates.render(self.output.table or self.name)


@cache
def mode_named(name: str) -> "LoadMode":
    """Modes build on this module, so they are found by name, as plug-ins are."""
    mode: LoadMode = import_module(f"loadstone.modes.{name}").MODE
    return mode


def trace(pipeline: Pipeline, folder: Path, calendar: Calendar) -> dict[str, Flow]:
    """The flow of each output, in order. `folder` holds the pipeline's Python files."""
    flows: dict[str, Flow] = {}
    readable = Readable(pipeline)
    for name, output in pipeline.outputs.items():
        flows[name] = _flow(name, output, pipeline, flows, readable, folder, calendar)
        readable.add(flows[name])
    return flows


class Readable:
    """The sources, and the outputs so far that a query can read."""

    def __init__(self, pipeline: Pipeline) -> None:
        self.reaches = {name: spec.reach for name, spec in pipeline.sources.items()}
        self._spelt = {name.lower(): name for name in self.reaches}

    def add(self, flow: Flow) -> None:
        if flow.output.kind is not Kind.WAREHOUSE_SQL:
            self.reaches[flow.name], self._spelt[flow.name.lower()] = flow.reach, flow.name

    def __contains__(self, table: str) -> bool:
        return table in self._spelt

    def named(self, tables: frozenset[str] | None) -> frozenset[str]:
        """Those that a query's lower-case names may stand for. None stands for all."""
        if tables is None:
            return frozenset(self.reaches)
        unset = (it for it in tables if sql_settings.UNSET in it)
        possible = (each for it in unset for each in self._spelt if sql_settings.may_name(it, each))
        return frozenset(self._spelt[it] for it in (*tables, *possible) if it in self)


def wanted_tables(output: Output, folder: Path) -> frozenset[str] | None:
    """The lower-case names that an output's query or function asks for, or None if they cannot be known yet."""
    if output.sql:
        return query_facts(output.sql).tables
    if not output.python:
        return frozenset()
    function = functions.definition(folder, output.python)
    return frozenset(name.lower() for name in functions.parameters(function)) if function else None


def _flow(
    name: str,
    output: Output,
    pipeline: Pipeline,
    above: dict[str, Flow],
    readable: Readable,
    folder: Path,
    calendar: Calendar,
) -> Flow:
    reaches, known = readable.reaches, readable.named

    def sources_of(tables: frozenset[str]) -> frozenset[str]:
        return frozenset(
            it for each in tables for it in (above[each].sources if each in above else pipeline.lineage(each))
        )

    def sight_of(tables: frozenset[str]) -> Feed:
        found = (reaches[each] for each in sources_of(tables))
        return Feed.least(Feed.WINDOWED if each.delivers_windows else each.feed for each in found)

    reads = known(wanted_tables(output, folder))
    local_checks = [] if output.warehouse_sql else [check.sql for check in output.checks.values()]
    looks_at = reads.union(*(known(query_facts(sql).tables) for sql in [output.when, *local_checks] if sql))
    needs = looks_at.union(*(above[each].needs for each in looks_at if each in above))
    if any(query_facts(sql).may_read_others for sql in [output.sql, output.when, *local_checks] if sql):
        looks_at = needs
    upstream = [above[each] for each in reads if each in above]
    aggregated = known(query_facts(output.sql).aggregated) if output.sql else frozenset()
    unions = query_facts(output.sql).unions if output.sql else ()
    sources, feed = sources_of(reads), Feed.least(reaches[each].feed for each in reads)
    window_names = _window_names(output, folder).union(*(flow.window_names for flow in upstream))
    # An increment is whatever has come since the last run, whichever window its SQL names.
    by_window = any(reaches[each].by_window for each in sources) or (feed is Feed.SNAPSHOT and bool(window_names))
    is_picked = feed is Feed.SNAPSHOT and by_window
    inputs = {it.lower(): [above[it].query] if it in above else own_queries(pipeline.sources[it]) for it in reads}
    aliases = {table: it.aliases for table, queries in inputs.items() for it in queries if it.aliases}
    query = WindowQuery(output.sql or "", aliases)
    labels, aggregates_window = _picks(query, reads, pipeline, above, calendar) if is_picked else (None, False)
    return Flow(
        name=name,
        output=output,
        reads=reads,
        looks_at=looks_at,
        needs=needs,
        sources=sources,
        own_sources=reads.difference(above).union(*(flow.own_sources for flow in upstream)),
        untrimmed=frozenset(it for it in sources if pipeline.sources[it].may_keep_spaces),
        reach=Reach(feed, by_window),
        reads_dated_files=any(pipeline.sources[it].path and reaches[it].feed is Feed.WINDOWED for it in sources),
        paths=tuple(filter(None, (pipeline.sources[it].path for it in sorted(sources)))),
        is_repeatable=bool(output.sql and query_facts(output.sql).is_repeatable)
        and all(flow.is_repeatable for flow in upstream),
        aggregates_part=any(reaches[each].feed is not Feed.SNAPSHOT for each in aggregated)
        or any(flow.aggregates_part for flow in upstream),
        window_names=window_names,
        window_labels=labels,
        filters_increment=(feed.incremental and _filters_increment(output, sources, query, pipeline, folder))
        or any(flow.filters_increment for flow in upstream),
        aggregates_window=aggregates_window or any(flow.aggregates_window for flow in upstream),
        stacks_unlike=any(len({sight_of(known(side)) for side in sides if known(side)}) > 1 for sides in unions)
        or any(flow.stacks_unlike for flow in upstream),
        parent=above.get(output.parent or ""),
        query=query,
    )


def _picks(
    query: WindowQuery, reads: frozenset[str], pipeline: Pipeline, above: dict[str, Flow], calendar: Calendar
) -> tuple[frozenset[str] | None, bool]:
    from loadstone.spec.window_picks import picks_of

    window = longest_window(calendar)

    def labels_of(table: str) -> frozenset[str] | None:
        """Any `where` that filters by the window makes its source partial, though it may label no column."""
        if table in above:
            return above[table].window_labels
        if (where := where_query(pipeline.sources[table])).filters:
            return picks_of(where.sql, {}, window, {}).labels or frozenset()
        parent = pipeline.sources[table].parent_name
        return frozenset() if parent and labels_of(parent) is not None else None

    picked = {table.lower(): labels for table in reads if (labels := labels_of(table)) is not None}
    if not (query.sql and query_facts(query.sql).understood):  # nothing shows what becomes of the columns
        return (frozenset[str]().union(*picked.values()) if picked else None), False
    found = picks_of(query.sql, picked, window, query.tables)
    return found.labels, found.is_aggregated


def _filters_increment(
    output: Output, names: frozenset[str], query: WindowQuery, pipeline: Pipeline, folder: Path
) -> bool:
    sources = [pipeline.sources[name] for name in names]
    if any(each.reach.delivers_files and each.reach.by_window for each in sources):
        return False  # each window has files of its own, and is read by itself
    written = [query, *map(where_query, sources), *(it for source in sources for it in own_queries(source))]
    if any(it.names_window for it in written):
        return any(it.filters for it in written)
    return bool(output.python and functions.reads_window(folder, output.python))


def own_queries(source: BaseSource) -> list[WindowQuery]:
    return [WindowQuery(getattr(source, key) or "") for key in source.sql_keys]


def where_query(source: BaseSource) -> WindowQuery:
    return WindowQuery(f"select * from t where {source.where or 'true'}")


def _window_names(output: Output, folder: Path) -> frozenset[str]:
    if output.python:
        return frozenset(templates.WINDOW_NAMES if functions.reads_window(folder, output.python) else ())
    return frozenset(sqltext.parameters(output.sql or ""))
