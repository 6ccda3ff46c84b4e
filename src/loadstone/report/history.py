"""What a pipeline's runs and its ledger add up to: its last good data, its gaps, and whether it is overdue."""

from collections.abc import Sequence
from dataclasses import field, replace
from datetime import UTC, datetime, timedelta
from functools import cache
from itertools import pairwise

from loadstone.databases.waiting import waiting_at_most
from loadstone.errors import Invalid, LoadstoneError, Problem
from loadstone.frozen import frozen
from loadstone.records import RunRecord, Status
from loadstone.report.holdings import Holdings
from loadstone.spec.pipeline import Pipeline
from loadstone.spec.project import Job
from loadstone.windows import Window, joined, without
from loadstone.workspace.processes import as_they_ended, is_airflow_silent
from loadstone.workspace.retention import Coverage, covered_by_removed_runs
from loadstone.workspace.run import plainly
from loadstone.workspace.set_aside import Note, Notes
from loadstone.workspace.store import Store
from loadstone.workspace.verification import Verification
from loadstone.workspace.waiting_note import Waiting
from loadstone.workspace.workspace import Workspace

_TIME_TO_RUN = timedelta(minutes=15)
_LONGEST_RUN = timedelta(days=1)
"""After that, a run of Airflow that has not ended counts as killed."""
_SECONDS_FOR_THE_LEDGER = 15


@frozen
class History:
    job: Job
    records: list[RunRecord]
    """The runs that the store still has, newest first, without dry runs."""
    covered: list[Window]
    """The stretches of time that are loaded, oldest first."""
    now: datetime
    removed: Coverage
    """What the runs that the store no longer has had covered."""
    held: Holdings = field(default_factory=Holdings)
    """Empty if the ledger was not asked, or did not answer."""
    ledger_problem: Problem | None = None
    """Why the ledger could not be asked, so that all else is only what the runs say."""
    set_aside: list[Note] = field(default_factory=list)
    """What is wrong with each file that waits to be fixed."""
    waiting: Waiting | None = None
    has_stopped_waiting: bool = False
    """Whether no task looks for the files of `waiting` any more."""
    undoing: list[RunRecord] = field(default_factory=list)
    """The undos and the runs that they took back, newest first. They are not among `records`."""
    verification: Verification | None = None

    @classmethod
    def read(cls, job: Job, store: Store, now: datetime | None = None, *, for_alerts: bool = False) -> "History":
        """By the runs alone, for questions about runs. It asks no warehouse.

        Airflow's silence may only be a queue or the pause before a retry, so `for_alerts` it fails no run.
        """
        return cls.of_runs(job, store, store.all_records(), now, for_alerts=for_alerts)

    @classmethod
    def of_runs(
        cls, job: Job, store: Store, stored: list[RunRecord], now: datetime | None = None, *, for_alerts: bool = False
    ) -> "History":
        now = now or datetime.now(UTC)
        is_silent = cache(lambda: not for_alerts and is_airflow_silent(store, now))
        longest = max(_LONGEST_RUN, time_allowed(job) or timedelta(), job.pipeline.timeout or timedelta())
        records = [*as_they_ended([it for it in stored if not it.dry_run], store, now, longest, is_silent)]
        undoing = [it for it in records if it.is_about_undoing]
        records = [it for it in records if not it.is_about_undoing]
        done = [record.window for record in records if record.covers_its_window]
        removed = covered_by_removed_runs(store)
        covered = joined(map(job.calendar.in_own_zone, [*done, *removed.stretches]))
        set_aside, waiting = Notes(store).open(job), _waiting(store, records, now)
        return cls(
            job,
            records,
            covered,
            now,
            removed,
            set_aside=set_aside,
            waiting=waiting,
            has_stopped_waiting=bool(waiting) and is_silent(),
            undoing=undoing,
            verification=Verification.last(store),
        )

    @classmethod
    def of(
        cls, workspace: Workspace, now: datetime | None = None, unreachable: dict[str, Problem] | None = None
    ) -> "History":
        return cls.read(workspace.job, workspace.store, now).with_ledger(workspace, unreachable)

    @classmethod
    def for_a_run(cls, workspace: Workspace, seconds: float = _SECONDS_FOR_THE_LEDGER) -> "History":
        """For `covered` and `gaps`. It reads few deliveries, so its `held` says little of single windows."""
        return cls.read(workspace.job, workspace.store).with_ledger(workspace, seconds=seconds, about=())

    def with_ledger(
        self,
        workspace: Workspace,
        unreachable: dict[str, Problem] | None = None,
        seconds: float = _SECONDS_FOR_THE_LEDGER,
        *,
        about: Sequence[Window] | None = None,
    ) -> "History":
        """`unreachable` remembers, from one pipeline to the next, the warehouses not to wait for.

        With `about`, it reads the deliveries of those windows and few others. A `State` needs those of the records.
        """
        job, unreachable = self.job, {} if unreachable is None else unreachable
        if job.loads_tables and job.pipeline.to in unreachable:
            return replace(self, ledger_problem=unreachable[job.pipeline.to])
        try:
            with waiting_at_most(seconds):
                held = Holdings.read(workspace, self.records, self.removed, about)
        except LoadstoneError as error:
            cause = plainly(error).problems[0]
            problem = replace(cause, message=f"The ledger cannot be read, so gaps may be hidden. {cause.message}")
            unreachable |= {job.pipeline.to: problem} if error.retryable else {}
            return replace(self, ledger_problem=problem)
        return replace(self, covered=without([*self.covered, *held.loaded], held.lacking), held=held)

    @property
    def all_runs(self) -> list[RunRecord]:
        return sorted([*self.records, *self.undoing], key=lambda it: it.id, reverse=True)

    @property
    def last_good(self) -> RunRecord | None:
        return next((record for record in self.records if record.counts_as_good), None)

    def is_undone(self, record: RunRecord) -> bool:
        """Whether it ended well, and yet this warehouse lacks its rows."""
        written = {name for name, it in record.outputs.items() if it.status == "published"}
        is_lacking = any(map(self.job.calendar.in_own_zone(record.window).overlaps, self.held.lacking))
        return record.status.good and (is_lacking or (bool(written) and written <= self.held.emptied))

    def has_loaded(self, record: RunRecord) -> bool:
        return record.covers_its_window or record.committed or record.id in self.held.readers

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
        latest_try = next((it for it in self.records if it.window == window and not it.is_idle_refresh), None)
        if (self.covered and self.covered[-1].end >= window.end) or (
            latest_try and latest_try.status is not Status.RUNNING
        ):
            return None
        hint = "See that the scheduler is running, and the DAG is switched on."
        hint = "Its run has not ended." if latest_try or (self.waiting and not self.has_stopped_waiting) else hint
        return Problem(f"The window {window} should be done by now.", hint)

    @property
    def gaps(self) -> list[Window]:
        """The stretches since the first published window that are not loaded."""
        if not self.job.every_window_counts:
            return []
        zone, due = self.job.calendar.timezone, self.due
        gaps = [Window(earlier.end, later.start, zone) for earlier, later in pairwise(self.covered)]
        gaps += [Window(self.covered[-1].end, due.end, zone)] if self.covered and due and self.is_overdue else []
        return joined([*gaps, *self.held.lacking])


def _waiting(store: Store, records: list[RunRecord], now: datetime) -> Waiting | None:
    """The note stays in the store after the wait has ended."""
    note = Waiting.read(store)
    if not note or now > note.until + _TIME_TO_RUN:
        return None
    ended = (it.airflow_run_id == note.airflow_run_id or (it.window == note.window and it.committed) for it in records)
    return None if any(ended) else note


def time_allowed(job: Job) -> timedelta | None:
    """How long after the schedule fires a run may end, with its wait and its retries. None if no schedule starts it."""
    try:
        chain = [*job.ancestors.values(), job]
    except Invalid:
        return _own_time(job.pipeline)
    if not all(each.pipeline.schedule for each in chain):
        return None
    allowed: dict[str, timedelta] = {}
    for each in chain:
        before = max((allowed[name] for name in each.pipeline.upstreams), default=timedelta())
        allowed[each.name] = before + _own_time(each.pipeline)
    return allowed[job.name]


def _own_time(pipeline: Pipeline) -> timedelta:
    retries = pipeline.retries
    waits = (source.longest_wait or timedelta() for source in pipeline.sources.values())
    pauses: timedelta = retries.delay * (2 ** min(retries.count, 10) - 1 if retries.backoff else retries.count)
    return max(waits, default=timedelta()) + pauses + (pipeline.timeout or _TIME_TO_RUN)


def last_fired(job: Job, moment: datetime) -> Window | None:
    """The latest window for which the schedule had fired at that moment, unless it lies before `start`."""
    window = job.calendar.latest_closed(moment)
    window = window if job.calendar.due(window) <= moment else job.calendar.before(window)
    return None if job.pipeline.start and window.date < job.pipeline.start else window
