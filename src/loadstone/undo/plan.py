"""Turns the journal of a commit into the publication that takes it back."""

import secrets
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property, partial
from typing import TypeVar

from loadstone.differences import Difference, RowChange
from loadstone.errors import Blocked, Refused
from loadstone.ledger import Amendment, FileHead, Head, LastLoad, Undone
from loadstone.ledger.journal import Before, Image, Journal, Reversal, StagedRows
from loadstone.masking import mask
from loadstone.mirror.copies import key_for
from loadstone.mirror.manifest import ExtractedMirror
from loadstone.modes.entries import blank_head
from loadstone.modes.fitting import Staged
from loadstone.modes.targets import Target
from loadstone.modes.warehouse_sql import digest_of_query
from loadstone.ports.keyed_writes import VALID_FROM, VALID_TO
from loadstone.ports.publishing import Change, Derive, Effect, LedgerMoved, Publication, RestoreFile, TargetState
from loadstone.ports.undoing import Restore, Saved
from loadstone.records import OutputReport, digest_of
from loadstone.rows.images import saved_rows
from loadstone.rows.staged import Rows
from loadstone.spec.lineage import Flow
from loadstone.spec.mirror import MIRROR
from loadstone.steps.journal import read_journal
from loadstone.undo.marks import marks_for
from loadstone.workspace.manifests import TRANSFORM, Manifest, Transformed, extract_step
from loadstone.workspace.run import Attempt, Run
from loadstone.workspace.workspace import Outlet

Value = TypeVar("Value")
_MOST_MARKS = 100
GONE_HINT = "Fix the source or the pipeline, and load it again."


def last_loads(outlet: Outlet, states: dict[str, TargetState]) -> dict[str, LastLoad]:
    """Of the targets that are this pipeline's."""
    found = {}
    for target in outlet.targets.values():
        entry = states[target.name].entry
        head = entry.head or entry.file_head
        if head and head.last_load and (not entry.head or target.owns(entry.head)):
            found[target.name] = head.last_load
    return found


def left_the_store(run_id: str) -> Blocked:
    return Blocked(f"What it takes to undo the run {run_id} has left the store, which goes by `keep`.", hint=GONE_HINT)


def _overtaken() -> Refused:
    return Refused("Another run has loaded meanwhile.", hint="See what it did, and then undo again.")


def _in_order(reversals: Sequence[Reversal]) -> Iterator[Reversal]:
    """Whole tables are emptied first and filled last, so that a child goes before its parent and returns after it."""
    whole = [it for it in reversals if not it.keys]
    yield from (it.model_copy(update={"before": None}) for it in reversed(whole))
    yield from (it for it in reversals if it.keys)
    yield from (it.model_copy(update={"after": None, "digest": None, "size": None}) for it in whole if it.before)


def _former_query(flow: Flow, head: Head) -> str:
    """Earlier versions kept only its digest."""
    if not head.warehouse_sql and head.query != digest_of_query(flow, head.window):
        message = f"`{flow.name}` had another query or other checks before that run, and the ledger lacks their text."
        raise Blocked(message, hint="Put them back as they were, and undo again.")
    return head.warehouse_sql or flow.output.warehouse_sql or ""


@dataclass
class Plan:
    """For one destination."""

    attempt: Attempt[Manifest]
    outlet: Outlet
    run_id: str
    seen: dict[str, LastLoad]
    """The last loads among which that run was the latest."""
    _outputs: dict[str, dict[str, Staged]] = field(default_factory=dict, init=False)
    """By run, since a mirror's has hundreds."""

    def publish(self, *, dry_run: bool) -> None:
        if not (publication := self._publication):
            return
        try:
            destination, differences = self.outlet.destination, {}
            if dry_run and publication.table_changes:
                rehearsal = destination.rehearse(publication, self.outlet.leaders)
                effects, differences = rehearsal.effects, dict(rehearsal.differences)
            else:
                effects = destination.publish(publication, dry_run=dry_run)
        except LedgerMoved:
            raise _overtaken() from None
        self._report(publication, effects, differences)
        self.attempt.manifest.committed |= not dry_run

    @cached_property
    def _targets(self) -> dict[str, Target]:
        return {it.name: it for it in self.outlet.targets.values()}

    @cached_property
    def _states(self) -> dict[str, TargetState]:
        return self.outlet.survey()

    @cached_property
    def _publication(self) -> Publication | None:
        states = self._states
        if last_loads(self.outlet, states) != self.seen:
            raise _overtaken()
        lasts = {name: it for name, it in self.seen.items() if it.run == self.run_id}
        if not lasts:
            return None
        last = max(lasts.values(), key=lambda it: it.at)
        if not (journal := read_journal(self.attempt.run.store, last)):
            raise left_the_store(self.run_id)
        if journal.unkept:
            raise Blocked(f"The run {self.run_id} cannot be undone, as {journal.unkept}.", hint=GONE_HINT)
        names = {digest_of(name): name for name, it in lasts.items() if it == last}
        if journal.targets.keys() - names.keys():
            message = f"The run {self.run_id} also loaded a table or a file that the pipeline no longer has."
            raise Blocked(message, hint="Put its outputs back as they were then, with their `table` or `file`.")
        journal.targets = {names[digest]: before for digest, before in journal.targets.items()}
        for reversal in journal.reversals:
            reversal.table = names[reversal.table]
        try:
            changes, marks = [*self._changes(journal)], marks_for(journal, last, self.attempt)
        except FileNotFoundError:
            raise left_the_store(self.run_id) from None
        revision, now = secrets.token_hex(16), datetime.now(UTC)
        ledger = {name: self._amendment(name, it, marks, revision, now) for name, it in journal.targets.items()}
        return Publication(states, changes, ledger)

    def _changes(self, journal: Journal) -> Iterator[Change]:
        for change in map(self._restore, _in_order(journal.reversals)):
            before, now = journal.targets[change.table].head, self._states[change.table].entry.head
            if before and before.mirrored and change.reshape and not change.reversal.companion:
                yield replace(change, new_key=key_for(now, None if before.versioning else before.mirrored))
            elif before and now and isinstance(change.reversal.before, StagedRows):
                # Their types may be narrower than the table's were.
                yield replace(change, reshape=not before.columns.items() <= now.columns.items())
            else:
                yield change
        for name, before_load in journal.targets.items():
            flow, head = self._targets[name].leader, before_load.head
            yield from (RestoreFile(name, *each, before_load.count) for each in reversed(before_load.editions))
            if before_load.is_derived and head and head.batches:
                where = partial(self.attempt.run.job.where, "outputs", flow.name)
                yield Derive(flow.name, name, _former_query(flow, head), {}, head.window, where, reshape=True)
            elif before_load.is_derived:
                yield self._restore(Reversal(table=name))

    def _restore(self, reversal: Reversal) -> Restore:
        saved: dict[str, Saved] = {}
        keys, before, after = (
            saved.setdefault(repr(it), self._saved(it)) if it else None
            for it in (reversal.keys, reversal.before, reversal.after)
        )
        output, table = self._targets[reversal.table].leader.name, reversal.table
        reshape, nothing = bool(before and not keys), Rows("", {}, 0)
        return Restore(
            output, table, nothing, reshape=reshape, reversal=reversal, keys=keys, before=before, after=after
        )

    def _saved(self, kept: Image | StagedRows) -> Saved:
        if isinstance(kept, StagedRows):
            if not ((staged := self._staged(kept)) and staged.rows):
                raise left_the_store(self.run_id)
            return Saved(staged.rows.for_table(self.attempt.fetch_from(kept.run), staged.tags), None)
        if kept.count is None:
            return Saved(None, kept)
        columns = {f"c{index}": "VARCHAR" for index in range(len(kept.columns))}
        if not kept.file:
            nulls = ", ".join(f"cast(null as VARCHAR) as {name}" for name in columns)
            return Saved(Rows(f"select {nulls} limit 0", columns, 0), kept)
        file = self.attempt.fetch_from(self.run_id)(kept.file)
        return Saved(saved_rows(file, len(columns), kept.count), kept)

    def _staged(self, kept: StagedRows) -> Staged | None:
        if kept.run not in self._outputs:
            run = Run(self.attempt.run.workspace, kept.run)
            built, mirror = run.manifest(TRANSFORM, Transformed), run.manifest(extract_step(MIRROR), ExtractedMirror)
            self._outputs[kept.run] = (mirror.staged if mirror else {}) | (built.staged if built else {})
        return self._outputs[kept.run].get(kept.output)

    def _amendment(self, name: str, before: Before, marks: Sequence[Undone], revision: str, now: datetime) -> Amendment:
        """The marks of earlier undos stay. Rows that were read before now are stale, as a cursor has gone back."""
        target, entry = self._targets[name], self._states[name].entry
        current = entry.head or entry.file_head
        former: Head | FileHead = (before.head or blank_head(target)) if entry.head else before.file_head or FileHead()
        assert current
        undone = [*{it.run: it for it in (*former.undone, *current.undone, *marks)}.values()][-_MOST_MARKS:]
        put = {item: it for item, it in before.deliveries.items() if it}
        amendment = Amendment(None, put, frozenset(before.deliveries.keys() - put.keys()))
        if isinstance(former, FileHead):
            return replace(amendment, file_head=former.model_copy(update={"undone": undone}))
        assert entry.head
        fields = {"undone": undone, "revision": revision, "read_at": now, "owner": target.owner}
        if entry.head.repaired_at not in (None, former.repaired_at):  # what it has added stays, and was not counted
            fields |= {"repaired_at": entry.head.repaired_at, "loaded_rows": None}
        return replace(amendment, head=former.model_copy(update=fields | {"project": entry.head.project}))

    def _in_known_columns(self, diff: Difference, output: str) -> Difference:
        """A column that the undone run no longer filled is not shown, as nothing says whether it was personal."""
        built = Run(self.attempt.run.workspace, self.run_id).manifest(TRANSFORM, Transformed)
        if not (built and output in built.built):
            return diff
        known = {it.lower() for it in (*built.built[output].columns, VALID_FROM, VALID_TO)}

        def kept(values: dict[str, Value]) -> dict[str, Value]:
            return {name: it for name, it in values.items() if name.lower() in known}

        rows = [RowChange(before=it.before and kept(it.before), after=it.after and kept(it.after)) for it in diff.rows]
        return diff.model_copy(update={"rows": rows, "sums": kept(diff.sums)})

    def _report(self, publication: Publication, effects: Sequence[Effect], differences: dict[str, Difference]) -> None:
        reports: dict[str, OutputReport] = {}
        for name in publication.ledger:
            flow = self._targets[name].leader
            shown = flow.output.file or flow.table
            reports[flow.name] = OutputReport(
                target=mask(shown),
                target_digest=digest_of(shown),
                mode="undo",
                status="published",
                diff=self._in_known_columns(differences[name], flow.name) if name in differences else None,
            )
        for change, effect in zip(publication.changes, effects, strict=True):
            report = reports[change.output]
            report.inserted += effect.inserted
            report.updated += effect.updated
            report.deleted += effect.deleted
            report.produced = report.published = report.inserted + report.updated
        self.attempt.manifest.outputs |= reports
