"""What each output reads, and so how much of its data one run sees."""

from dataclasses import dataclass
from pathlib import Path

from loadstone import sqltext
from loadstone.spec import functions, templates
from loadstone.spec.outputs import Mode, Output
from loadstone.spec.pipeline import Pipeline
from loadstone.spec.queries import query_facts
from loadstone.spec.reach import Feed

RUN_PARAMETER = "run"
_PRECEDENCE = list(Feed)


@dataclass(frozen=True)
class Flow:
    """An output, with what follows from the queries above it."""

    name: str
    output: Output
    reads: frozenset[str]
    """The sources and earlier outputs that its rows are built from."""
    needs: frozenset[str]
    """Those, the ones that its checks and `when` look at, and all that they need in turn."""
    sources: frozenset[str]
    """The sources that its rows come from."""
    feed: Feed
    aggregates_part: bool
    """Whether its rows sum up rows of which a run sees only a part."""
    window_names: frozenset[str]
    """Which of `date`, `start` and `end` its rows may depend on."""
    stacks_unlike: bool
    """Whether a `union` adds rows of which a run sees more to rows of which it sees less."""

    @property
    def mode(self) -> Mode:
        return self.output.mode or Mode.REPLACE

    @property
    def table(self) -> str:
        """Its table's name, which needs the environment if it holds a setting."""
        return templates.render(self.output.table or self.name)


def trace(pipeline: Pipeline, folder: Path) -> dict[str, Flow]:
    """The flow of each output, in order. `folder` holds the pipeline's Python files."""
    flows: dict[str, Flow] = {}
    for name, output in pipeline.outputs.items():
        flows[name] = _flow(name, output, pipeline, flows, folder)
    return flows


def wanted_tables(output: Output, folder: Path) -> frozenset[str] | None:
    """The lower-case names that an output's query or function asks for, or None if they cannot be known yet."""
    if output.sql:
        return query_facts(output.sql).tables
    if not output.python:
        return frozenset()
    function = functions.definition(folder, output.python)
    return frozenset(name.lower() for name in functions.parameters(function)) if function else None


def _flow(name: str, output: Output, pipeline: Pipeline, above: dict[str, Flow], folder: Path) -> Flow:
    feeds = {source: spec.feed for source, spec in pipeline.sources.items()}
    feeds |= {other: flow.feed for other, flow in above.items() if not flow.output.warehouse_sql}

    def known(tables: frozenset[str] | None) -> frozenset[str]:
        return frozenset(each for each in feeds if tables is None or each.lower() in tables)

    def feed_of(tables: frozenset[str]) -> Feed:
        return max((feeds[each] for each in tables), key=_PRECEDENCE.index, default=Feed.SNAPSHOT)

    reads = known(wanted_tables(output, folder))
    local_checks = [] if output.warehouse_sql else [check.sql for check in output.checks.values()]
    looks_at = reads.union(*(known(query_facts(sql).tables) for sql in [output.when, *local_checks] if sql))
    upstream = [above[each] for each in reads if each in above]
    aggregated = known(query_facts(output.sql).aggregated) if output.sql else frozenset()
    unions = query_facts(output.sql).unions if output.sql else ()
    return Flow(
        name=name,
        output=output,
        reads=reads,
        needs=looks_at.union(*(above[each].needs for each in looks_at if each in above)),
        sources=reads.difference(above).union(*(flow.sources for flow in upstream)),
        feed=feed_of(reads),
        aggregates_part=any(feeds[each] is not Feed.SNAPSHOT for each in aggregated)
        or any(flow.aggregates_part for flow in upstream),
        window_names=_window_names(output, folder).union(*(flow.window_names for flow in upstream)),
        stacks_unlike=any(len({feed_of(known(side)) for side in sides if known(side)}) > 1 for sides in unions)
        or any(flow.stacks_unlike for flow in upstream),
    )


def _window_names(output: Output, folder: Path) -> frozenset[str]:
    if output.python:
        return frozenset(templates.WINDOW_NAMES if functions.reads_window(folder, output.python) else ())
    return frozenset(sqltext.parameters(output.sql or ""))
