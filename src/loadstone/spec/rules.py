"""What `lint` refuses in a pipeline whose keys are each valid: everything that would go wrong in silence."""

from collections.abc import Iterator, Set
from dataclasses import dataclass
from datetime import date, timedelta
from fnmatch import fnmatchcase
from itertools import islice, pairwise
from pathlib import Path, PurePosixPath

from loadstone import sqltext
from loadstone.errors import Problem, suggest
from loadstone.spec import functions, templates
from loadstone.spec.document import Document, KeyPath
from loadstone.spec.lineage import RUN_PARAMETER, Flow
from loadstone.spec.outputs import Mode
from loadstone.spec.pipeline import Pipeline
from loadstone.spec.queries import query_facts
from loadstone.spec.reach import Feed
from loadstone.sources.files.spec import FileSource
from loadstone.sources.query.spec import QuerySource
from loadstone.spec.values import listed
from loadstone.windows import Calendar, Window

Finding = tuple[KeyPath, str, str]
_SAMPLE_DAY = date(2025, 1, 6)
_CYCLES = (timedelta(hours=1), timedelta(hours=12), timedelta(days=1), timedelta(days=7), timedelta(days=31))
"""After these, a name comes round again if it lacks the hour, the half of the day, the day or the month."""
_SEES = {
    Feed.SNAPSHOT: "all of its source on every run",
    Feed.WINDOWED: "one window of its source",
    Feed.NEW_FILES: "only the new files of its source",
    Feed.CURSOR: "only the changed rows of its source",
}
_MODES = {
    Feed.SNAPSHOT: (Mode.REPLACE, Mode.MERGE),
    Feed.WINDOWED: (Mode.APPEND, Mode.WINDOW, Mode.MERGE, Mode.REPLACE),
    Feed.NEW_FILES: (Mode.APPEND, Mode.MERGE),
    Feed.CURSOR: (Mode.MERGE,),
}


@dataclass(frozen=True)
class Rules:
    pipeline: Pipeline
    flows: dict[str, Flow]
    calendar: Calendar
    folder: Path

    def problems(self, document: Document) -> list[Problem]:
        findings = [*self._names(), *self._sources(), *self._shared_targets(), *self._attachments()]
        for flow in self.flows.values():
            findings += [*self._queries(flow), *self._function(flow), *self._parts(flow), *self._mode(flow)]
            findings += [*self._file(flow), *self._own_input(flow)]
        return [document.problem(*finding) for finding in findings]

    def _names(self) -> Iterator[Finding]:
        taken: set[str] = set()
        for kind, names in (("sources", self.pipeline.sources), ("outputs", self.pipeline.outputs)):
            for name in names:
                if name.lower() in taken:
                    hint = f"Rename one. An output can still load a table of that name, with `table: {name}`."
                    yield (kind, name), f"`{name}` names two sources or outputs.", hint
                taken.add(name.lower())

    def _sources(self) -> Iterator[Finding]:
        for name, source in self.pipeline.sources.items():
            if isinstance(source, QuerySource):
                yield from _statement(("sources", name, "query"), source.query)
            if source.where:
                yield from _statement(("sources", name, "where"), source.where)
            if source.feed is Feed.WINDOWED and source.address and self._repeats(source.address):
                what, names = ("query", "$start and $end") if isinstance(source, QuerySource) else ("path", "{start}")
                message = f"`{name}` would read the same data for several windows: its {what} is coarser than a window."
                hint = f"Name the window in full, as with {names}, or change the schedule to match."
                if isinstance(source, FileSource):
                    hint += " For files that arrive at any time, use `only_new: true`."
                yield ("sources", name), message, hint

    def _queries(self, flow: Flow) -> Iterator[Finding]:
        output, place = flow.output, ("outputs", flow.name)
        above = list(self.flows)[: list(self.flows).index(flow.name)]
        readable = [*self.pipeline.sources, *(each for each in above if not self.flows[each].output.warehouse_sql)]
        queries: list[tuple[KeyPath, str | None, list[str] | None]] = [
            ((*place, "sql"), output.sql, readable),
            ((*place, "when"), output.when, readable),
            ((*place, "warehouse_sql"), output.warehouse_sql, None),
        ]
        for name, check in output.checks.items():
            tables = None if output.warehouse_sql else [*readable, flow.name]
            queries.append(((*place, "checks", name), check.sql, tables))
        for path, sql, tables in queries:
            if sql:
                yield from _statement(path, sql)
            if sql and tables is not None and query_facts(sql).understood:
                yield from self._unknown_tables(path, query_facts(sql).tables, tables)
        if output.warehouse_sql and (facts := query_facts(output.warehouse_sql)).understood:
            loaded = {target_of(self.flows[name]) for name in above}
            later = {target_of(it) for it in self.flows.values() if it.output.loads_table} - loaded
            for table in sorted(facts.tables & later):
                message = f"`{flow.name}` would read {table} as it was before this run."
                yield (*place, "warehouse_sql"), message, "It can read only tables that outputs above it load."

    def _function(self, flow: Flow) -> Iterator[Finding]:
        if flow.output.python and (function := functions.definition(self.folder, flow.output.python)):
            wanted = {name.lower() for name, required in functions.parameters(function).items() if required}
            readable = [*self.pipeline.sources, *flow.reads]
            yield from self._unknown_tables(("outputs", flow.name, "python"), wanted - {RUN_PARAMETER}, readable)

    def _unknown_tables(self, path: KeyPath, wanted: Set[str], readable: list[str]) -> Iterator[Finding]:
        outputs = {name.lower(): flow for name, flow in self.flows.items()}
        for table in sorted(wanted - {name.lower() for name in readable}):
            if table not in outputs:
                yield path, f"`{table}` is no source or earlier output.", suggest(table, readable)
            elif outputs[table].output.warehouse_sql:
                yield path, f"`{table}` exists only in the warehouse.", "Read it with `warehouse_sql`."
            else:
                yield path, f"`{table}` is not built yet at this point.", "An output reads only those above it."

    def _parts(self, flow: Flow) -> Iterator[Finding]:
        place = ("outputs", flow.name)
        incremental = sorted(name for name in flow.sources if self.pipeline.sources[name].feed.incremental)
        if len(incremental) > 1:
            message = f"`{flow.name}` joins {' and '.join(incremental)}, so new rows would miss their older partners."
            yield place, message, "Load each into its own table, and join the tables with `warehouse_sql`."
        elif (
            flow.stacks_unlike
            and flow.output.publish
            and (flow.feed.incremental or (flow.mode is Mode.APPEND and not flow.window_names))
        ):
            message = (
                f"`{flow.name}` sees {_SEES[flow.feed]}, so the other side of its `union` would be repeated or missed."
            )
            yield place, message, "Load each side into its own table, and put the tables together with `warehouse_sql`."

    def _mode(self, flow: Flow) -> Iterator[Finding]:
        output, place = flow.output, ("outputs", flow.name)
        if not output.loads_table or output.warehouse_sql:
            return
        fitting = _MODES[Feed.WINDOWED if flow.feed is Feed.SNAPSHOT and flow.window_names else flow.feed]
        hint = f"Use {listed(f'mode: {mode}' for mode in fitting)}."
        if output.mode is None and flow.feed is not Feed.SNAPSHOT:
            yield place, f"`{flow.name}` sees {_SEES[flow.feed]}, so it needs a `mode`.", hint
        elif flow.mode not in fitting:
            if flow.feed is Feed.SNAPSHOT:
                hint += " Or put {date} in the source's path, or give it `only_new: true`."
            yield (*place, "mode"), f"`mode: {flow.mode}` does not fit: `{flow.name}` sees {_SEES[flow.feed]}.", hint
        elif flow.mode is Mode.MERGE and flow.aggregates_part:
            message = f"`{flow.name}` would overwrite whole totals with those of one run's rows."
            hint = "Merge the rows themselves, and total them with `warehouse_sql`."
            if flow.feed is Feed.WINDOWED:
                hint += " For totals that each belong to one window, use `mode: window`."
            yield (*place, "mode"), message, hint
        elif (
            flow.mode is Mode.APPEND
            and flow.feed is Feed.SNAPSHOT
            and flow.window_names == {"date"}
            and not self.calendar.whole_days
        ):
            message = f"`{flow.name}` would append the same rows for each window of a day, as they all share $date."
            yield (*place, "mode"), message, "Pick the window's rows with $start and $end."

    def _file(self, flow: Flow) -> Iterator[Finding]:
        file, place = flow.output.file, ("outputs", flow.name, "file")
        if not file or flow.feed is Feed.SNAPSHOT:
            return
        if flow.feed is Feed.CURSOR:
            message = f"`{flow.name}` would repeat rows from file to file, since a cursor reads some rows again."
            yield place, message, "Merge into a table, or select the window's rows with $start and $end."
        elif any(getattr(self.pipeline.sources[name], "on_change", None) == "correction" for name in flow.sources):
            message = f"A corrected file could not take back the rows that `{flow.name}` has written."
            yield place, message, "Load a table, or use `on_change: new_delivery`."
        elif self._repeats(file, each_day=False):
            message = f"`{flow.name}` sees {_SEES[flow.feed]}, so each run would overwrite the last one's {file}."
            yield place, message, f"Put {'{date}' if self.calendar.whole_days else '{start}'} in the file's name."
        elif self._comes_round(file):
            message = f"`{flow.name}` would overwrite an earlier window's rows when the name {file} comes round again."
            yield place, message, f"Put {'{date}' if self.calendar.whole_days else '{start}'} in the file's name."

    def _own_input(self, flow: Flow) -> Iterator[Finding]:
        if not flow.output.file:
            return
        window = self.calendar.holding(_SAMPLE_DAY)
        written = PurePosixPath(templates.render(templates.without_settings(flow.output.file), window))
        for name, source in self.pipeline.sources.items():
            if isinstance(source, FileSource) and source.connection == flow.output.connection:
                read = PurePosixPath(templates.render(templates.without_settings(source.file), window))
                same_depth = "**" in read.parts or len(read.parts) == len(written.parts)
                if same_depth and fnmatchcase(str(written), str(read).replace("**/", "*")):
                    message = f"`{flow.name}` writes a file that `{name}` reads, so each run would feed on the last."
                    yield ("outputs", flow.name, "file"), message, "Write it to another folder."

    def _shared_targets(self) -> Iterator[Finding]:
        first_on: dict[str, Flow] = {}
        for flow in (each for each in self.flows.values() if each.output.publish):
            first = first_on.setdefault(target_of(flow), flow)
            message = (
                f"`{first.name}` and `{flow.name}` both write {flow.output.file or flow.output.table or flow.name}"
            )
            if first is flow:
                continue
            if not (first.output.when and flow.output.when):
                hint = "Join them with `union all`, or give each a `when` that excludes the other's."
                yield ("outputs", flow.name), f"{message}.", hint
            elif first.feed is not flow.feed or not _can_share(first, flow):
                hint = "Read the same kind of source, with the same mode and key, or with `replace` and `merge`."
                yield ("outputs", flow.name), f"{message}, in ways that would undo each other.", hint

    def _attachments(self) -> Iterator[Finding]:
        for event, recipients in self.pipeline.notify:
            for index, recipient in enumerate(recipients):
                for name in (each for each in recipient.attach if each not in self.flows):
                    yield ("notify", event, index, "attach"), f"`{name}` is no output.", suggest(name, self.flows)

    def _repeats(self, template: str, *, each_day: bool = True) -> bool:
        """Whether two windows in a row give a template the same text."""
        template = templates.without_settings(template)

        def texts(window: Window) -> set[str]:
            return set(
                templates.render_each_day(template, window) if each_day else [templates.render(template, window)]
            )

        sample = islice(self.calendar.between(_SAMPLE_DAY, date(2030, 1, 1)), 40)
        return any(earlier & later for earlier, later in pairwise(map(texts, sample)))

    def _comes_round(self, template: str) -> bool:
        """Whether a later window of the same year gives a template the same text again."""
        template, first = templates.without_settings(template), self.calendar.holding(_SAMPLE_DAY)
        later = {self.calendar.holding(first.start + cycle) for cycle in _CYCLES} - {first}
        return templates.render(template, first) in {templates.render(template, window) for window in later}


def target_of(flow: Flow) -> str:
    """What an output writes, in a form that is equal for equal targets."""
    file = flow.output.file
    return f"file {file.removeprefix('./')}" if file else (flow.output.table or flow.name).lower()


def _can_share(one: Flow, other: Flow) -> bool:
    if bool(one.output.warehouse_sql) != bool(other.output.warehouse_sql):
        return False
    if one.mode is not other.mode:
        return {one.mode, other.mode} == {Mode.REPLACE, Mode.MERGE}
    return (one.output.key, one.output.window_column) == (other.output.key, other.output.window_column)


def _statement(path: KeyPath, sql: str) -> Iterator[Finding]:
    for name in sorted(sqltext.parameters(sql).difference(templates.WINDOW_NAMES)):
        yield path, f"${name} is no parameter.", suggest(f"${name}", (f"${it}" for it in templates.WINDOW_NAMES))
    for name in templates.WINDOW_NAMES:
        if f"'{{{name}}}'" in sql or f"'${name}'" in sql:
            yield path, "Nothing is filled in between quotes in SQL.", f"Write ${name}, with no quotes."
    if sqltext.has_several_statements(sql):
        yield path, "This holds several statements.", "Write one query. For steps, use outputs with `publish: false`."
