"""Builds the outputs, runs their checks, and stages what is to be published."""

import hashlib
from collections import defaultdict
from contextlib import ExitStack
from functools import partial
from typing import Any

from loadstone.errors import Blocked, Invalid, Problem
from loadstone.frozen import frozen
from loadstone.ledger.intake import Intake
from loadstone.ledger.origin import NOTHING_NEW
from loadstone.masking import mask
from loadstone.modes.fitting import Fitting, Staged
from loadstone.modes.targets import Target
from loadstone.records import OutputReport, digest_of
from loadstone.rows import checks, engine
from loadstone.rows.relation import Relation
from loadstone.rows.staged import DELIVERY
from loadstone.spec import templates
from loadstone.spec.lineage import Flow
from loadstone.spec.outputs import Kind
from loadstone.spec.project import Job
from loadstone.steps.builder import Builder, Scope
from loadstone.steps.extract import extracted_for
from loadstone.windows import Window
from loadstone.workspace.manifests import TRANSFORM, Begun, Extracted, Heads, Transformed
from loadstone.workspace.run import Attempt, Run


def transform(run: Run) -> Transformed:
    job = run.job
    with run.step(TRANSFORM, Transformed(definition=definition_of(job))) as attempt, ExitStack() as closing:
        begun, request = attempt.begun()
        sources = {name: extracted_for(attempt, name) for name in job.pipeline.sources}
        if job.flows_of(Kind.FILE) and not request.is_verifying:
            from loadstone.steps.file_adoption import without_delivered

            sources = without_delivered(attempt, sources)
        builder = Builder(attempt, sources, attempt.context(request), closing)
        _Transformation(attempt, builder, begun, sources, request.window).perform()
    return attempt.manifest


def definition_of(job: Job) -> str:
    return hashlib.sha256(job.pipeline.model_dump_json(include={"outputs"}).encode()).hexdigest()


@frozen
class _Transformation:
    attempt: Attempt[Transformed]
    builder: Builder
    begun: Begun
    sources: dict[str, Extracted]
    window: Window

    @property
    def _job(self) -> Job:
        return self.attempt.run.job

    def perform(self) -> None:
        flows, manifest = self._job.flows, self.attempt.manifest
        manifest.outputs = {name: self._blank_report(flow) for name, flow in flows.items()}
        scopes = {name: self._scope(flow) for name, flow in flows.items() if flow.output.publish}
        for name, scope in scopes.items():
            if scope is None or scope.groups:
                self.builder.build(name, scope)
        on_the_way = dict(self.builder.built())
        for name in flows:
            if name not in scopes and name not in on_the_way:
                self.builder.build(name, None)
        # A published output may also have been built for another's files, and is judged only on its own.
        judged = [(name, scope) for name, scope in self.builder.built() if scopes.get(name, scope) == scope]
        failures = [problem for name, scope in judged for problem in self._inspect(flows[name], scope)]
        if self.begun.request and self.begun.request.is_verifying:
            manifest.problems = failures
        elif failures:
            raise Blocked(*failures)
        for name, scope in scopes.items():
            self._stage(flows[name], scope)

    def _blank_report(self, flow: Flow) -> OutputReport:
        if not flow.output.publish:
            return OutputReport()
        file = flow.output.file
        target = templates.render(file, self.window) if file else flow.table
        return OutputReport(
            target=mask(target),
            target_digest=digest_of(target),
            mode=flow.output.mode_name,
            sources=sorted(flow.own_sources),
        )

    def _target(self, flow: Flow) -> Target:
        """Told by the pipeline alone, as this step does not connect to the destination."""
        return Target(self._job.name, flow.target, self._job.writers_of(flow.target))

    def _intake(self, flow: Flow) -> tuple[str, Intake] | None:
        found = ((name, it.intakes[flow.name]) for name, it in self.sources.items() if flow.name in it.intakes)
        return next(found, None)

    def _tags_by_part(self, flow: Flow, source: str, intake: Intake) -> dict[int, str]:
        index = {part.name: index for index, part in enumerate(self.sources[source].sources[source].parts)}
        return {index[each.path]: each.id if flow.mode.needs_tags(flow) else "" for each in intake.arrivals}

    def _scope(self, flow: Flow) -> Scope | None:
        if not (found := self._intake(flow)):
            return None
        groups = defaultdict(list)
        for part, tag in sorted(self._tags_by_part(flow, *found).items()):
            groups[tag].append(part)
        return Scope(found[0], tuple(map(tuple, groups.values())))

    def _inspect(self, flow: Flow, scope: Scope | None) -> list[Problem]:
        """Fill in the output's report, and give the checks that it fails."""
        built, report = self.builder.build(flow.name, scope), self.attempt.manifest.outputs[flow.name]
        if built.skipped:
            report.status, report.note = "skipped", built.skipped
        if built.skipped or built.rows is None:
            return []
        self.attempt.manifest.built[flow.name] = built.rows
        report.produced, report.preview = built.rows.count, self.builder.preview(built.rows)
        if not flow.output.checks:
            return []
        self.builder.expose(flow, scope)
        self.builder.view(flow.name, built.rows.sql(self.attempt.fetch))
        rules = checks.Subject(flow.name, self.window, self.begun.previous_counts.get(flow.name)).rules(
            flow.output.checks
        )
        with self.builder.users_sql(f"A check of `{flow.name}`", flow.name, "checks"):
            verdict = checks.judge(
                flow.name, rules, self._probe, lambda check: self._job.where("outputs", flow.name, "checks", check)
            )
        report.checks = verdict.reports
        self.attempt.manifest.warnings += verdict.warnings
        return verdict.failures

    def _probe(self, sql: str) -> tuple[int, list[dict[str, Any]]]:
        sql = self.builder.arithmetic.exact(sql)
        count = engine.value_of(self.builder.session, f"select count(*) from ({sql})")
        return count, engine.sample(self.builder.session, sql, checks.SAMPLE_ROWS) if count else []

    def _stage(self, flow: Flow, scope: Scope | None) -> None:
        manifest, intake = self.attempt.manifest, self._intake(flow)
        staged = Staged(intake=intake[1] if intake else None)
        if scope and not scope.groups:
            manifest.staged[flow.name] = staged
            manifest.outputs[flow.name].note = NOTHING_NEW
            return
        built = self.builder.build(flow.name, scope)
        if flow.parent and flow.parent.name not in manifest.staged and not built.skipped:
            report = manifest.outputs[flow.name]
            report.status, report.note = "skipped", manifest.outputs[flow.parent.name].note
        if manifest.outputs[flow.name].status == "skipped":
            self._refuse_parent_alone(flow)
            return
        self._refuse_second_writer(flow)
        manifest.staged[flow.name] = staged
        if built.rows is None:
            return
        target = self._target(flow)
        staged.rows = built.rows
        staged.position = next(filter(None, (self.sources[name].position for name in flow.sources)), None)
        if target.leader.mode.needs_tags(target.leader):
            staged.tags = self._tags(flow, built.rows)
        manifest.staged[flow.name] = target.leader.mode.fit(self._fitting(flow))

    def _fitting(self, flow: Flow) -> Fitting:
        manifest, parent = self.attempt.manifest, flow.parent
        family = (self._fitting(parent), manifest.built.get(parent.name)) if parent else (None, None)
        staged, fetch = manifest.staged[flow.name], self.attempt.fetch
        rebuilt = partial(self.builder.rebuilt, flow.name, self._scope(flow))
        return Fitting(self._job, flow, self._target(flow), self.window, staged, fetch, self.builder, rebuilt, *family)

    def _tags(self, flow: Flow, rows: Relation) -> list[str]:
        if rows.column(DELIVERY):
            message = f"`{flow.name}` has a column `{DELIVERY}`, which its mode needs for itself."
            hint = f"Leave it out, with `select * exclude ({DELIVERY})`."
            raise Invalid(message, hint=hint, where=self._job.where("outputs", flow.name))
        if not (intake := self._intake(flow)):
            return [self.window.id]
        tags = self._tags_by_part(flow, *intake)
        distinct = sorted(set(tags.values()))
        return distinct if len(distinct) == 1 else [tags.get(part, "") for part in range(max(tags) + 1)]

    def _refuse_parent_alone(self, flow: Flow) -> None:
        """For a skipped output. Only a file that is missing, and may come yet, leaves stored children as they are."""
        manifest, head = self.attempt.manifest, self.begun.ledger.get(flow.name, Heads()).head
        parent = manifest.staged.get(flow.parent.name) if flow.parent else None
        if not (parent and parent.rows) or (self.begun.request and self.begun.request.is_verifying):
            return
        sources = [(self.sources[it].sources[it].skipped, self.sources[it].rows) for it in flow.sources]
        if any(skipped for skipped, _ in sources):
            if not flow.reach.delivers_files:
                return
            hint = "Run again once that file is there, since each new file is loaded only once."
        elif all(rows for _, rows in sources):
            hint = f"Put that `when` on `{flow.output.parent}`, or make it a `where`."
        elif head and head.has_rows:
            hint = "Declare the source's `columns`."
        else:
            return  # there are none, and there were none
        message = f"`{flow.output.parent}` cannot load without its children `{flow.name}`: "
        where = self._job.where("outputs", flow.name, "parent")
        raise Blocked(f"{message}{manifest.outputs[flow.name].note}.", hint=hint, where=where)

    def _refuse_second_writer(self, flow: Flow) -> None:
        manifest = self.attempt.manifest
        for other in self._target(flow).flows:
            if other.name in manifest.staged and manifest.outputs[other.name].note != NOTHING_NEW:
                message = f"The `when`s of `{other.name}` and `{flow.name}` are both true, and they share a target."
                hint = "Make the conditions exclude each other."
                raise Blocked(message, hint=hint, where=self._job.where("outputs", flow.name, "when"))
