"""A pipeline's windows as a calendar: a cell for each hour, day or month, with the worst that happened in it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from enum import Enum
from zoneinfo import ZoneInfo

from loadstone.frozen import frozen
from loadstone.records import RunRecord, Status
from loadstone.report.days import Day
from loadstone.report.history import History
from loadstone.report.words import has_warnings
from loadstone.windows import Calendar, Window, without

MARKS = {
    "none": "no run",
    "empty": "no rows came",
    "good": "done",
    "running": "running or waiting",
    "warn": "rejects, warnings or unusual",
    "missing": "missing",
    "bad": "blocked or failed",
}
"""From the best to the worst."""
_RANK = {mark: rank for rank, mark in enumerate(MARKS)}
_RECENT = 14
_INSTANT = timedelta(microseconds=1)


def mark_of(record: RunRecord) -> str:
    if record.status.good:
        return "warn" if has_warnings(record) else "good"
    return "running" if record.status is Status.RUNNING else "bad"


class Scale(Enum):
    """Cells are numbered along the local clock. The value is the most cells that a row has."""

    HOUR = 24
    DAY = 31
    MONTH = 12

    @classmethod
    def of(cls, calendar: Calendar, now: datetime) -> "Scale":
        if not calendar.whole_days:
            return cls.HOUR
        latest = calendar.latest_closed(now)
        return cls.MONTH if min(len(latest.days), len(calendar.before(latest).days)) >= 28 else cls.DAY

    def number(self, local: datetime) -> int:
        if self is Scale.MONTH:
            return local.year * 12 + local.month - 1
        return local.toordinal() * 24 + local.hour if self is Scale.HOUR else local.toordinal()

    def place(self, number: int) -> tuple[str, int]:
        """The label of a cell's row, and its column from 0."""
        if self is Scale.MONTH:
            return str(number // 12), number % 12
        if self is Scale.HOUR:
            day = date.fromordinal(number // 24)
            return f"{day:%a} {day.day} {day:%b}", number % 24
        day = date.fromordinal(number)
        return f"{day:%b %Y}", day.day - 1

    def label(self, number: int) -> str:
        if self is Scale.MONTH:
            return f"{number // 12}-{number % 12 + 1:02}"
        return (
            f"{date.fromordinal(number // 24)} {number % 24:02}:00"
            if self is Scale.HOUR
            else str(date.fromordinal(number))
        )

    @property
    def headings(self) -> list[str]:
        if self is Scale.MONTH:
            return [f"{date(2001, month, 1):%b}" for month in range(1, 13)]
        if self is Scale.HOUR:
            return ["" if hour % 3 else f"{hour:02}" for hour in range(24)]
        return [str(day) if day == 1 or day % 5 == 0 else "" for day in range(1, 32)]


@dataclass
class Cell:
    label: str
    mark: str = "none"
    day: Day | None = None

    @property
    def title(self) -> str:
        if self.day is None:
            return f"{self.label}: {MARKS[self.mark]}"
        outcome = MARKS["empty"] if self.mark == "empty" else self.day.run.status
        loads = f" in {len(self.day.loads):,} loads" if self.mark in ("good", "warn") and self.day.loads[1:] else ""
        rejected = f", {self.day.rejected:,} rejected" if self.day.rejected else ""
        return f"{self.day.window}: {outcome}{loads}{rejected}{', unusual' if self.day.unusual else ''}"


@dataclass
class Row:
    label: str
    cells: list[Cell] = field(default_factory=list)


@frozen
class Grid:
    scale: Scale
    rows: list[Row]
    cells_per_window: int

    @property
    def cells(self) -> list[Cell]:
        return [cell for row in self.rows for cell in row.cells]

    @property
    def recent(self) -> list[Cell]:
        """About a cell for each of the latest windows."""
        return self.cells[:: -self.cells_per_window][:_RECENT][::-1]

    @classmethod
    def of(cls, history: History, days: list[Day], most_rows: int) -> "Grid | None":
        """It ends at the latest closed window, or for a pipeline with no schedule, at the latest one that ran."""
        calendar, zone = history.job.calendar, ZoneInfo(history.job.calendar.timezone)
        scale = Scale.of(calendar, history.now)

        def span(stretch: Window, last_start: datetime) -> range:
            """A window has the cell that it starts in, and those that it then fills."""
            first, last, end = (scale.number(it.astimezone(zone)) for it in (stretch.start, last_start, stretch.end))
            return range(first, max(last + 1, end))

        def marked() -> Iterator[tuple[range, str, Day | None]]:
            with_no_runs = without(history.covered, [day.window for day in days if day.mark != "none"])
            for mark, stretches in (("good", with_no_runs), ("missing", history.gaps)):
                for stretch in stretches:
                    yield span(stretch, calendar.holding(stretch.end - _INSTANT).start), mark, None
            for day in days:
                yield span(day.window, day.window.start), day.mark, day
            if note := history.waiting:
                yield span(note.window, note.window.start), "bad" if history.has_stopped_waiting else "running", None

        spans = list(marked())
        if not spans:
            return None
        latest = calendar.latest_closed(history.now)
        if history.job.pipeline.schedule:
            spans.append((span(latest, latest.start), "none", None))
        end = max(numbers.stop for numbers, _, _ in spans)
        start = end
        for _ in range(most_rows):
            start -= scale.place(start - 1)[1] + 1
        earliest = min(numbers.start for numbers, _, _ in spans)
        start = max(start, earliest - scale.place(earliest)[1])
        cells = {number: Cell(scale.label(number)) for number in range(start, end)}
        for numbers, mark, day in spans:
            for cell in (cells[number] for number in range(max(numbers.start, start), numbers.stop)):
                if _RANK[mark] >= _RANK[cell.mark]:
                    cell.mark, cell.day = mark, day
        rows: list[Row] = []
        for number, cell in cells.items():
            label, column = scale.place(number)
            if column == 0:
                rows.append(Row(label))
            rows[-1].cells.append(cell)
        return cls(scale, rows, min(len(span(it, it.start)) for it in (latest, calendar.before(latest))))
