"""Clears old runs out of the store, and remembers which windows they covered."""

import logging
import secrets
from datetime import UTC, datetime, timedelta

from loadstone.errors import LoadstoneError
from loadstone.records import RunRecord, Status, Stored
from loadstone.windows import Window, joined
from loadstone.workspace.store import Store, first_id_at
from loadstone.workspace.successors import forget_expired_successors

_LONGEST_RUN = timedelta(days=7)
"""Until then, a run that has not ended, or that Airflow may try again, counts as live."""
_COVERED = "covered"


class Coverage(Stored):
    stretches: list[Window]


def clean_store(store: Store, keep: timedelta) -> None:
    """Never fails a run: its data is published by now, and the next run cleans again."""
    try:
        _clean(store, keep, datetime.now(UTC))
    except (OSError, LoadstoneError) as error:
        logging.getLogger(__name__).warning("The store could not be cleaned: %s", error)


def covered_by_removed_runs(store: Store) -> list[Window]:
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
    _remember(store, [record.window for record in expired.values() if record and record.covers_its_window])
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


def _remember(store: Store, windows: list[Window]) -> None:
    """The new file is written before those that it sums up are removed, so racing cleaners lose nothing."""
    if windows:
        folder = store.folder / _COVERED
        names = folder.names()
        folder.write(f"{secrets.token_hex(8)}.json", Coverage(stretches=joined(windows + _read_coverage(store, names))))
        for name in names:
            folder.remove(name)


def _read_coverage(store: Store, names: list[str]) -> list[Window]:
    found = ((store.folder / _COVERED).read(name, Coverage) for name in names)
    return [stretch for coverage in found if coverage for stretch in coverage.stretches]
