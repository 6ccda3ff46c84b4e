"""What the runs of each window add up to: the rows that the tables have of it, what came, and what still fails."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime

from loadstone.errors import Problem
from loadstone.frozen import frozen
from loadstone.records import PartReport, RunRecord, SourceReport, Status, distinct_rows
from loadstone.report.failures import unfixed
from loadstone.report.history import History
from loadstone.spec.project import Job
from loadstone.spec.reach import Feed
from loadstone.windows import Window


@dataclass
class Arrived:
    """What a source's sender has given for one window. Reading it again, as a refresh does, adds nothing."""

    rows: int = 0
    accepted: int = 0
    nulls: Counter[str] | None = field(default_factory=Counter)
    """By column, among the accepted rows. None if a run did not count them."""
    files: list[str] = field(default_factory=list)
    at: datetime | None = None
    """When rows last came."""

    def add(self, record: RunRecord, report: SourceReport) -> None:
        self.rows += report.read
        self.accepted += report.accepted
        self.files += [part.name for part in report.parts if part.read]
        if report.accepted and self.nulls is not None:
            self.nulls = None if report.nulls is None else self.nulls + Counter(report.nulls)
        if report.read:
            self.at = self.at or record.finished or record.started


@frozen(kw_only=True)
class Oddity(Problem):
    source: str


@dataclass
class Day:
    """One window that has runs. It need not be a day long."""

    window: Window
    latest: RunRecord
    failure: RunRecord | None = None
    """The run that nothing has made up for."""
    loads: list[RunRecord] = field(default_factory=list)
    """The runs whose rows still count, the latest first."""
    rejects: Counter[str] = field(default_factory=Counter)
    """By a run's id, those of its rejected rows that no later run has read again."""
    read: int = 0
    published: int = 0
    """The rows that its loads brought. `count_name` says whether the tables still hold just those."""
    arrived: dict[str, Arrived] = field(default_factory=dict)
    """For each source that a good run has looked at."""
    unusual: list[Oddity] = field(default_factory=list)

    @property
    def rejected(self) -> int:
        return self.rejects.total()

    @property
    def has_rows(self) -> bool:
        return bool(self.published or any(each.rows for each in self.arrived.values()))

    @property
    def warned(self) -> list[RunRecord]:
        runs = [self.latest] if self.latest.status.good and self.latest not in self.loads else []
        return [it for it in (*runs, *self.loads) if it.own_warnings]

    @property
    def run(self) -> RunRecord:
        """The one to open, to see how the window stands."""
        if self.latest.status is Status.RUNNING:
            return self.latest
        rejecting = (it for it in self.loads if self.rejects[it.id])
        return self.failure or next(rejecting, None) or next(iter(self.loads), self.latest)

    @property
    def mark(self) -> str:
        """One of `calendar.MARKS`."""
        if self.failure:
            return "bad"
        if self.latest.status is Status.RUNNING:
            return "running"
        if self.rejected or self.warned or self.unusual:
            return "warn"
        if self.has_rows or (self.loads and not self.arrived):
            return "good"
        return "empty" if self.latest.status.good or self.loads else "none"


def days_of(history: History) -> list[Day]:
    """Oldest first. A run whose rows this warehouse lacks counts for nothing."""
    job, own_zone = history.job, history.job.calendar.in_own_zone
    records = [it for it in history.records if not (it.is_idle_refresh or history.is_undone(it))]
    days: dict[Window, Day] = {}
    failures = unfixed(history)
    for record in (*records, *failures):
        days.setdefault(own_zone(record.window), Day(own_zone(record.window), record))
    for record in failures:
        days[own_zone(record.window)].failure = record
    loaded = [(days[own_zone(it.window)], it) for it in records if history.has_loaded(it)]
    counted = {record.id for source in job.pipeline.sources for record in _count(history, source, loaded)}
    for day, record in loaded:
        if record.is_mirror:
            day.read += record.read
            day.loads += [record] if record.committed else []
        elif record.id in counted or (not record.sources and not day.loads):
            day.loads.append(record)
    since_refresh = _since_the_last_refresh(loaded)
    for day in days.values():
        day.published = _published(history, day, since_refresh[day.window])
        if day.failure and not day.loads:
            day.read, day.rejects = day.failure.read, Counter({day.failure.id: day.failure.rejected})
    return [days[window] for window in sorted(days)]


def _count(history: History, source: str, loaded: list[tuple[Day, RunRecord]]) -> Iterator[RunRecord]:
    """Enters a source's rows into the days, and gives the runs that some of them count from. The latest comes first."""
    spec = history.job.pipeline.sources[source]
    later, seen = _ReadSince(history, source), set[Window]()
    for day, record in loaded:
        if not (report := record.sources.get(source)):
            continue
        arrived = day.arrived.setdefault(source, Arrived())
        if spec.feed.incremental:
            parts = later.leaves(record, report)
            if not record.reads_again and _brings_news(spec.feed, record):
                arrived.add(record, report)
        elif report.skipped or day.window in seen:
            if record.asked and record.asked.full_refresh:  # it has dropped the rows of a file that is gone
                seen.add(day.window)
            continue
        else:
            seen.add(day.window)
            parts = report.parts
            arrived.add(record, report)
        if report.skipped or (report.parts and not parts):
            continue
        is_whole = len(parts) == len(report.parts)
        day.read += report.read if is_whole else sum(part.read for part in parts)
        day.rejects[record.id] += report.rejected if is_whole else _rejected_in(parts, report)
        yield record


class _ReadSince:
    """What later runs have read again of a source that gives each run only what is new."""

    def __init__(self, history: History, source: str) -> None:
        self._spec, self._calendar = history.job.pipeline.sources[source], history.job.calendar
        self._corrected = history.held.corrected
        self._in_ledger = history.held.files.get(source) if self._spec.feed is Feed.NEW_FILES else None
        self._deliveries: set[str] = set()
        self._files: set[tuple[str, str | None]] = set()
        self._redone: set[str | None] = set()
        self._refreshed: dict[Window | None, RunRecord] = {}

    def leaves(self, record: RunRecord, report: SourceReport) -> list[PartReport]:
        """The parts of this run that still count. Ask for the latest run first."""
        if self._in_ledger is None:
            return [it for it in self._by_the_runs(record, report) if it.digest not in self._corrected]
        window, parts = self._calendar.in_own_zone(record.window), []
        for part in report.parts:
            if unclaimed := self._in_ledger.get((window, part.digest or ""), set()) - self._deliveries:
                self._deliveries.add(min(unclaimed))
                parts.append(part)
        return parts

    def _by_the_runs(self, record: RunRecord, report: SourceReport) -> list[PartReport]:
        scope = record.window if self._spec.reach.by_window else None
        refresh, asked = self._refreshed.get(scope), record.asked
        if asked and asked.full_refresh and not refresh:
            self._refreshed[scope] = record
        self._redone.add(asked.redo if asked else None)
        if _is_rebuilt(record, refresh) or record.id in self._redone:
            return []
        if self._spec.feed is Feed.CURSOR:
            return report.parts
        adds = self._spec.changed_file_is == "new_delivery"
        named = {(part.name, part.digest if adds else None): part for part in report.parts}
        parts = [part for name, part in named.items() if name not in self._files]
        self._files |= named.keys()
        return parts


def _brings_news(feed: Feed, record: RunRecord) -> bool:
    """A cursor reads its latest rows again each time, in case others have joined them."""
    outputs = (it for it in record.outputs.values() if it.mode not in ("warehouse_sql", "children"))
    return feed is not Feed.CURSOR or any(it.inserted or it.updated or it.deleted for it in outputs)


def _rejected_in(parts: Iterable[PartReport], report: SourceReport) -> int:
    """Version 0.1 did not tell a file's rejected rows from its filtered ones."""
    counts = (part.read - part.accepted if part.rejected is None else part.rejected for part in parts)
    return min(sum(counts), report.rejected)


def count_name(job: Job) -> str:
    """What to call `Day.published`. Under other modes, later loads overwrite, replace or delete a window's rows."""
    flows = [it for it in job.flows.values() if it.output.publish and not it.output.warehouse_sql]
    kept = (it.output.mode in ("append", "window") or (it.output.file and it.keeps_each_window) for it in flows)
    return "published" if flows and all(kept) else "brought"


def _since_the_last_refresh(loaded: list[tuple[Day, RunRecord]]) -> dict[Window, list[RunRecord]]:
    refresh = next((it for _, it in loaded if it.asked and it.asked.full_refresh), None)
    found = defaultdict[Window, list[RunRecord]](list)
    for day, record in loaded:
        found[day.window] += [] if _is_rebuilt(record, refresh) else [record]
    return found


def _is_rebuilt(record: RunRecord, refresh: RunRecord | None) -> bool:
    """The runs of one refresh all start before the first of them ends."""
    return refresh is not None and (record.finished or record.started) < refresh.started


def _changed_by(records: list[RunRecord], output: str) -> int:
    """What a cursor has read once more, and found as it was, it has not brought."""
    reports = (it.outputs[output] for it in records if output in it.outputs and _brings_news(Feed.CURSOR, it))
    return sum(it.inserted + it.updated for it in reports)


def _published(history: History, day: Day, since_refresh: list[RunRecord]) -> int:
    """By the ledger where it has counted, and else by the runs."""
    if history.job.pipeline.mirror:
        return sum(it.published for it in day.loads)
    counts = []
    for name, flow in history.job.flows.items():
        of_runs = [it.outputs[name].published for it in day.loads if name in it.outputs]
        in_ledger = history.held.rows.get(name, {}).get(day.window)
        if flow.reach.delivers_files and name in history.held.rows and day.window not in history.held.rows[name]:
            in_ledger = 0
        by_runs = sum(of_runs if flow.reach.feed.incremental else of_runs[:1])
        if flow.reach.feed is Feed.CURSOR and flow.output.loads_table and not flow.output.warehouse_sql:
            by_runs = _changed_by(since_refresh, name)
        if flow.output.publish and name not in history.held.emptied:
            counts.append((by_runs if in_ledger is None else in_ledger, flow.own_sources, flow.output.mode_name))
    return distinct_rows(counts)
