"""What feeds what: each pipeline between what it reads and what it writes, below those that it depends on."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace

from loadstone import sql_settings
from loadstone.frozen import frozen
from loadstone.report.findings import Finding
from loadstone.report.state import State
from loadstone.spec.lineage import Flow
from loadstone.spec.project import Job
from loadstone.spec.queries import query_facts
from loadstone.workspace.manifests import VALIDATE, extract_step

_DEFAULT_SCHEMAS = ("main", "public")


@frozen
class Node:
    kind: str
    name: str
    word: str = ""
    tone: str = "none"
    pipeline: str | None = None
    """The one that tells more of it."""
    key: str | None = None
    """The same where another pipeline's row shows it again. A line joins the two."""


Stages = list[list[Node]]
"""A pipeline's inputs, itself, its outputs, and perhaps the tables that it builds from those in the warehouse."""


class Graph:
    """A pipeline that may not be seen is never named, and its tables are like those that no pipeline loads."""

    def __init__(self, jobs: Mapping[str, Job], may_see: Callable[[str], bool]) -> None:
        self._jobs, self._may_see = jobs, may_see
        self._writers = {
            _table_key(job.pipeline.to, sql_settings.table_for_reading(flow.output.table or name)): (job.name, flow)
            for job in jobs.values()
            for name, flow in job.flows.items()
            if flow.output.loads_table
        }
        self._feeders = {name: self._feeders_of(job) for name, job in jobs.items()}

    def neighbours(self, name: str) -> list[str]:
        """The pipelines that feed this one, and then those that it feeds."""
        fed = (other for other, feeders in self._feeders.items() if name in feeders)
        return [it for it in dict.fromkeys([*self._feeders.get(name, ()), *fed]) if self._may_see(it)]

    def groups(self, states: Mapping[str, State]) -> list[list[Stages]]:
        """Of the pipelines in `states`, those that hang together. The groups keep the order of `states`."""
        feeders = {name: [it for it in self._feeders.get(name, ()) if it in states] for name in states}
        return [[self._stages(name, states) for name in group] for group in _connected(feeders)]

    def _feeders_of(self, job: Job) -> list[str]:
        writers = (
            self._writers[it][0] if it in self._writers else self._mirror_of(it, job) for it in self._tables_read(job)
        )
        return [name for name in dict.fromkeys([*job.pipeline.upstreams, *writers]) if name and name != job.name]

    def _mirror_of(self, table: tuple[str, str], reader: Job) -> str:
        """The pipeline whose copies are in a table's schema, if any. Only its runs know their names."""
        place = table[0], table[1].rpartition(".")[0]
        mirrors = ((job, job.pipeline.mirror) for job in (reader, *self._jobs.values()))
        return next((job.name for job, it in mirrors if it and (job.pipeline.to, it.into.lower()) == place), "")

    def _tables_read(self, job: Job) -> list[tuple[str, str]]:
        """All that its `warehouse_sql` names, and those that a source's query takes from a pipeline."""
        read = [key for flow in job.flows.values() for key in self._read_by(job, flow)]
        for source in job.pipeline.sources.values():
            tables = (it for key in source.sql_keys for it in sorted(query_facts(getattr(source, key) or "").tables))
            read += [key for it in tables if (key := _table_key(source.connection or "", it)) in self._writers]
        return [*dict.fromkeys(read)]

    def _read_by(self, job: Job, flow: Flow) -> list[tuple[str, str]]:
        if not flow.output.warehouse_sql:
            return []
        facts = query_facts(flow.output.warehouse_sql)
        keys = (_table_key(job.pipeline.to, table) for table in sorted(facts.tables))
        return [key for key in keys if facts.understood or key in self._writers]

    def _stages(self, name: str, states: Mapping[str, State]) -> Stages:
        itself = _pipeline(name, states)
        if not (job := self._jobs.get(name)):
            return [[], [itself], []]
        inputs = [_source(job, source, states[name]) for source in job.pipeline.sources]
        mirror = job.pipeline.mirror
        inputs += [Node("database", mirror.connection)] if mirror else []
        for key in self._tables_read(job):
            writer, flow = self._writers.get(key, ("", None))
            if not writer and (owner := self._mirror_of(key, job)) in states:
                inputs += (
                    [replace(_copies(self._jobs[owner], states), kind=f"schema of {owner}")] if owner != name else []
                )
            elif flow and writer != name and writer in states:
                inputs.append(replace(_output(flow, _pipeline(writer, states)), kind=f"table of {writer}"))
            elif writer != name:
                inputs.append(Node("table", key[1].replace(sql_settings.UNSET, "…")))
        for upstream in job.pipeline.upstreams:
            before = _pipeline(upstream, states) if self._may_see(upstream) else Node("", "another pipeline")
            inputs.append(replace(before, kind="runs after it"))
        first, built_on_them = list[Node](), list[Node]()
        first += [_copies(job, states)] if mirror else []
        for flow in (it for it in job.flows.values() if it.output.publish):
            writers = (self._writers[key][0] for key in self._read_by(job, flow) if key in self._writers)
            (built_on_them if first and (mirror or name in writers) else first).append(_output(flow, itself))
        return [[*dict.fromkeys(inputs)], [itself], first, *([built_on_them] if built_on_them else [])]


def _table_key(connection: str, table: str) -> tuple[str, str]:
    schema, _, name = table.lower().rpartition(".")
    return connection, name if schema in _DEFAULT_SCHEMAS else table.lower()


def _connected(feeders: Mapping[str, list[str]]) -> Iterator[list[str]]:
    """Each group has a pipeline below its feeders, except where they feed each other."""
    linked = defaultdict[str, list[str]](list)
    for name, own in feeders.items():
        for feeder in own:
            linked[name].append(feeder)
            linked[feeder].append(name)
    seen: set[str] = set()
    for first in (name for name in feeders if name not in seen):
        group = [first]
        seen.add(first)
        for name in group:
            group += (new := [it for it in dict.fromkeys(linked[name]) if it not in seen])
            seen.update(new)
        yield _feeders_first(group, feeders)


def _feeders_first(names: Collection[str], feeders: Mapping[str, list[str]]) -> list[str]:
    left, ordered = dict.fromkeys(sorted(names)), list[str]()
    while left:
        ordered += (ready := [name for name in left if left.keys().isdisjoint(feeders[name])] or [next(iter(left))])
        for name in ready:
            del left[name]
    return ordered


def _pipeline(name: str, states: Mapping[str, State]) -> Node:
    state = states.get(name)
    return Node("pipeline", name, state.word, state.tone, name, name) if state else Node("pipeline", name)


def _output(flow: Flow, pipeline: Node) -> Node:
    """A run publishes all of its outputs or none, so each stands as its pipeline does."""
    output = flow.output
    kind, name = "file" if output.file else "table", output.file or output.table or flow.name
    return replace(pipeline, kind=kind, name=name, key=f"{pipeline.name} {flow.name}")


def _copies(job: Job, states: Mapping[str, State]) -> Node:
    assert job.pipeline.mirror
    return replace(_pipeline(job.name, states), kind="schema", name=job.pipeline.mirror.into, key=f"{job.name} *")


def _source(job: Job, name: str, state: State) -> Node:
    if finding := next((it for it in state.findings if it.tone != "none" and _concerns(it, job, name)), None):
        return Node("source", name, finding.word, finding.tone, job.name)
    last = next((day for day in reversed(state.days) if name in day.arrived and day.arrived[name].rows), None)
    return Node("source", name, f"rows of {last.window}" if last else "", "good" if last else "none", job.name)


def _concerns(finding: Finding, job: Job, source: str) -> bool:
    run = finding.run
    if (finding.word == "waiting" and not finding.is_upstream) or (run and run.failed_step == "wait"):
        return bool(job.pipeline.sources[source].longest_wait)
    if run and (finding.word == "rejects" or (run.failed_step == VALIDATE and run.rejected)):
        return source in run.sources and run.sources[source].rejected > 0
    if run and not run.status.good:
        return run.failed_step in (extract_step(source), VALIDATE)
    return finding.source == source
