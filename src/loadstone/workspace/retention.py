"""Clears old runs out of the store, and remembers which windows they covered."""

import logging
import secrets
from collections import defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta

from loadstone.errors import LoadstoneError
from loadstone.records import RunRecord, Status, Stored
from loadstone.windows import Window, joined
from loadstone.workspace.stand_in_notes import Notes, with_runs
from loadstone.workspace.store import Store, first_id_at
from loadstone.workspace.successors import forget_expired_successors

_LONGEST_RUN = timedelta(days=7)
"""Until then, a run that has not ended, or that Airflow may try again, counts as live."""
_COVERED = "covered"
_ANY_OUTPUT = "*"


class Coverage(Stored):
    """What the removed runs had done."""

    stretches: list[Window]
    idle: dict[str, list[Window]] | None = None
    """By output, the stretches in which it got nothing. Version 0.1 did not note them, so all its stretches count."""
    stand_ins: Notes = {}

    def idle_for(self, output: str) -> list[Window]:
        idle = self._idle
        return [*idle.get(output, []), *idle.get(_ANY_OUTPUT, [])]

    @classmethod
    def joined(cls, parts: Iterable["Coverage"]) -> "Coverage":
        stretches, idle = [], defaultdict[str, list[Window]](list)
        stand_ins: Notes = {}
        for part in parts:
            stand_ins |= part.stand_ins
            stretches += part.stretches
            for output, windows in part._idle.items():
                idle[output] += windows
        return cls(
            stretches=joined(stretches), idle={output: joined(it) for output, it in idle.items()}, stand_ins=stand_ins
        )

    @property
    def _idle(self) -> dict[str, list[Window]]:
        return {_ANY_OUTPUT: self.stretches} if self.idle is None else self.idle


def clean_store(store: Store, keep: timedelta) -> None:
    """Never fails a run: its data is published by now, and the next run cleans again."""
    try:
        _clean(store, keep, datetime.now(UTC))
    except (OSError, LoadstoneError) as error:
        logging.getLogger(__name__).warning("The store could not be cleaned: %s", error)


def covered_by_removed_runs(store: Store) -> Coverage:
    return _read_coverage(store, (store.folder / _COVERED).names())


def _clean(store: Store, keep: timedelta, now: datetime) -> None:
    old = [run_id for run_id in store.runs.names()[:-1] if run_id < first_id_at(now - keep)]
    if not old:
        return
    last_good = next((record.id for record in store.records() if record.counts_as_good), "")
    records = {run_id: store.find(run_id) for run_id in old if run_id != last_good}
    expired = {
        run_id: record
        for run_id, record in records.items()
        if (_has_expired(record, now, keep, last_good) if record else run_id < first_id_at(now - _LONGEST_RUN))
    }
    _remember(
        store, [record for record in expired.values() if record and (record.covers_its_window or record.committed)]
    )
    for run_id in expired:
        store.runs.remove(run_id)
    forget_expired_successors(store)


def _has_expired(record: RunRecord, now: datetime, keep: timedelta, last_good: str) -> bool:
    if record.failed_step == "load" and record.id > last_good:
        return False  # it may hold a file that is committed but not yet in place
    # In Airflow, retries, `then` steps and alerts still read a run after it has ended.
    may_be_live = record.status is Status.RUNNING or record.airflow_run_id is not None
    grace = _LONGEST_RUN if may_be_live and not record.status.good else timedelta(days=1 if may_be_live else 0)
    return (record.finished or record.started) < now - max(keep, grace)


def _remember(store: Store, records: list[RunRecord]) -> None:
    """The new file is written before those that it sums up are removed, so racing cleaners lose nothing."""
    if records:
        folder = store.folder / _COVERED
        names = folder.names()
        new = [
            Coverage(stretches=[it.window], idle={name: [it.window] for name in it.idle_outputs})
            for it in records
            if it.covers_its_window
        ]
        summed = Coverage.joined([*new, _read_coverage(store, names)])
        summed.stand_ins = with_runs(summed.stand_ins, store, records)
        folder.write(f"{secrets.token_hex(8)}.json", summed)
        for name in names:
            folder.remove(name)


def _read_coverage(store: Store, names: list[str]) -> Coverage:
    return Coverage.joined(filter(None, ((store.folder / _COVERED).read(name, Coverage) for name in names)))
