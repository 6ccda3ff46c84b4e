"""All that one run has staged for `load`, once it is shown to be whole, validated and current."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import field
from functools import cache, partial

from loadstone.errors import Problem, Refused
from loadstone.frozen import frozen
from loadstone.ledger.intake import Intake
from loadstone.ledger.journal import Reversal
from loadstone.ledger.origin import Origin
from loadstone.modes.base import Load
from loadstone.modes.deletes import source_with_gaps
from loadstone.modes.fitting import Staged
from loadstone.modes.targets import Target
from loadstone.modes.whole_parents import may_come_in_part
from loadstone.ports.publishing import Effect, TargetState
from loadstone.rows.relation import Relation
from loadstone.spec.lineage import Flow
from loadstone.steps.transform import definition_of
from loadstone.workspace import manifests
from loadstone.workspace.manifests import Begun, Extracted, Manifest, Request, Transformed
from loadstone.workspace.personal import for_the_ledger
from loadstone.workspace.run import Attempt
from loadstone.workspace.workspace import Outlet


@frozen
class StagedRun:
    attempt: Attempt[Manifest]
    begun: Begun
    request: Request
    transformed: Transformed
    sources: dict[str, Extracted]
    reopens_rivals: bool = field(default=False, kw_only=True)

    @classmethod
    def of(cls, attempt: Attempt[Manifest]) -> "StagedRun":
        job = attempt.run.job
        begun, request = attempt.begun()
        sources = {name: attempt.needs(manifests.extract_step(name), Extracted) for name in job.pipeline.sources}
        attempt.needs(manifests.VALIDATE, Manifest)
        transformed = attempt.needs(manifests.TRANSFORM, Transformed)
        if transformed.definition != definition_of(job):
            raise Refused(
                "The outputs were edited after they were built.", hint="Start a new run, or clear `load` in Airflow."
            )
        attempt.manifest.outputs = {name: report.model_copy() for name, report in transformed.outputs.items()}
        return cls(attempt, begun, request, transformed, sources)

    @property
    def outputs(self) -> dict[str, Staged]:
        """The published outputs that were not skipped."""
        return self.transformed.staged

    def outlet_for(self, outlet: Outlet) -> Outlet:
        """With the targets that only the run knows."""
        return outlet

    def against(self, states: Mapping[str, TargetState]) -> "StagedRun":
        """The run as it is to be planned for targets in these states. Raises if it cannot be."""
        return self

    def lasting_rows(self, name: str) -> Relation | None:
        """An output's staged rows, if they stay in the store after the commit."""
        return self.transformed.staged.get(name, Staged()).rows

    def is_news(self, reversals: Sequence[Reversal], states: Mapping[str, TargetState]) -> bool:
        """Just before the commit: whether it is one for `undo` to take back. Raises Blocked if it must not be made."""
        return True

    def clear_away(self) -> None:
        """After a load that has ended well."""

    def load_of(self, name: str, target: Target) -> Load:
        run, staged = self.attempt.run, self.outputs.get(name, Staged())
        flow, window = run.job.flows[name], self.request.window
        read_at = min((self.sources[source].at for source in flow.sources), default=self.begun.at)
        # A retry may read long after `begin`, when a newer window has closed and been published.
        is_latest = self.begun.is_latest and window == run.job.calendar.latest_closed(read_at)
        stand_ins = {it: found for it in flow.sources if (found := self.sources[it].stand_in)}
        recipe, is_whole, specs = self.begun.recipes.get(name), flow.reach.is_whole, run.job.pipeline.sources
        return Load(
            flow,
            target,
            Origin(self.transformed.attempt, window, is_latest, read_at, is_whole, recipe, stand_ins),
            partial(run.job.where, "outputs", name),
            rows=staged.rows.for_table(self.attempt.fetch, staged.tags) if staged.rows and not staged.file else None,
            deletions=staged.deletions.for_table(self.attempt.fetch, staged.tags) if staged.deletions else None,
            other_keys=staged.other_keys.for_table(self.attempt.fetch, []) if staged.other_keys else None,
            file=staged.file and f"{run.id}/{staged.file}",
            file_columns=staged.rows.columns if staged.rows and staged.file else {},
            is_skipped=bool(flow.parent) and name not in self.outputs,
            produced=self.transformed.outputs[name].produced,
            read=sum(self.sources[it].sources[it].read for it in flow.sources if specs[it].reach.by_window),
            rejected=self._rejected(flow),
            in_place_of_cursor=next((found for it, found in stand_ins.items() if specs[it].cursor_column), None),
            intake=staged.intake or Intake(),
            position=staged.position,
            is_read_whole=any(
                self.sources[it].position and not self.sources[it].sources[it].since for it in flow.sources
            ),
            may_lack_children=may_come_in_part(run.job, flow),
            lacks_a_day=self._lacking_a_day(flow),
            is_redone=self.request.redo is not None or self.request.stale,
            is_rebuild=self.request.stale,
            reopens_rivals=self.reopens_rivals,
            consent=self.request.consent,
            counts=staged.counts or dict.fromkeys(staged.tags, staged.count),
            latest_by_spelling=staged.latest_by_spelling,
            key_trace=cache(partial(run.job.key_trace, target.leader)),
            passes_key_on=staged.passes_key_on,
            spacing=staged.spacing,
            headers={manifests.files_of(it, run.job): self.sources[it].headers for it in flow.sources},
            hashed=self._hashed(name, staged),
            personal=for_the_ledger(run.workspace.personal.of(name)),
        )

    def _lacking_a_day(self, flow: Flow) -> str | None:
        own = flow.sources - flow.parent.sources if flow.parent else ()
        return source_with_gaps((it for it in own if not self.sources[it].has_all_parts), self.attempt.run.job)

    def _rejected(self, flow: Flow) -> int:
        """A rejected record is no published parent, so it costs no parent the children that are within it."""
        lineage = self.attempt.run.job.pipeline.lineage
        outer = {each for name in flow.sources for each in lineage(name)[1:]}
        of_parents = outer & flow.parent.sources if flow.parent else set()
        return sum(self.sources[name].sources[name].rejected for name in flow.sources - of_parents)

    def _hashed(self, output: str, staged: Staged) -> dict[str, str]:
        job, key = self.attempt.run.job, self.begun.hash_key
        if not (key and staged.rows):
            return {}
        kinds = {name: [it for it in job.hashed if name in job.hashed[it].of(output)] for name in staged.rows.columns}
        return {name.lower(): ", ".join([key, *own]) for name, own in kinds.items() if own}

    def note_unchanged(self, name: str, reason: str) -> None:
        report = self.attempt.manifest.outputs[name]
        report.status, report.note, report.superseded = "unchanged", reason, report.produced

    def note_warnings(self, warnings: Iterable[Problem]) -> None:
        known = self.attempt.manifest.warnings
        known += [it for it in warnings if it not in known]

    def note_effect(self, name: str, effect: Effect) -> None:
        manifest, staged = self.attempt.manifest, self.outputs.get(name, Staged())
        report = manifest.outputs[name]
        if report.status == "skipped" and self.attempt.run.job.flows[name].parent and not effect.deleted:
            return
        if staged.rows is None:  # the destination has built them
            report.produced, report.checks, report.preview = effect.inserted, effect.checks, effect.preview
        report.status = "published"
        report.inserted, report.updated, report.deleted = effect.inserted, effect.updated, effect.deleted
        report.unchanged, report.deletions = effect.unchanged, effect.deletions
        report.published = effect.inserted + effect.updated + effect.unchanged + effect.deletions
        lost_to_own_rows = report.produced - staged.count if staged.rows else 0
        report.superseded = lost_to_own_rows + effect.superseded
        self.note_warnings(effect.warnings)
        manifest.committed = not self.request.dry_run
