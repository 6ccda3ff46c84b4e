"""A pipeline's schedule as an Airflow timetable, so that each run's data interval is its window."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, time
from functools import cached_property
from typing import Any

from airflow.sdk.timezone import coerce_datetime
from airflow.timetables.base import DagRunInfo, DataInterval, TimeRestriction, Timetable

from loadstone.windows import Calendar, Window


@dataclass
class WindowTimetable(Timetable):
    """A run's logical date is the start of its window, so a backfill's dates are those of the data."""

    cron: str
    timezone: str
    first_day: str | None = None
    catches_up: bool = False

    def __post_init__(self) -> None:
        self.description = f"{self.cron} in {self.timezone}, for the window that has just closed"

    @cached_property
    def calendar(self) -> Calendar:
        return Calendar(self.cron, self.timezone)

    @property
    def summary(self) -> str:
        return self.cron

    def serialize(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("cron", "timezone", "first_day", "catches_up")}

    @classmethod
    def deserialize(cls, data: dict[str, Any]) -> "WindowTimetable":
        return cls(**data)

    def infer_manual_data_interval(self, *, run_after: datetime) -> DataInterval:
        return _interval(window_by_hand(self.calendar, run_after, datetime.now(UTC)))

    def next_dagrun_info(
        self, *, last_automated_data_interval: DataInterval | None, restriction: TimeRestriction
    ) -> DagRunInfo | None:
        last = last_automated_data_interval
        following = self._first_from(last.end) if last else None
        if restriction.catchup and restriction.earliest:  # a backfill
            window = following or self.calendar.holding(self._as_meant(restriction.earliest))
        else:
            window = self._next_scheduled(following)
        if restriction.latest and window > self.calendar.holding(self._as_meant(restriction.latest)):
            return None
        return DagRunInfo(
            run_after=coerce_datetime(self.calendar.due(window)),
            data_interval=_interval(window),
            partition_date=None,
            partition_key=None,
        )

    def _next_scheduled(self, following: Window | None) -> Window:
        first = self.calendar.holding(date.fromisoformat(self.first_day)) if self.first_day else None
        bounds = [each for each in (first, following) if each]
        return max(bounds if bounds and self.catches_up else [*bounds, latest_due(self.calendar, datetime.now(UTC))])

    def _first_from(self, moment: datetime) -> Window:
        window = self.calendar.holding(moment)
        return window if window.start >= moment else self.calendar.after(window)

    def _as_meant(self, bound: datetime) -> date | datetime:
        """Airflow turns a bare date into midnight UTC, which west of Greenwich lies in the day before."""
        instant = bound.astimezone(UTC)
        return instant.date() if self.calendar.whole_days and instant.time() == time() else bound


def window_by_hand(calendar: Calendar, logical_date: datetime, now: datetime) -> Window:
    """The one that holds the date. The trigger form fills in the present, which stands for the latest closed one."""
    window = calendar.holding(logical_date)
    return window if window.end <= now else calendar.before(window)


def latest_due(calendar: Calendar, now: datetime) -> Window:
    """The latest window for which the schedule has fired."""
    window = calendar.latest_closed(now)
    return window if calendar.due(window) <= now else calendar.before(window)


def _interval(window: Window) -> DataInterval:
    return DataInterval(coerce_datetime(window.start), coerce_datetime(window.end))
