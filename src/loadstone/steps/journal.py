"""Writes the journal of a commit, by which `undo` can take it back. `load` calls this."""

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import TypeVar

from loadstone.ledger import Amendment, Entry, FileHead, Head, LastLoad
from loadstone.ledger.journal import Before, Journal, Reversal, StagedRows
from loadstone.modes.base import Planned, Unchanged
from loadstone.modes.targets import Target
from loadstone.ports.publishing import Change, Derive, Publication, PutFile
from loadstone.ports.writes import Write
from loadstone.records import digest_of
from loadstone.steps.staged_run import StagedRun
from loadstone.steps.undone import still_undone
from loadstone.workspace.store import Store
from loadstone.workspace.workspace import Outlet

AnyHead = TypeVar("AnyHead", Head, FileHead)


def read_journal(store: Store, last: LastLoad) -> Journal | None:
    return (store.runs / last.run).read(_file_of(last.journal), Journal)


def journals_of(store: Store, run_id: str) -> list[Journal]:
    folder = store.runs / run_id / "undo"
    return [it for name in folder.names() if name.endswith(".json") and (it := folder.read(name, Journal))]


def _file_of(name: str) -> str:
    return f"undo/{name}.json"


class StoreKeeper:
    """For one try at one commit."""

    def __init__(
        self, outlet: Outlet, publication: Publication, outcomes: Sequence[tuple[StagedRun, str, Planned | Unchanged]]
    ) -> None:
        self._planned = {id(it.change): (run, name) for run, name, it in outcomes if isinstance(it, Planned)}
        self._runs = [*{id(run): run for run, _, _ in outcomes}.values()]
        attempt, now = max(self._runs, key=lambda it: it.attempt.run.id).attempt, datetime.now(UTC)
        self._run, self._publication = attempt.run, publication
        self.name, self._attempt = secrets.token_hex(8), attempt
        self.until, self._at = now + attempt.run.job.project.settings.keep, now
        self._targets, self._copies = {it.name: it for it in outlet.targets.values()}, outlet.copies
        self._ledger = dict(publication.ledger)
        self._changes: dict[str, list[Change]] = {}
        for change in publication.changes:
            if (name := change.table if isinstance(change, Write | Derive) else change.output) in publication.ledger:
                self._changes.setdefault(name, []).append(change)

    @property
    def scratch(self) -> Path:
        return self._attempt.scratch

    def publication(self) -> Publication:
        """In which each target that changes names the journal."""
        last = LastLoad(run=self._run.id, journal=self.name, at=self._at)
        ledger = self._ledger
        for name in self._changes:
            it = ledger[name]
            ledger[name] = replace(it, head=self._signed(it.head, last), file_head=self._signed(it.file_head, last))
        return replace(self._publication, ledger=ledger, keeper=self if self._changes else None)

    def _signed(self, head: AnyHead | None, last: LastLoad) -> AnyHead | None:
        return head and head.model_copy(update={"last_load": last, "undone": still_undone(head.undone, self._runs)})

    def staged(self, change: Write) -> StagedRows | None:
        run, name = self._planned.get(id(change), (None, ""))
        rows = run.lasting_rows(name) if run and change.stores_rows_as_staged else None
        is_as_staged = rows and rows.count == change.rows.count
        return StagedRows(run=run.attempt.run.id, output=name) if run and is_as_staged else None

    def is_replaced(self, table: str) -> bool:
        return not (table in self._copies or self._targets[table].leader.mode.keeps_earlier_rows)

    def former(self, table: str) -> Reversal | None:
        head = self._publication.expected[table].entry.head
        journal = read_journal(self._run.store, head.last_load) if head and head.last_load else None
        own = (it for it in (journal.reversals if journal else ()) if it.table == digest_of(table))
        return next((it for it in own if not it.scope), None)

    def keep(self, local: Path) -> str:
        return self._run.folder.put(local, f"undo/{local.name}")

    def close(self, reversals: Sequence[Reversal], unkept: str | None = None) -> Mapping[str, Amendment]:
        unnamed = [it.model_copy(update={"table": digest_of(it.table)}) for it in reversals]
        if (reversals or not unkept) and not self._runs[-1].is_news(unnamed, self._publication.expected):
            return self._publication.ledger
        ledger, runs = self._ledger, sorted(it.attempt.run.id for it in self._runs)
        targets = {digest_of(name): self._before(self._targets[name], ledger[name]) for name in self._changes}
        journal = Journal(runs=runs, targets=targets, reversals=unnamed, unkept=unkept)
        self._run.folder.write(_file_of(self.name), journal)
        return ledger

    def _before(self, target: Target, amendment: Amendment) -> Before:
        """An adoption is not undone, nor is the emptying of a table by hand."""
        state, changes = self._publication.expected[target.name], self._changes[target.name]
        entry = target.known(state) if state.provenance else Entry() if state.lost_its_rows else state.entry
        touched = {*amendment.put, *amendment.drop}
        if entry is not state.entry:
            touched = {*amendment.put, *(state.entry.deliveries.keys() - amendment.drop), *entry.deliveries}
        return Before(
            head=entry.head,
            file_head=entry.file_head,
            deliveries={name: entry.deliveries.get(name) for name in touched},
            editions=[(entry.editions.get(it.path), it.edition) for it in changes if isinstance(it, PutFile)],
            count=entry.file_counts.get(target.name),
            is_derived=isinstance(changes[0], Derive),
        )
