"""The part of `verify` that concerns a warehouse's tables."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from loadstone.differences import Difference
from loadstone.errors import Problem, counted
from loadstone.modes import deletes
from loadstone.modes.auditing import AuditPlan, deliveries_in
from loadstone.modes.base import Load
from loadstone.ports.comparing import Audit, Pending
from loadstone.ports.publishing import TargetState
from loadstone.rows.staged import DELIVERY, Rows
from loadstone.spec.outputs import Kind
from loadstone.spec.reach import Feed
from loadstone.spec.varying_columns import varying_columns
from loadstone.steps.rereading import keys_in, without_keys
from loadstone.steps.staged_run import StagedRun
from loadstone.verify.loaded_keys import loaded_keys
from loadstone.workspace.personal import without_stored_values
from loadstone.workspace.verification import Verified
from loadstone.workspace.workspace import Outlet


class TableAudit:
    staged_in: Sequence[str] = ()
    """A repair of tables needs no run to stay in the store."""

    def __init__(
        self, outlet: Outlet, states: Mapping[str, TargetState], runs: Sequence[StagedRun], *, adopts: bool = False
    ) -> None:
        self._outlet, self._states, self._runs, self._adopts = outlet, states, runs, adopts
        self._awaited: dict[str, list[Rows]] = {}
        """For each table of a cursor, the keys that are left to its next run."""
        self._warehouse = runs[-1].attempt.run.workspace.warehouse
        self._loads = [*self._table_loads(), *self._derived_loads()]
        self._plan = self._plan_of(self._loads)
        self._found: Mapping[str, Difference] = {}
        last = {it.target.name: it for it in self._loads if not it.is_skipped}
        self._varying = {name: self._varying_columns(it) for name, it in last.items()}

    def compare(self) -> dict[str, Verified]:
        """If a table differs, `warehouse_sql` is judged on the mended one, in a transaction that is rolled back."""
        plan = self._plan
        is_any_lost = any(it.lost_its_rows for it in self._states.values())
        for mends in (True,) if plan.derived and is_any_lost else (False, True):
            settled = {name: it for name, it in self._found.items() if name not in plan.derived}
            audit = replace(self._audit(mends=mends, is_guarded=False), settled=settled)
            self._found = {**self._warehouse.audit(audit, dry_run=True), **settled} if audit.outputs else {}
            if not (plan.derived and any(it.count for name, it in self._found.items() if name not in plan.derived)):
                break
        shown = {name: without_stored_values(it, self._states[name].entry.head) for name, it in self._found.items()}
        return {
            name: Verified(
                target=target.leader.table,
                diff=shown.get(target.name),
                note=self._left_alone(name),
                varying=self._varying.get(target.name, []),
            )
            for name, target in self._outlet.targets.items()
        }

    def objections(self) -> Iterator[Problem]:
        """A rejected row looks just like one that should be deleted."""
        if any(it.count for it in self._found.values()):
            yield from self._plan.objections()
        for load in {it.target.name: it for it in self._loads if it.rejected}.values():
            found, output = self._found.get(load.target.name), load.flow.output
            if found and found.removed and (output.delete_missing or output.parent):
                yield deletes.doubt(load, "row")(found.removed)

    def repair(self) -> None:
        if any(it.count for it in self._found.values()):
            self._warehouse.audit(replace(self._audit(mends=True, is_guarded=True), settled=self._found))

    def _plan_of(self, loads: Sequence[Load]) -> AuditPlan:
        targets = {it.name: it for it in self._outlet.targets.values()}
        return AuditPlan(targets, self._states, loads, self._runs[-1].begun.recipes)

    def _audit(self, *, mends: bool, is_guarded: bool) -> Audit:
        varying = {name: {it.lower() for it in columns} for name, columns in self._varying.items()}
        audit = self._plan.audit(mends=mends, is_guarded=is_guarded)
        expectations = {}
        for name, it in audit.expectations.items():
            if it.spared.all_tagged and (awaited := self._awaited.get(name)):
                it = replace(it, spared=replace(it.spared, pending=Pending(awaited)))
            if is_guarded and it.loaded and (head := self._states[name].entry.head):
                loaded = loaded_keys(self._runs[-1].attempt, name, head)
                it = replace(it, loaded=replace(loaded, blocks_on_more=not self._adopts))
            expectations[name] = it
        return replace(audit, varying=varying, expectations=expectations)

    def _varying_columns(self, load: Load) -> list[str]:
        job, head = self._runs[-1].attempt.run.job, self._states[load.target.name].entry.head
        columns = [it for it in (load.rows.columns if load.rows else head.columns if head else ()) if it != DELIVERY]
        flows = [it for it in load.target.flows if it.name in job.flows]  # a mirror's copies are none of them
        return [*dict.fromkeys(name for it in flows for name in varying_columns(job, it, columns))]

    def _table_loads(self) -> Iterator[Load]:
        """A file that stood in for a source may be in that source's folder too, and counts once."""
        seen: set[tuple[str, str]] = set()
        for run in (it for it in self._runs if not it.request.is_next_run):
            for load in self._loads_of(run):
                files = {(load.flow.name, it.id) for it in load.intake.arrivals}
                if load.in_place_of_cursor or (files and files <= seen):
                    continue
                seen |= files
                if load.flow.reach.feed is Feed.CURSOR:
                    self._awaited[load.target.name] = keys_in(self._newer_than(load))
                    load = without_keys(load, self._awaited[load.target.name])
                yield load
                yield from self._skipped_children(run, load)

    def _skipped_children(self, run: StagedRun, parent: Load) -> Iterator[Load]:
        """They have no rows, but lose those of the parents that the window deletes."""
        for name, target in self._outlet.targets.items() if parent.flow.reach.delivers_windows else ():
            if target.leader.output.parent == parent.flow.name and name not in run.outputs:
                yield run.load_of(name, target)

    def _loads_of(self, run: StagedRun) -> list[Load]:
        names = (it for it in self._outlet.targets if it in run.request.verifies and it in run.outputs)
        return [run.load_of(it, self._outlet.targets[it]) for it in names if run.outputs[it].rows]

    def _newer_than(self, load: Load) -> list[Load]:
        """What the cursor's next run would bring, and what files have brought in its place."""
        runs = (it for it in self._runs if it.request.is_next_run or it.request.files)
        return [it for run in runs for it in self._loads_of(run) if it.flow is load.flow]

    def _derived_loads(self) -> Iterator[Load]:
        """Each is bound to the window that it was last built for."""
        run = self._runs[-1]
        for name, target in self._outlet.targets.items():
            head, output = (
                self._states[target.name].entry.head,
                next(it for it in target.flows if it.name == name).output,
            )
            if head and output.kind is Kind.WAREHOUSE_SQL and (name in run.outputs or not output.when):
                load = run.load_of(name, target)
                yield replace(load, origin=replace(load.origin, window=head.window))

    def _left_alone(self, output: str) -> str | None:
        target = self._outlet.targets[output]
        loads = [it for it in self._loads if it.target.name == target.name and not it.is_skipped]
        read = {it.id for load in loads for it in load.intake.arrivals} | {it.origin.window.id for it in loads}
        held = deliveries_in(target, self._states[target.name].entry)
        if (found := self._found.get(target.name)) and found.unidentified:
            rows = counted(found.unidentified, "row")
            return f"not shown: {rows} added by hand with a `{DELIVERY}`, among those that the sources do not give"
        if gone := [it.id for it in held if it.id not in read and it.rows != 0]:
            return f"left alone: {counted(len(gone), 'delivery', 'deliveries')} that the sources no longer give"
        if found:
            has_others = target.name in self._plan.with_other_rows
            return "left alone: any rows that no delivery accounts for, as adopted ones" if has_others else None
        is_loaded = self._states[target.name].entry.head
        return f"not compared, as {'the sources give nothing for it' if is_loaded else 'no run has loaded it'}"
