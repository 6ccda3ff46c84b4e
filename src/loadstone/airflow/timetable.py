"""A pipeline's schedule as an Airflow timetable, so that each run's data interval is its window."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from functools import cached_property
from typing import Any

from airflow.sdk.timezone import coerce_datetime
from airflow.timetables.base import DagRunInfo, DataInterval, TimeRestriction, Timetable

from loadstone.airflow.picked_days import as_meant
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
        earliest, latest = restriction.earliest, restriction.latest
        if restriction.catchup and earliest and latest:
            return self._next_of_backfill(following, earliest, latest)
        if restriction.catchup and earliest:  # a DAG that was given `catchup` and a `start_date`
            window = following or self.calendar.holding(as_meant(self.calendar, earliest, earliest)[0])
        else:
            window = self._next_scheduled(following)
        if latest and window > self.calendar.last_holding(as_meant(self.calendar, latest, latest)[1]):
            return None
        return _run(window, self.calendar.due(window))

    def generate_run_id(
        self, *, run_type: Any, run_after: datetime, data_interval: DataInterval | None, **extra: Any
    ) -> str:
        """A scheduled run is named after its window. With no seconds, that is never an id in Airflow's own style."""
        if run_type == "scheduled" and data_interval:
            suffix = self.calendar.holding(data_interval.start).local_start.isoformat(timespec="minutes")
        else:
            suffix = run_after.isoformat()
        return str(run_type.generate_run_id(suffix=suffix))

    def _next_of_backfill(self, following: Window | None, earliest: datetime, latest: datetime) -> DagRunInfo | None:
        first, last = as_meant(self.calendar, earliest, latest)
        window = following or self.calendar.holding(first)
        if window > self.calendar.last_holding(last):
            return None
        is_closed = window.end <= datetime.now(UTC)
        return _run(window, _moment_to_name(window) if is_closed else self.calendar.due(window))

    def _next_scheduled(self, following: Window | None) -> Window:
        first = self.calendar.holding(date.fromisoformat(self.first_day)) if self.first_day else None
        bounds = [each for each in (first, following) if each]
        return max(bounds if bounds and self.catches_up else [*bounds, latest_due(self.calendar, datetime.now(UTC))])

    def _first_from(self, moment: datetime) -> Window:
        window = self.calendar.holding(moment)
        return window if window.start >= moment else self.calendar.after(window)


def window_by_hand(calendar: Calendar, logical_date: datetime, now: datetime) -> Window:
    """The one that holds the date. The trigger form fills in the present, which stands for the latest closed one."""
    window = calendar.holding(logical_date)
    return window if window.end <= now else calendar.before(window)


def latest_due(calendar: Calendar, now: datetime) -> Window:
    """The latest window for which the schedule has fired."""
    window = calendar.latest_closed(now)
    return window if calendar.due(window) <= now else calendar.before(window)


def _moment_to_name(window: Window) -> datetime:
    """Airflow names and dates a backfill's run by its `run_after`, so that lies within the window.

    Noon is the same day in most browsers' zones. The odd second keeps the name apart from that of a run which is named
    after a firing of the schedule: Airflow would skip a window whose run id is taken.
    """
    start = window.local_start.replace(hour=12) if window.whole_days else window.local_start
    return (start.astimezone(UTC) + timedelta(seconds=1)).astimezone(start.tzinfo)


def _run(window: Window, run_after: datetime) -> DagRunInfo:
    return DagRunInfo(
        run_after=coerce_datetime(run_after), data_interval=_interval(window), partition_date=None, partition_key=None
    )


def _interval(window: Window) -> DataInterval:
    return DataInterval(coerce_datetime(window.start), coerce_datetime(window.end))
