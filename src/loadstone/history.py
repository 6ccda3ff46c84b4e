"""What a pipeline's runs add up to: its last good data, its gaps, and whether it is overdue."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import pairwise

from loadstone.records import RunRecord
from loadstone.spec import templates
from loadstone.spec.lineage import Flow
from loadstone.spec.outputs import Mode
from loadstone.spec.project import Job
from loadstone.spec.sources import Feed
from loadstone.steps.retention import covered_by_removed_runs, joined
from loadstone.store import Store
from loadstone.windows import Window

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
        pipeline, calendar = self.job.pipeline, self.job.calendar
        if pipeline.schedule is None:
            return None
        waits = (getattr(source, "wait", None) or timedelta() for source in pipeline.sources.values())
        retries = pipeline.retries
        pauses = retries.delay * (2 ** min(retries.count, 10) - 1 if retries.backoff else retries.count)
        cutoff = self.now - max(waits, default=timedelta()) - pauses - (pipeline.timeout or _TIME_TO_RUN)
        window = calendar.latest_closed(cutoff)
        window = window if calendar.due(window) <= cutoff else calendar.before(window)
        return None if pipeline.start and window.date < pipeline.start else window

    @property
    def is_overdue(self) -> bool:
        if self.due is None:
            return False
        if self.covered:
            return self.covered[-1].end < self.due.end
        file = self.job.project.files().get(self.job.name)
        return bool(self.records) or (
            file is not None and file.stat().st_mtime < self.job.calendar.due(self.due).timestamp()
        )

    @property
    def gaps(self) -> list[Window]:
        """The stretches since the first published window that no good run has done."""
        if not self.covered or not every_window_counts(self.job):
            return []
        zone, due = self.job.calendar.timezone, self.due
        gaps = [Window(earlier.end, later.start, zone) for earlier, later in pairwise(self.covered)]
        return [*gaps, Window(self.covered[-1].end, due.end, zone)] if due and self.is_overdue else gaps


def every_window_counts(job: Job) -> bool:
    """Whether a window that was missed leaves a hole. The next run of a snapshot or an increment makes up for it."""
    return any(keeps_each_window(job, flow) for flow in job.flows.values())


def keeps_each_window(job: Job, flow: Flow) -> bool:
    reads_by_window = (
        flow.feed is Feed.WINDOWED
        or (flow.feed is Feed.SNAPSHOT and bool(flow.window_names))
        or any(templates.window_names(job.pipeline.sources[name].address) for name in flow.sources)
    )
    file = flow.output.file
    return reads_by_window and (bool(templates.window_names(file)) if file else flow.mode is not Mode.REPLACE)
