"""`verify`: compares a pipeline's tables and files with what its sources hold now, and repairs them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

from loadstone.errors import Blocked, Failed, LoadstoneError, Problem
from loadstone.masking import mask
from loadstone.meter import Meter
from loadstone.ports.publishing import LedgerMoved, TargetState
from loadstone.steps.rereading import reread
from loadstone.steps.staged_run import StagedRun
from loadstone.steps.undone import refuse_what_was_undone
from loadstone.verify import moved_on
from loadstone.verify.files import FileAudit
from loadstone.verify.readings import readings
from loadstone.verify.tables import TableAudit
from loadstone.windows import Window
from loadstone.workspace import manifests
from loadstone.workspace.manifests import Manifest
from loadstone.workspace.personal import shown_difference
from loadstone.workspace.run import Run, plainly
from loadstone.workspace.verification import Verification, Verified
from loadstone.workspace.workspace import Outlet, Workspace

_TRIES = 3


@dataclass
class Verifier:
    workspace: Workspace
    repairs: bool = False
    allow_shrink: bool = False
    on_step: Callable[[Window, str], None] = lambda window, step: None
    meter: Meter = field(default_factory=Meter)
    is_scheduled: bool = False
    """If so, what the sources have gained since the load that it follows is no difference."""
    adopts: bool = False

    def verify(self) -> Verification:
        """Its result is noted in the store, and so is an error that it raises."""
        store = self.workspace.store
        try:
            for _ in range(_TRIES):
                if found := self._try():
                    return found
            hint = "Run it between two loads, or give the pipeline `verify: weekly`, which does so."
            raise Failed("The pipeline kept loading while its sources were read.", hint=hint)
        except (LoadstoneError, OSError) as error:
            last = Verification.last(store) or self._result({})
            last.model_copy(update={"at": datetime.now(UTC), "problems": plainly(error).problems}).save(store)
            raise plainly(error) from error

    def _try(self) -> Verification | None:
        """None if a load came in between. The runs in which it reads are cleared away, but for those still needed."""
        workspace, runs = self.workspace, list[Run]()
        states = [outlet.survey() for outlet in workspace.outlets]
        needed: set[str] = set()
        try:
            for request in readings(workspace, states, allow_shrink=self.allow_shrink):
                self.on_step(request.window, "reading the sources")
                runs.append(Run(workspace, meter=self.meter))
                needed = {runs[-1].id}  # an error may point to its rejects
                reread(runs[-1], request.model_copy(update={"leaves_new_files": self.is_scheduled}))
            needed = set()
            self.on_step(request.window, "comparing")
            with ExitStack() as steps:
                staged = [StagedRun.of(steps.enter_context(it.step(manifests.LOAD, Manifest()))) for it in runs]
                if states != [outlet.survey() for outlet in workspace.outlets]:
                    return None
                left = self._left_to_next_run(staged, states)
                staged = [_without(it, left) for it in staged]
                try:
                    audits = [self._audit_of(*it, staged) for it in zip(workspace.outlets, states, strict=True)]
                    return self._compare(audits, states, staged, needed, left)
                except LedgerMoved:
                    return None
        finally:
            for run in runs:
                if run.id in needed:
                    run.update_record()
                else:
                    workspace.store.runs.remove(run.id)

    def _left_to_next_run(self, staged: Sequence[StagedRun], states: Sequence[Mapping[str, TargetState]]) -> set[str]:
        outlets = zip(self.workspace.outlets, states, strict=True)
        by_output = {name: its[it.name] for outlet, its in outlets for name, it in outlet.targets.items()}
        return {name for run in staged if self.is_scheduled for name in moved_on.outputs(run, by_output)}

    def _audit_of(
        self, outlet: Outlet, states: Mapping[str, TargetState], staged: Sequence[StagedRun]
    ) -> TableAudit | FileAudit:
        if self.workspace.job.pipeline.mirror:
            from loadstone.verify.mirror import MirrorAudit

            return MirrorAudit(outlet, states, staged)
        if outlet is self.workspace.tables:
            return TableAudit(outlet, states, staged, adopts=self.adopts)
        return FileAudit(outlet, states, staged)

    def _compare(
        self,
        audits: Sequence[TableAudit | FileAudit],
        states: Sequence[Mapping[str, TargetState]],
        staged: Sequence[StagedRun],
        needed: set[str],
        left: set[str],
    ) -> Verification:
        """Adds to `needed` the runs that must stay."""
        outputs = {name: it for audit in audits for name, it in audit.compare().items()}
        found = self._result(outputs | {it: Verified(target=outputs[it].target, note=moved_on.NOTE) for it in left})
        found.save(self.workspace.store)
        if not (self.repairs and found.differing):
            return found
        faults = {run.attempt.run.id: [*self._faults(run)] for run in staged if not run.request.is_next_run}
        needed.update(run for run, problems in faults.items() if problems)
        objections = [it for problems in faults.values() for it in problems]
        if objections := objections + [it for audit in audits for it in audit.objections()]:
            raise Blocked(*objections)
        for its in states:
            refuse_what_was_undone(its, [it for it in staged if not it.request.is_next_run])
        for audit in audits:
            needed.update(audit.staged_in)
            audit.repair()
        found.repaired = True
        found.save(self.workspace.store)
        return found

    def _faults(self, run: StagedRun) -> Iterator[Problem]:
        """What would have blocked a run of these rows."""
        yield from run.attempt.needs(manifests.VALIDATE, Manifest).problems
        yield from run.transformed.problems

    def _result(self, outputs: dict[str, Verified]) -> Verification:
        job, personal = self.workspace.job, self.workspace.personal
        shown = {
            name: it.model_copy(
                update={"target": mask(it.target), "diff": it.diff and shown_difference(it.diff, job, personal, name)}
            )
            for name, it in outputs.items()
        }
        return Verification(pipeline=job.name, at=datetime.now(UTC), outputs=shown)


def _without(run: StagedRun, outputs: set[str]) -> StagedRun:
    verified = [it for it in run.request.verifies if it not in outputs]
    return replace(run, request=run.request.model_copy(update={"verifies": verified}))
