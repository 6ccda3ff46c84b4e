"""Turns staged batches and the state of their tables into one publication."""

import hashlib
import uuid
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import Any

from loadstone import sqltext
from loadstone.checks import Subject
from loadstone.ledger import Amendment, Entry, Head
from loadstone.modes.arrivals import with_moves
from loadstone.modes.batch import ALREADY_COMMITTED, NOTHING_NEW, Batch, Origin
from loadstone.modes.table_load import TableLoad
from loadstone.modes.targets import Target
from loadstone.ports.publishing import (
    Derive,
    Everything,
    Publication,
    TableState,
    Write,
)
from loadstone.spec.lineage import Flow
from loadstone.spec.queries import reads_the_clock

_REMEMBERED_BATCHES = 100


class Plan:
    """Each `write` or `derive` adds a change, or gives the reason why none is needed."""

    def __init__(
        self, targets: Mapping[str, Target], states: Mapping[str, TableState], *, adopt: bool, full_refresh: bool
    ) -> None:
        self._targets, self._states, self._full_refresh = targets, states, full_refresh
        self._entries = {
            target.table: target.admit(states[target.table], adopt=adopt, full_refresh=full_refresh)
            for target in targets.values()
        }
        self._revision = uuid.uuid4().hex
        self._changes: list[Write | Derive] = []

    def write(self, batch: Batch) -> str | None:
        target = self._targets[batch.flow.name]
        entry = self._entries[target.table]
        if entry.head and batch.origin.batch in entry.head.batches and not self._has_changed(target):
            return ALREADY_COMMITTED
        refresh = self._starts_refresh(target)
        planned = TableLoad(target, batch, Entry() if refresh else entry, self._states[target.table].has_rows)
        if batch.rows is None or (reason := planned.needless()):
            self._entries[target.table] = with_moves(entry, batch.intake)
            return NOTHING_NEW if batch.rows is None else reason
        erase = Everything() if refresh else planned.erase(batch.rows)
        merge, merges = planned.merge(after_erasing=erase), planned.merge(after_erasing=None) is not None
        self._changes.append(
            Write(batch.flow.name, target.table, batch.rows, erase, merge, refresh, batch.is_redone, merges)
        )
        head = self._next_head(target, batch.origin, planned.entry.head, **planned.head_fields())
        deliveries = planned.deliveries(former=entry.deliveries)
        self._entries[target.table] = with_moves(Entry(head, deliveries), batch.intake)
        return None

    def derive(self, flow: Flow, origin: Origin, reads: set[str] | None, where: Callable[..., str]) -> str | None:
        """`reads` holds the tables of its query if this pipeline loads them all, and is None otherwise."""
        target = self._targets[flow.name]
        head = self._entries[target.table].head
        changed = {change.table for change in self._changes}
        if any(table not in changed and not self._states[table].exists for table in reads or ()):
            return "its tables have not been loaded yet"
        refresh = self._starts_refresh(target)
        # The query reads whole tables, so it is bound to the newest window also when an old one is backfilled.
        window = head.window if head and origin.is_older_than(head.window, head.read_at) else origin.window
        sql = flow.output.warehouse_sql or ""
        # A check that has changed, or that looks at the window, can fail though the rows are the same.
        rules = Subject(flow.name, window, None).rules(flow.output.checks)
        queries = "\n".join([sqltext.bind(sql, window.parameters), *(f"{it.warn} {it.sql}" for it in rules)])
        digest = hashlib.sha256(queries.encode()).hexdigest()
        if head and not changed and not refresh and self._states[target.table].exists:
            if origin.batch in head.batches:
                return ALREADY_COMMITTED
            same_query = head.query == digest and not reads_the_clock(queries)
            if reads and same_query and all(self._was_loaded_before(table, head) for table in reads):
                return NOTHING_NEW
        mended = any(change.mended for change in self._changes)
        self._changes.append(Derive(flow.name, target.table, sql, flow.output.checks, window, where, refresh, mended))
        built_at = datetime.now(UTC)
        self._entries[target.table] = Entry(self._next_head(target, origin, head, query=digest, read_at=built_at))
        return None

    def publication(self) -> Publication:
        """It has no ledger entries if there is nothing to commit."""
        ledger = {}
        for target in self._targets.values():
            before, after = self._states[target.table].entry, self._entries[target.table]
            if after.head and (after != before or after.head.owner != target.owner):
                ledger[target.table] = Amendment(
                    after.head.model_copy(update={"owner": target.owner, "revision": self._revision}),
                    put={name: it for name, it in after.deliveries.items() if before.deliveries.get(name) != it},
                    drop=frozenset(before.deliveries.keys() - after.deliveries.keys()),
                )
        return Publication(self._states, self._changes, ledger)

    def _has_changed(self, target: Target) -> bool:
        return any(change.table == target.table for change in self._changes)

    def _starts_refresh(self, target: Target) -> bool:
        return self._full_refresh and not self._has_changed(target)

    def _was_loaded_before(self, table: str, derived: Head) -> bool:
        head = self._entries[table].head
        return head is not None and head.read_at <= derived.read_at

    def _next_head(self, target: Target, origin: Origin, head: Head | None, **fields: Any) -> Head:
        stays = head is not None and origin.is_older_than(head.window, head.read_at)
        return Head.model_validate(
            (head.model_dump() if head else {})
            | {
                "owner": target.owner,
                "revision": self._revision,
                "batches": [*(head.batches if head else []), origin.batch][-_REMEMBERED_BATCHES:],
                "read_at": max(head.read_at, origin.read_at) if head else origin.read_at,
                "window": head.window if head and stays else origin.window,
                "mode": target.leader.mode,
                "feed": target.leader.feed,
                "key": target.leader.output.key,
            }
            | fields
        )
