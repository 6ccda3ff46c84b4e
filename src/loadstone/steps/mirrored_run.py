"""A staged run of a mirror, whose copies `load` publishes ahead of its outputs."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial

from loadstone.errors import LoadstoneError
from loadstone.frozen import frozen
from loadstone.ledger.journal import Reversal
from loadstone.ledger.origin import Origin, stale
from loadstone.masking import mask
from loadstone.mirror.copies import CopyLoad, target_of
from loadstone.mirror.manifest import ExtractedMirror, StagedCopy
from loadstone.modes import guard
from loadstone.modes.base import Load
from loadstone.modes.fitting import Staged
from loadstone.modes.targets import Target
from loadstone.ports.publishing import Effect, TargetState
from loadstone.records import OutputReport, digest_of
from loadstone.rows.relation import Relation
from loadstone.rows.staged import Rows
from loadstone.spec.mirror import MIRROR, Mirror, TableRule
from loadstone.steps.journal import read_journal
from loadstone.steps.staged_run import StagedRun
from loadstone.steps.undone import comes_back, marks_against
from loadstone.steps.undone_changes import repeats
from loadstone.workspace.manifests import extract_step
from loadstone.workspace.workspace import Outlet

_NO_DIFFERENCE = "no row differs"


@frozen
class MirroredRun(StagedRun):
    extracted: ExtractedMirror
    mirror: Mirror
    totals: tuple[int, ...] = ()
    is_committed: bool = False

    @classmethod
    def around(cls, run: StagedRun, mirror: Mirror) -> "MirroredRun":
        extracted = run.attempt.needs(extract_step(MIRROR), ExtractedMirror)
        return cls(run.attempt, run.begun, run.request, run.transformed, run.sources, extracted, mirror)

    @cached_property
    def outputs(self) -> dict[str, Staged]:
        return self.extracted.staged | self.transformed.staged

    def outlet_for(self, outlet: Outlet) -> Outlet:
        manifest, copies, reports = self.attempt.manifest, {}, {}
        for name, copy in self.extracted.copies.items():
            key = copy.update.mirrored.layout.key if copy.update else []
            copies[name] = target_of(self.attempt.run.workspace, name, copy.target, self._rule(copy), key)
            reports[name] = OutputReport(
                target=mask(copy.target),
                target_digest=digest_of(copy.target),
                mode=self._rule(copy).mode or MIRROR,
                sources=[name],
                produced=self.extracted.sources[name].read,
            )
        manifest.outputs = reports | manifest.outputs
        return Outlet(outlet.destination, copies | outlet.targets, frozenset(it.name for it in copies.values()))

    def against(self, states: Mapping[str, TargetState]) -> "MirroredRun":
        """Which rows were read depends on what each copy held, so none of them may have moved."""
        copies = self.extracted.copies
        heads = {name: states[it.target].entry.head for name, it in copies.items()}
        if any(head and self.transformed.attempt in head.batches for head in heads.values()):
            return replace(self, is_committed=True)
        for name, copy in copies.items():
            head, state = heads[name], states[copy.target]
            builds_on_rows = not (copy.update and copy.update.rows and copy.update.is_whole)
            if (head and head.revision) != copy.revision or (
                builds_on_rows and (state.lost_its_rows or not state.exists)
            ):
                raise stale(f"the table {copy.target}")
            if copy.update:
                where = ("rules", copy.rule)
                sizes = guard.counted_sizes(head)
                self._guard(f"The table {copy.target}", self._rule(copy), where, copy.size, _size_after(copy), sizes)
        known = [(it.read_at, it.mirrored.totals) for it in heads.values() if it and it.mirrored]
        totals = max(known)[1] if known else []
        before, after = sum(it.size for it in copies.values()), sum(map(_size_after, copies.values()))
        self._guard("The mirror", self.mirror, (), before, after, totals)
        return replace(self, totals=(*totals, after)[-guard.REMEMBERED_LOADS :])

    def load_of(self, name: str, target: Target) -> Load:
        if not (copy := self.extracted.copies.get(name)):
            return super().load_of(name, target)
        origin = Origin(self.transformed.attempt, self.request.window, self.begun.is_latest, self.extracted.at, True)
        where = partial(self.attempt.run.job.where, "mirror", "rules", copy.rule)
        load = CopyLoad(target.leader, target, origin, where, consent=self.request.consent)
        if self.is_committed or not (update := copy.update):
            return load
        return replace(
            load,
            update=update.model_copy(
                update={"mirrored": update.mirrored.model_copy(update={"totals": [*self.totals]})}
            ),
            rows=self._rows(update.rows),
            other_keys=self._rows(update.other_keys),
            deletions=self._rows(update.absent_keys),
            produced=self.extracted.sources[name].read,
        )

    def note_effect(self, name: str, effect: Effect) -> None:
        copy = self.extracted.copies.get(name)
        if not copy or effect.inserted or effect.updated or effect.deleted or (copy.update and copy.update.is_news):
            super().note_effect(name, effect)
        else:
            self.note_unchanged(name, _NO_DIFFERENCE)

    def lasting_rows(self, name: str) -> Relation | None:
        """A first copy within PostgreSQL is so quick that a digest of it for `undo` would add a tenth."""
        if not (copy := self.extracted.copies.get(name)):
            return super().lasting_rows(name)
        is_first = copy.revision is None and not self._rule(copy).mode
        rows = copy.update.rows if is_first and copy.update and not copy.update.forgets else None
        return rows if rows and rows.is_copy_data else None

    def is_news(self, reversals: Sequence[Reversal], states: Mapping[str, TargetState]) -> bool:
        """Only the destination finds out which rows a mirror's run changes, if any."""
        if not reversals:
            return False
        for mark in marks_against(states, self):
            undone = read_journal(self.attempt.run.store, mark.journal) if mark.journal else None
            if not undone or repeats(
                undone.reversals, self.attempt.fetch_from(mark.run), reversals, self.attempt.fetch
            ):
                raise comes_back(self, mark)
        return True

    def clear_away(self) -> None:
        """The staged rows are a second copy of the database, so only those stay that `undo` compares with."""
        staged = {name: it.rows for name, it in self.extracted.staged.items() if it.rows}
        if self.request.dry_run or not staged:
            return
        needless = [rows for name, rows in staged.items() if not self.lasting_rows(name)]
        names = [self.extracted.attempt] if len(needless) == len(staged) else [f for it in needless for f in it.files]
        with suppress(OSError, LoadstoneError):  # they then go with the run
            for name in names:
                self.attempt.run.folder.remove(name)

    def _rule(self, copy: StagedCopy) -> TableRule:
        return self.mirror.rules.get(copy.rule) or TableRule()

    def _rows(self, staged: Relation | None) -> Rows | None:
        return staged.for_table(self.attempt.fetch, []) if staged else None

    def _guard(
        self, what: str, spec: Mirror | TableRule, path: tuple[str, ...], before: int, after: int, sizes: list[int]
    ) -> None:
        where = partial(self.attempt.run.job.where, "mirror", *path)
        if limit := guard.limit_of(spec.max_shrink, self.request.consent, what, where, sizes):
            limit.enforce(before, after)


def _size_after(copy: StagedCopy) -> int:
    return copy.update.mirrored.rows if copy.update else copy.size
