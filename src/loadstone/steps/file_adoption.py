"""Keeps an `only_new` file output from repeating or overwriting the rows of files that its ledger does not know."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from datetime import datetime

from loadstone import commands
from loadstone.destinations.files.comparison import compare
from loadstone.errors import Blocked, Problem, counted
from loadstone.frozen import frozen
from loadstone.ledger import Delivery
from loadstone.ledger.intake import Arrival, Intake
from loadstone.rows.arithmetic import divides
from loadstone.rows.staged import PART, Rows
from loadstone.spec.lineage import Flow
from loadstone.steps.builder import Builder, Scope
from loadstone.storage import Location
from loadstone.workspace.manifests import Extracted, Transformed
from loadstone.workspace.run import Attempt


def without_delivered(attempt: Attempt[Transformed], sources: Mapping[str, Extracted]) -> dict[str, Extracted]:
    """The sources, with only those files left for each file output whose rows are not yet in its place."""
    flows, settled = attempt.run.job.flows, {}
    for source, extracted in sources.items():
        intakes = {
            name: _Inspection(attempt, sources, source, flows[name]).settle(it) if flows[name].output.file else it
            for name, it in extracted.intakes.items()
        }
        settled[source] = extracted.model_copy(update={"intakes": intakes})
    return settled


@frozen
class _Inspection:
    attempt: Attempt[Transformed]
    sources: Mapping[str, Extracted]
    source: str
    flow: Flow

    def settle(self, intake: Intake) -> Intake:
        (_, request), name = self.attempt.begun(), self.flow.name
        files = self.attempt.run.workspace.file_destination
        if request.stale:  # the ledger does not say which file holds an adopted delivery, so none can be rebuilt
            adopted = {it.id for it in self._deliveries() if it.is_untagged}
            intake = intake.model_copy(update={"arrivals": [it for it in intake.arrivals if it.id not in adopted]})
        is_known, adopted_at = files.standing(name)
        # Where each window has source files of its own, the adoption has seen only one window's.
        may_be_there = self.flow.reach.by_window and adopted_at is not None and request.window.start < adopted_at
        if (request.adopt or not is_known or (may_be_there and intake.arrivals)) and (unknown := files.unknown(name)):
            if not (is_known or request.adopt):
                raise self._blocked(
                    f"`{name}` could repeat the rows of {counted(len(unknown), 'file')} that its ledger does not know, "
                    f"such as {unknown[0]}.",
                    "To write only the rows that are not there yet, use "
                    f"`{commands.adopt(self.attempt.run.job.name)}`. Otherwise give the output another `file`.",
                )
            intake = self._adopted(intake, unknown)
        elif intake.arrivals and not self.flow.reach.by_window and (later := self._written_since(adopted_at)):
            raise self._blocked(
                f"`{name}` could repeat the rows of {later}, which was written after all that its ledger knows.",
                f"If the store was restored, use `{commands.adopt(self.attempt.run.job.name)}`, "
                "which writes only the rows that are not there yet.",
            )
        if intake.arrivals and (taken := files.in_the_way(name, request.window)):
            raise self._blocked(
                f"{taken} holds rows that the ledger does not list, which writing it again would lose.",
                "The new rows go into the next window's file. If the store was restored, run that with --adopt.",
            )
        return intake

    def _deliveries(self) -> Iterable[Delivery]:
        name = self.flow.name
        return self.attempt.run.workspace.file_destination.survey([name])[name].entry.deliveries.values()

    def _written_since(self, adopted_at: datetime | None) -> Location | None:
        """A file of another window than the run's, and a later one than the ledger has. It may be from a backup."""
        (begun, request), run, name = self.attempt.begun(), self.attempt.run, self.flow.name
        ends = [it.window.end for it in self._deliveries()]
        since = max(filter(None, [*ends, adopted_at]), default=None)
        if since is None or (since >= request.window.start and begun.is_latest):
            return None
        files = run.workspace.file_destination
        if not (unknown := {it.path: it for it in files.unknown(name)}):
            return None
        windows = (it for it in run.job.calendar.between(since, begun.at) if it != request.window)
        return next(filter(None, (unknown.get(files.places[name].location(it).path) for it in windows)), None)

    def _adopted(self, intake: Intake, unknown: Sequence[Location]) -> Intake:
        parts = {part.name: index for index, part in enumerate(self.sources[self.source].sources[self.source].parts)}
        new = {parts[each.path]: each for each in intake.arrivals if not each.replaces}
        found = self._found(new, unknown) if new else []
        if found is None:
            return intake
        if found:
            message = f"`{self.flow.name}` does not write {counted(len(found), 'file')} again whose rows are there"
            self.attempt.manifest.warnings.append(Problem(f"{message}, such as {found[0].path}."))
        left = [each for each in intake.arrivals if each not in found]
        return intake.model_copy(update={"arrivals": left, "adopted": found})

    def _found(self, new: Mapping[int, Arrival], unknown: Sequence[Location]) -> list[Arrival] | None:
        """Those whose rows are all there. None if the output is skipped, so that nothing can be said."""
        _, request = self.attempt.begun()
        with ExitStack() as closing:
            builder = Builder(self.attempt, self.sources, self.attempt.context(request), closing)
            built = builder.build(self.flow.name, Scope(self.source, tuple((part,) for part in sorted(new))))
            if built.skipped or built.rows is None:
                return None
            part = PART if len(new) > 1 else f"{min(new)} as {PART}"
            columns = built.rows.columns | {PART: "INTEGER"}
            rows = Rows(built.rows.sql(self.attempt.fetch, part), columns, built.rows.count)
            seen = compare(builder.session, self.flow.name, self.flow.output, rows, unknown)
        hint = (
            "Move the source's files away, run with --adopt, and then put back only rows that are not there. "
            "Or give the output another `file`."
        )
        there = f"the files that are there, such as {unknown[0]}"
        if seen.doubtful:
            message = f"The rows of {new[min(seen.doubtful)].path} are partly in {there}."
            raise self._blocked(
                f"{message} Writing them would repeat some, and leaving them out would lose some.", hint
            )
        if seen.absent and seen.has_other_rows and self._varies():
            message = f"The rows of {new[min(seen.absent)].path} may be in {there}, with other values"
            raise self._blocked(f"{message}: those of `{self.flow.name}` depend on the run that builds them.", hint)
        return [each for part, each in new.items() if part not in seen.absent]

    def _varies(self) -> bool:
        """Whether a file's rows depend on when it came, or with which others. Dated files go to their own window's."""
        flow, flows = self.flow, self.attempt.run.job.flows
        outputs = [flows[name].output for name in (flow.name, *flow.needs) if name in flows]
        # The last digits of a quotient differ between versions.
        is_repeatable = flow.is_repeatable and not any(divides(it.sql or "") for it in outputs)
        return not flow.reach.by_window and (flow.aggregates_part or bool(flow.window_names) or not is_repeatable)

    def _blocked(self, message: str, hint: str) -> Blocked:
        return Blocked(message, hint=hint, where=self.attempt.run.job.where("outputs", self.flow.name, "file"))
