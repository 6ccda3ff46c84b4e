"""Where a pipeline stands with those that it runs after: which windows it may run, which it owes, and who holds it up.

Which windows a pipeline has is told by its ledger, through `History`. When it loaded them is told by its runs.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from datetime import UTC, datetime
from functools import cached_property
from itertools import accumulate

from loadstone import commands
from loadstone.databases.waiting import patience
from loadstone.errors import Blocked, Failed, Problem
from loadstone.frozen import frozen
from loadstone.records import RunRecord
from loadstone.report.history import History
from loadstone.spec.project import Job
from loadstone.spec.values import listed
from loadstone.windows import Window
from loadstone.workspace.manifests import BEGIN
from loadstone.workspace.workspace import Workspace

_NEVER = datetime.min.replace(tzinfo=UTC)


@frozen
class Wait:
    """Windows in a row for which a pipeline waits on the same upstreams."""

    pipeline: str
    first: Window
    last: Window
    on: list[str]
    cause: Job
    """One that can run them now: an upstream, or one that the upstream waits for in turn."""

    def continues(self, other: "Wait") -> bool:
        return other.last.end == self.first.start and other.on == self.on and other.cause is self.cause

    @property
    def stretch(self) -> Window:
        return replace(self.first, end=self.last.end)

    @property
    def problem(self) -> Problem:
        first = self.first if self.cause.every_window_counts else self.last
        return Problem(
            f"`{self.pipeline}` waits for {listed(self.on, 'and')} to load {self.stretch}.",
            f"To load it now, run `{commands.run_downstream(self.cause.name, first, self.last)}`.",
        )


class Chain:
    """One look at a pipeline and all before it. Each is read when it is first needed, and not again."""

    def __init__(self, job: Job, read: Callable[[Job], History]) -> None:
        self.job, self._read = job, read
        self._members: dict[str, _Member] = {}
        self._awaited: dict[tuple[str, Window], list[str]] = {}

    @classmethod
    def for_a_run(cls, workspace: Workspace, amend: Callable[[History], History] = lambda history: history) -> "Chain":
        """It waits for a busy warehouse as long as a load does."""

        def read(job: Job) -> History:
            return amend(History.for_a_run(Workspace(job, workspace.connections), patience()))

        return cls(workspace.job, read)

    def admit(self, window: Window) -> None:
        """Raises Blocked unless all upstreams have the window."""
        for wait in self.waits([window]):
            problem = replace(wait.problem, where=self.job.where("schedule"))
            ready = next((it for it in reversed(self._windows_upstream) if not self.awaited(it)), None)
            other = f" The latest window that can run is --date {ready.id}." if ready else ""
            raise Blocked(replace(problem, hint=problem.hint + other))

    def awaited(self, window: Window) -> list[str]:
        """The upstreams that lack a window, or have not run it since one of their own loaded it anew."""
        return self._awaited_by(self.job, window)

    def waits(self, windows: Iterable[Window]) -> list[Wait]:
        waits: list[Wait] = []
        for window in sorted(it for it in set(windows) if self.awaited(it)):
            cause = self.job
            while awaited := self._awaited_by(cause, window):
                cause = self.job.ancestors[awaited[0]]
            wait = Wait(self.job.name, window, window, self.awaited(window), cause)
            if waits and wait.continues(waits[-1]):
                wait = replace(wait, first=waits.pop().first)
            waits.append(wait)
        return waits

    def held_back(self) -> list[Window]:
        """The windows that one upstream has loaded, and that wait for another."""
        own = self._member(self.job)
        return [it for it in self._windows_to_follow() if self.awaited(it) and own.tried.of(it) < self.changed(it)]

    def owed(self) -> list[Window]:
        """The windows that all upstreams have, and that it has not tried since one of them was loaded."""
        own = self._member(self.job)
        return [
            it for it in self._windows_to_follow() if own.tried.serving(it) < self.changed(it) and not self.awaited(it)
        ]

    def to_run(self, loaded: Iterable[Window]) -> list[Window]:
        """Once an upstream has loaded these: those of them that are ready, and all that it owes, oldest first."""
        windows = sorted({*(it for it in loaded if not self.awaited(it)), *self.owed()})
        return windows if self.job.every_window_counts or self.job.pipeline.then else windows[-1:]

    def has_run_since(self, window: Window, moment: datetime) -> bool:
        """And also since the window was last loaded upstream."""
        records, moment = self._member(self.job).history.records, max(moment, self.changed(window))
        return any(it.window == window and it.covers_its_window and it.started > moment for it in records)

    def changed(self, window: Window, job: Job | None = None) -> datetime:
        """When a pipeline before it last loaded the window, or an earlier one that only this window can take in."""
        job = job or self.job
        before = [self._member(it).loaded for it in job.ancestors.values()]
        if self._member(job).shows_only(window):
            return max((at for each in before for it, at in each.items() if it <= window), default=_NEVER)
        return max((each.get(window, _NEVER) for each in before), default=_NEVER)

    def _awaited_by(self, job: Job, window: Window) -> list[str]:
        if (job.name, window) not in self._awaited:
            upstreams = (self.job.ancestors[name] for name in job.pipeline.upstreams)
            self._awaited[job.name, window] = [it.name for it in upstreams if not self._has(it, window)]
        return self._awaited[job.name, window]

    def _has(self, job: Job, window: Window) -> bool:
        member = self._member(job)
        is_current = member.holds(window) and member.done.serving(window) >= self.changed(window, job)
        return is_current and not self._awaited_by(job, window)

    @cached_property
    def _windows_upstream(self) -> list[Window]:
        """Those of the runs that the store still has, unless the schedule has changed since."""
        windows = {window for job in self.job.ancestors.values() for window in self._member(job).loaded}
        # In order, the calendar works out the edges of each day once.
        return [it for it in sorted(windows) if self.job.calendar.holding(it.start) == it]

    def _windows_to_follow(self) -> Iterator[Window]:
        start = self.job.pipeline.start
        return (it for it in self._windows_upstream if not start or it.days[-1] >= start)

    def _member(self, job: Job) -> "_Member":
        if job.name not in self._members:
            history = self._read(job)
            if history.ledger_problem and job is not self.job:
                problem = history.ledger_problem
                raise Failed(replace(problem, message=f"It runs after `{job.name}`. {problem.message}"))
            self._members[job.name] = _Member(history)
        return self._members[job.name]


class _Member:
    """One pipeline of a chain."""

    def __init__(self, history: History) -> None:
        self.history = history
        self.loaded = _load_times(history)
        self.done = _Starts(history, (it for it in history.records if it.covers_its_window))
        # A run that was turned away at its first step has not tried the window.
        self.tried = _Starts(history, (it for it in history.records if it.failed_step != BEGIN))

    def shows_only(self, window: Window) -> bool:
        """Whether an output has this window's rows alone, such as totals up to it. An older window changes nothing."""
        covered, flows = self.history.covered, self.history.job.flows.values()
        is_newest = bool(covered) and covered[-1].end == window.end
        return is_newest and any(
            it.output.publish and it.reach.delivers_windows and not it.keeps_each_window for it in flows
        )

    def holds(self, window: Window) -> bool:
        """For a snapshot or an increment, a later run makes up for a window."""
        history = self.history
        if history.job.every_window_counts:
            return any(stretch.covers(window) for stretch in history.covered)
        return bool(history.covered) and history.covered[-1].end >= window.end and not history.held.behind


class _Starts:
    """When the latest of some runs began, for each window."""

    def __init__(self, history: History, records: Iterable[RunRecord]) -> None:
        job = self._job = history.job
        self._times = {job.calendar.in_own_zone(it.window): it.started for it in sorted(records, key=lambda it: it.id)}
        self._windows = sorted(self._times)
        self._from_there_on = [*accumulate((self._times[it] for it in reversed(self._windows)), max)][::-1]
        self._unknown = _known_since(history)

    def of(self, window: Window) -> datetime:
        return self._times.get(window, self._unknown)

    def serving(self, window: Window) -> datetime:
        """Also of a later window, where that makes up for this one."""
        index = bisect_left(self._windows, window)
        is_made_up_for = not self._job.every_window_counts and index < len(self._windows)
        return self._from_there_on[index] if is_made_up_for else self.of(window)


def _load_times(history: History) -> dict[Window, datetime]:
    """When each window was last published, or else first found to bring nothing, or made up for by a later one."""
    times: dict[Window, datetime] = {}
    failed: set[Window] = set()
    for record in reversed(history.records):
        window, at = history.job.calendar.in_own_zone(record.window), record.committed_at or record.started
        if record.committed:
            times[window] = at
        if record.covers_its_window:
            made_up_for = {it for it in failed if it < window}
            times |= {it: at for it in (window, *made_up_for) if it not in times}
            failed -= made_up_for
        elif not history.job.every_window_counts and record.failed_step != BEGIN:
            failed.add(window)
    for undo in (it for it in history.undoing if it.undoes and it.committed_at):
        window = history.job.calendar.in_own_zone(undo.window)
        times[window] = max(times.get(window, _NEVER), undo.committed_at or _NEVER)
    return times


def _known_since(history: History) -> datetime:
    """What was loaded before a pipeline was written, or before the runs that its store keeps, is no news to it."""
    job = history.job
    file = job.project.pipeline_files().get(job.name)
    written = datetime.fromtimestamp(file.stat().st_mtime, UTC) if file else history.now
    return max(min([written, *(it.started for it in history.records[-1:])]), history.now - job.project.settings.keep)
