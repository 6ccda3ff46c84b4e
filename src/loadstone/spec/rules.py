"""What `lint` refuses in a pipeline whose keys are each valid: everything that would go wrong in silence."""

from collections.abc import Iterator, Set
from typing import TYPE_CHECKING

from loadstone import sql_settings, sqltext
from loadstone.errors import Problem, suggest
from loadstone.frozen import frozen
from loadstone.spec import functions, templates
from loadstone.spec.document import Finding, KeyPath
from loadstone.spec.families import steps_of
from loadstone.spec.lineage import RUN_PARAMETER, Flow, Readable
from loadstone.spec.outputs import Mode
from loadstone.spec.pipeline import Pipeline
from loadstone.spec.queries import query_facts
from loadstone.spec.reach import Feed
from loadstone.spec.window_texts import repeats

if TYPE_CHECKING:
    from loadstone.spec.project import Job


@frozen
class Rules:
    job: "Job"

    @property
    def pipeline(self) -> Pipeline:
        return self.job.pipeline

    @property
    def flows(self) -> dict[str, Flow]:
        return self.job.flows

    def problems(self) -> list[Problem]:
        findings = [*self._names(), *self._sources(), *self._shared_targets(), *self._attachments()]
        findings += self._mirror()
        readable = Readable(self.pipeline)
        for flow in self.flows.values():
            findings += [*self._queries(flow, readable), *self._function(flow), *self._parts(flow)]
            readable.add(flow)
            findings += flow.mode.refuses(flow, self.job) if flow.output.publish else []
        return [self.job.document.problem(*finding) for finding in findings]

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
            for key in (*source.sql_keys, "where"):
                yield from _statement(("sources", name, key), getattr(source, key) or "")
            for column, rule in source.columns.items():
                yield from _quoted_settings(("sources", name, "columns", column, "parse"), rule.parse or "")
                names = (steps_of(column), steps_of(rule.from_ or column))
                is_cursor = source.cursor_column and steps_of(source.cursor_column) in names
                if (rule.personal or rule.hash) and (is_cursor or column in source.added_columns):
                    message = (
                        f"`{column}` cannot be kept private: the ledger holds each cursor's value and file's path."
                    )
                    yield ("sources", name, "columns", column), message, "Remove `personal` and `hash` from it."
            is_dated = templates.window_names(source.address) if source.parent_name else source.address
            if source.feed is Feed.WINDOWED and is_dated and repeats(source.address, self.job.calendar):
                what, advice = source.window_advice
                message = f"`{name}` would read the same data for several windows: its {what} is coarser than a window."
                yield ("sources", name), message, f"{advice}, or change the schedule to match."

    def _queries(self, flow: Flow, readable: Readable) -> Iterator[Finding]:
        output, place = flow.output, ("outputs", flow.name)
        # With each, what it can read besides. None if the warehouse runs it, or it is no query.
        queries: list[tuple[KeyPath, str | None, list[str] | None]] = [
            ((*place, "sql"), output.sql, []),
            ((*place, "when"), output.when, []),
            ((*place, "warehouse_sql"), output.warehouse_sql, None),
            ((*place, "delete_when"), output.delete_when, None),
        ]
        for name, check in output.checks.items():
            queries.append(((*place, "checks", name), check.sql, None if output.warehouse_sql else [flow.name]))
        for path, sql, own in queries:
            if sql:
                yield from _statement(path, sql)
            if sql and own is not None and query_facts(sql).understood:
                wanted = query_facts(sql).tables.difference(map(str.lower, own))
                if unknown := {table for table in wanted if table not in readable}:
                    yield from self._unknown_tables(path, unknown, [*readable.reaches, *own])

    def _function(self, flow: Flow) -> Iterator[Finding]:
        if flow.output.python and (
            function := functions.definition(self.job.project.pipelines_folder, flow.output.python)
        ):
            wanted = {name.lower() for name, required in functions.parameters(function).items() if required}
            readable = [*self.pipeline.sources, *flow.reads]
            yield from self._unknown_tables(("outputs", flow.name, "python"), wanted - {RUN_PARAMETER}, readable)

    def _unknown_tables(self, path: KeyPath, wanted: Set[str], readable: list[str]) -> Iterator[Finding]:
        for table in sorted(wanted - {name.lower() for name in readable}):
            if sql_settings.UNSET in table:
                continue
            outputs = {name.lower(): flow for name, flow in self.flows.items()}
            if table not in outputs:
                yield path, f"`{table}` is no source or earlier output.", suggest(table, readable)
            elif outputs[table].output.warehouse_sql:
                yield path, f"`{table}` exists only in the warehouse.", "Read it with `warehouse_sql`."
            else:
                yield path, f"`{table}` is not built yet at this point.", "An output reads only those above it."

    def _parts(self, flow: Flow) -> Iterator[Finding]:
        place = ("outputs", flow.name)
        incremental = sorted(
            name for name, it in self.pipeline.outermost_sources.items() if name in flow.sources and it.feed.incremental
        )
        if len(incremental) > 1:
            message = f"`{flow.name}` joins {' and '.join(incremental)}, so new rows would miss their older partners."
            yield place, message, "Load each into its own table, and join the tables with `warehouse_sql`."
        elif (
            flow.stacks_unlike
            and flow.output.publish
            and (flow.reach.feed.incremental or (flow.mode.repeats_what_it_gets and not flow.window_names))
        ):
            message = f"`{flow.name}` sees {flow.reach}, so the other side of its `union` would be repeated or missed."
            yield place, message, "Load each side into its own table, and put the tables together with `warehouse_sql`."

    def _shared_targets(self) -> Iterator[Finding]:
        first_on: dict[str, Flow] = {}
        for flow in (each for each in self.flows.values() if each.output.publish):
            first = first_on.setdefault(flow.target, flow)
            message = (
                f"`{first.name}` and `{flow.name}` both write {flow.output.file or flow.output.table or flow.name}"
            )
            if first is flow:
                continue
            if not (first.output.when and flow.output.when):
                hint = "Join them with `union all`, or give each a `when` that excludes the other's."
                yield ("outputs", flow.name), f"{message}.", hint
            elif first.reach.feed is not flow.reach.feed or not _can_share(first, flow):
                hint = "Read the same kind of source, with the same mode and key, or with `replace` and `merge`. "
                hint += "An output that deletes, keeps history or has a parent needs a table of its own."
                yield ("outputs", flow.name), f"{message}, in ways that would undo each other.", hint

    def _mirror(self) -> Iterator[Finding]:
        if not (mirror := self.pipeline.mirror):
            return
        if self.pipeline.sources:
            yield ("sources",), "A mirror has no other sources.", "Load them with a pipeline of their own."
        for name in (name for name, it in self.pipeline.outputs.items() if not it.warehouse_sql):
            hint = "Use `warehouse_sql`, or a pipeline that runs `after` this one."
            yield ("outputs", name), f"`{name}` cannot read the mirror's tables, which only the warehouse has.", hint
        for name, rule in mirror.rules.items():
            yield from _statement(("mirror", "rules", name, "where"), rule.where or "")

    def _attachments(self) -> Iterator[Finding]:
        for event, recipients in self.pipeline.notify:
            for index, recipient in enumerate(recipients):
                for name in (each for each in recipient.attach if each not in self.flows):
                    yield ("notify", event, index, "attach"), f"`{name}` is no output.", suggest(name, self.flows)


def _can_share(one: Flow, other: Flow) -> bool:
    if any(
        it.mode.keeps_versions or it.parent or it.output.delete_missing or it.output.delete_when for it in (one, other)
    ):
        return False
    if one.mode is not other.mode:
        return {one.output.mode_name, other.output.mode_name} == {Mode.REPLACE, Mode.MERGE}
    return (one.output.key, one.output.window_column) == (other.output.key, other.output.window_column)


def _quoted_settings(path: KeyPath, sql: str) -> Iterator[Finding]:
    for name in dict.fromkeys(sql_settings.inside_quotes(sql)):
        hint = f"Write it with no quotes, as in 'text' || ${{{name}}} or ${{{name}}}.orders."
        yield path, f"${{{name}}} is inside quotes, where it would stay as it is written.", hint


def _statement(path: KeyPath, sql: str) -> Iterator[Finding]:
    for name in sorted(sqltext.parameters(sql).difference(templates.WINDOW_NAMES)):
        yield path, f"${name} is no parameter.", suggest(f"${name}", (f"${it}" for it in templates.WINDOW_NAMES))
    for name in templates.WINDOW_NAMES:
        if f"'{{{name}}}'" in sql or f"'${name}'" in sql:
            yield path, "Nothing is filled in between quotes in SQL.", f"Write ${name}, with no quotes."
    yield from _quoted_settings(path, sql)
    if sqltext.has_several_statements(sql):
        yield path, "This holds several statements.", "Write one query. For steps, use outputs with `publish: false`."
