"""All that one run has staged for `load`, once it is shown to be whole, validated and current."""

from dataclasses import dataclass
from datetime import datetime

from loadstone.errors import Refused
from loadstone.modes.batch import Batch, Origin
from loadstone.modes.intake import Intake
from loadstone.ports.publishing import Effect
from loadstone.records import OutputReport
from loadstone.spec.lineage import Flow
from loadstone.steps import manifests
from loadstone.steps.manifests import Begun, Extracted, Manifest, Request, Staged, Transformed
from loadstone.steps.run import Attempt, Run
from loadstone.steps.transform import definition_of


@dataclass(frozen=True)
class Shipment:
    attempt: Attempt[Manifest]
    begun: Begun
    request: Request
    transformed: Transformed
    read_at: dict[str, datetime]
    """When each source was read."""

    @classmethod
    def of(cls, attempt: Attempt[Manifest]) -> "Shipment":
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
        return cls(attempt, begun, request, transformed, {name: each.at for name, each in sources.items()})

    @property
    def run(self) -> Run:
        return self.attempt.run

    @property
    def staged(self) -> dict[str, Staged]:
        return self.transformed.staged

    @property
    def reports(self) -> dict[str, OutputReport]:
        return self.attempt.manifest.outputs

    def origin(self, flow: Flow) -> Origin:
        read_at = min((self.read_at[name] for name in flow.sources), default=self.begun.at)
        # A retry may read long after `begin`, when a newer window has closed and been published.
        is_latest = self.begun.is_latest and self.request.window == self.run.job.calendar.latest_closed(read_at)
        return Origin(self.transformed.attempt, self.request.window, is_latest, read_at)

    def batch(self, flow: Flow) -> Batch:
        staged = self.staged[flow.name]
        rows = staged.rows.for_table(self.attempt.fetch, staged.tags) if staged.rows else None
        produced = self.reports[flow.name].produced
        intake, is_redone = staged.intake or Intake(), self.request.redo is not None
        return Batch(flow, self.origin(flow), rows, produced, intake, staged.position, is_redone)

    def settle(self, name: str, outcome: Effect | str) -> None:
        """Note what became of an output: its effect, or why it had none."""
        report, manifest = self.reports[name], self.attempt.manifest
        if isinstance(outcome, str):
            report.status, report.note, report.superseded = "unchanged", outcome, report.produced
            return
        if self.run.job.flows[name].output.warehouse_sql:
            report.produced, report.checks, report.preview = outcome.inserted, outcome.checks, outcome.preview
        report.status = "published"
        report.inserted, report.updated, report.deleted = outcome.inserted, outcome.updated, outcome.deleted
        report.published = outcome.inserted + outcome.updated
        report.superseded = report.produced - report.published
        manifest.warnings += outcome.warnings
        manifest.committed = not self.request.dry_run
