"""The part of `verify` that concerns a mirror. One snapshot gives both all rows and those that the next run would."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from loadstone.errors import Blocked, Failed, Problem
from loadstone.mirror.manifest import StagedCopy
from loadstone.modes.base import Load
from loadstone.ports.comparing import Audit, Pending, Spared
from loadstone.ports.publishing import LedgerMoved, TargetState
from loadstone.runner import Runner
from loadstone.steps.mirrored_run import MirroredRun
from loadstone.steps.staged_run import StagedRun
from loadstone.verify.tables import TableAudit
from loadstone.workspace.manifests import Request
from loadstone.workspace.workspace import Outlet


class MirrorAudit(TableAudit):
    def __init__(self, outlet: Outlet, states: Mapping[str, TargetState], runs: Sequence[StagedRun]) -> None:
        mirror = runs[-1].attempt.run.job.pipeline.mirror
        assert mirror
        read = MirroredRun.around(runs[-1], mirror)
        self._copies = read.extracted.copies
        wholes = {name: it.model_copy(update={"update": it.whole}) for name, it in self._copies.items()}
        self._run = replace(read, extracted=read.extracted.model_copy(update={"copies": wholes}))
        outlet = self._run.outlet_for(outlet)
        states = outlet.survey()
        for copy in self._copies.values():
            if ((head := states[copy.target].entry.head) and head.revision) != copy.revision:
                raise LedgerMoved
        super().__init__(outlet, states, [self._run])

    def objections(self) -> Iterator[Problem]:
        """The run that repairs has its own."""
        return iter(())

    def repair(self) -> None:
        """By a run that reads the differing tables whole, so that all copies stay those of one instant."""
        differing = [
            name for name, it in self._copies.items() if it.target in self._found and self._found[it.target].count
        ]
        if not differing:
            self._plan = self._plan_of([*self._derived_loads()])  # which leaves the copies alone
            super().repair()
            return
        asked = self._run.request
        request = Request(window=asked.window, allow_shrink=asked.allow_shrink, reads_whole=differing)
        record = Runner(self._run.attempt.run.workspace).run(request)
        if record.exit_code:
            raise (Blocked if record.exit_code == Blocked.exit_code else Failed)(*record.problems)

    def _table_loads(self) -> Iterator[Load]:
        for name, copy in self._copies.items():
            if not self._is_read_anew(copy):
                yield self._run.load_of(name, self._outlet.targets[name])

    def _audit(self, *, mends: bool, is_guarded: bool) -> Audit:
        audit = super()._audit(mends=mends, is_guarded=is_guarded)
        expectations = dict(audit.expectations)
        for copy in (it for it in self._copies.values() if it.target in expectations):
            if (update := copy.update) and update.rows and not update.is_whole:
                deletes = bool(update.other_keys or update.absent_keys) and not self._has_another_size(copy)
                pending = Pending([update.rows.for_table(self._run.attempt.fetch, [])], deletes)
                expectations[copy.target] = replace(expectations[copy.target], spared=Spared(pending=pending))
        return replace(audit, expectations=expectations)

    def _is_read_anew(self, copy: StagedCopy) -> bool:
        """Whether its table has changed in ways that only comparing all rows can tell, as the next run will."""
        update = copy.update
        return bool(
            update and update.rows and update.is_whole and (update.reshapes or not self._has_another_size(copy))
        )

    def _has_another_size(self, copy: StagedCopy) -> bool:
        state = self._states[copy.target]
        before = state.entry.head and state.entry.head.mirrored
        return bool(before and (state.lost_its_rows or copy.size != before.rows))

    def _left_alone(self, output: str) -> str | None:
        if (copy := self._copies.get(output)) and self._is_read_anew(copy):
            return "not compared: its table has changed, and the next run compares all its rows"
        return super()._left_alone(output)
