"""Finds a table that lacks what a run has published: it was emptied, restored, or is another one. For `Holdings`."""

from collections.abc import Sequence
from datetime import datetime

from loadstone import commands
from loadstone.errors import Problem
from loadstone.modes.targets import Target
from loadstone.ports.publishing import TargetState
from loadstone.records import OutputReport, RunRecord
from loadstone.windows import Window


def published_to(record: RunRecord, target: Target) -> list[OutputReport]:
    reports = (record.outputs.get(flow.name) for flow in target.flows)
    return [it for it in reports if it and it.status == "published"]


def lag_of(target: Target, state: TargetState, records: Sequence[RunRecord]) -> Problem | None:
    """The records are the newest first. A window that the ledger does not list at all is a gap, and not told here."""
    table, published = target.leader.table, [it for it in records if published_to(it, target)]
    if refill := target.refusal_to_refill(state):
        return Problem(f"The table {table} was {state.loss}.", refill.hint)
    if state.lost_its_rows:
        return Problem(f"The table {table} was {state.loss}.", _hint(target, next(iter(published), None)))
    if record := _first_undone(target, state, published):
        message = (
            f"The table {table} lacks what the run {record.id} published, as after a restore or an edit of `table`."
        )
        return Problem(message, _hint(target, record))
    return None


def _first_undone(target: Target, state: TargetState, published: Sequence[RunRecord]) -> RunRecord | None:
    """A run reads after it has started, so the ledger that has its rows has a later time."""
    head = state.entry.head
    if not all(flow.sources for flow in target.flows):  # with nothing to read, the ledger has no such time
        return None
    if not target.leader.keeps_each_window:
        return next((it for it in published[:1] if not head or head.read_at < it.started), None)
    read_at: dict[Window, datetime] = {}
    for each in state.entry.deliveries.values():
        read_at[each.window] = max(each.read_at, read_at.get(each.window, each.read_at))
    return next((it for it in published if read_at.get(it.window, it.started) < it.started), None)


def _hint(target: Target, record: RunRecord | None) -> str:
    command = commands.rerun(record) if record and target.leader.reach.by_window else commands.run(target.owner)
    return f"Load it again with `{command}`."
