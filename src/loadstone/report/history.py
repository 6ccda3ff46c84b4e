"""What a pipeline's runs add up to: its last good data, its gaps, and whether it is overdue."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import pairwise

from loadstone.errors import Invalid, Problem
from loadstone.records import RunRecord, Status
from loadstone.spec.pipeline import After
from loadstone.spec.project import Job
from loadstone.windows import Window, joined
from loadstone.workspace.retention import covered_by_removed_runs
from loadstone.workspace.store import Store

_TIME_TO_RUN = timedelta(minutes=15)


@dataclass(frozen=True)
class History:
    job: Job
    records: list[RunRecord]
    """The runs that the store still has, newest first, without dry runs."""
    covered: list[Window]
    """The stretches of time that runs have loaded, oldest first."""
    now: datetime

    @classmethod
    def read(cls, job: Job, store: Store, now: datetime | None = None) -> "History":
        records = [record for record in store.all_records() if not record.dry_run]
        done = [record.window for record in records if record.covers_its_window]
        return cls(job, records, joined([*done, *covered_by_removed_runs(store)]), now or datetime.now(UTC))

    @property
    def last_good(self) -> RunRecord | None:
        return next((record for record in self.records if record.counts_as_good), None)

    @property
    def freshest(self) -> RunRecord | None:
        """The latest good run of the newest window. After a backfill, that is not the last good run."""
        good = (record for record in self.records if record.counts_as_good)
        return max(good, key=lambda record: (record.window.end, record.id), default=None)

    @property
    def due(self) -> Window | None:
        """The latest window that a scheduled run should have done by now, with its wait and its retries."""
        allowed = time_allowed(self.job)
        return None if allowed is None else last_fired(self.job, self.now - allowed)

    @property
    def is_overdue(self) -> bool:
        if self.due is None:
            return False
        if self.covered:
            return self.covered[-1].end < self.due.end
        file = self.job.project.pipeline_files().get(self.job.name)
        return bool(self.records) or (
            file is not None and file.stat().st_mtime < self.job.calendar.due(self.due).timestamp()
        )

    def lateness(self, window: Window) -> Problem | None:
        """Why a window that should be done is not. If its run has failed, that run's own cause says more."""
        latest_try = next((record for record in self.records if record.window == window), None)
        if (self.covered and self.covered[-1].end >= window.end) or (
            latest_try and latest_try.status is not Status.RUNNING
        ):
            return None
        hint = (
            "Its run has not ended." if latest_try else "See that the scheduler is running, and the DAG is switched on."
        )
        return Problem(f"The window {window} should be done by now.", hint)

    @property
    def gaps(self) -> list[Window]:
        """The stretches since the first published window that no good run has done."""
        if not self.covered or not self.job.every_window_counts:
            return []
        zone, due = self.job.calendar.timezone, self.due
        gaps = [Window(earlier.end, later.start, zone) for earlier, later in pairwise(self.covered)]
        return [*gaps, Window(self.covered[-1].end, due.end, zone)] if due and self.is_overdue else gaps


def time_allowed(job: Job) -> timedelta | None:
    """How long after the schedule fires a run may end, with its wait and its retries. None if no schedule starts it."""
    pipeline, retries = job.pipeline, job.pipeline.retries
    before: timedelta | None = timedelta() if pipeline.schedule else None
    if isinstance(pipeline.schedule, After):
        try:
            before = time_allowed(job.project.job(pipeline.schedule.after))
        except Invalid:
            before = timedelta()
    if before is None:
        return None
    waits = (source.longest_wait or timedelta() for source in pipeline.sources.values())
    pauses: timedelta = retries.delay * (2 ** min(retries.count, 10) - 1 if retries.backoff else retries.count)
    return before + max(waits, default=timedelta()) + pauses + (pipeline.timeout or _TIME_TO_RUN)


def last_fired(job: Job, moment: datetime) -> Window | None:
    """The latest window for which the schedule had fired at that moment, unless it lies before `start`."""
    window = job.calendar.latest_closed(moment)
    window = window if job.calendar.due(window) <= moment else job.calendar.before(window)
    return None if job.pipeline.start and window.date < job.pipeline.start else window
