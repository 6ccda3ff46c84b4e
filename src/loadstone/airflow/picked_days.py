"""Tells which days a person picked, from the two instants that Airflow passes on. This module imports no Airflow.

Airflow's form sends midnight of the first day and the last moment of the last day, as they are in the browser's zone
but written in UTC, and it does not name that zone. Its command line turns a bare date into midnight.
"""

from datetime import UTC, date, datetime, time, timedelta
from functools import lru_cache
from zoneinfo import ZoneInfo, available_timezones

from loadstone.windows import Calendar

_MINUTE, _HOUR, _DAY = timedelta(minutes=1), timedelta(hours=1), timedelta(days=1)
_WESTERNMOST_OFFSET = timedelta(hours=-10)
"""Zones 24 hours apart share their midnight. This takes Honolulu over Kiritimati, and Auckland over Pago Pago."""
_FORMS_END_OF_DAY = (59, 999_000)
"""The second and microsecond of a last day with no time. Nobody can type them into the form."""


def as_meant(calendar: Calendar, first: datetime, last: datetime) -> tuple[date | datetime, date | datetime]:
    """The ends of a range, both included: a day where a day was picked, and otherwise the instant itself."""
    if days := days_from_form(calendar, first, last):
        return days
    start, end = _bare_date(first), _bare_date(last)
    if calendar.whole_days or (start and end):
        return start or first, end or last
    return first, last


def days_from_form(calendar: Calendar, first: datetime, last: datetime) -> tuple[date, date] | None:
    """The first and the last day, if the range is made of whole days in some zone."""
    # The form ends a day at 23:59:59.999, or at 23:59 once the day has been picked anew.
    end = _in_utc(last).replace(second=0, microsecond=0) + _MINUTE
    if end.minute % 15:
        return None
    offset = _offset_with_midnight_at(end, [last.utcoffset(), end.astimezone(ZoneInfo(calendar.timezone)).utcoffset()])
    start = _in_utc(first) + offset
    last_day = (end + offset - _DAY).date()
    # Summer time may begin or end within the range, which moves the first midnight by up to an hour.
    first_day = (start + _HOUR).date()
    shift = datetime.combine(first_day, time(), UTC) - start
    is_midnight = not shift or (abs(shift) <= _HOUR and (offset + shift, offset) in _offsets(_in_utc(first), end))
    if is_midnight and first_day <= last_day:
        return first_day, last_day
    if calendar.whole_days and (last.second, last.microsecond) == _FORMS_END_OF_DAY:
        return start.date(), last_day
    return None


def _offset_with_midnight_at(instant: datetime, likely: list[timedelta | None]) -> timedelta:
    for offset in likely:
        if offset is not None and (instant + offset).time() == time():
            return offset
    since_midnight = instant - datetime.combine(instant.date(), time(), UTC)
    return -since_midnight if -since_midnight >= _WESTERNMOST_OFFSET else _DAY - since_midnight


@lru_cache(maxsize=8)
def _offsets(start: datetime, end: datetime) -> set[tuple[timedelta | None, timedelta | None]]:
    """Each zone's offsets at the two ends of a range."""
    zones = map(ZoneInfo, available_timezones())
    return {(start.astimezone(zone).utcoffset(), (end - _MINUTE).astimezone(zone).utcoffset()) for zone in zones}


def _bare_date(bound: datetime) -> date | None:
    """Midnight in UTC, or in the zone that it is written in."""
    return next((each.date() for each in (bound, bound.astimezone(UTC)) if each.time() == time()), None)


def _in_utc(moment: datetime) -> datetime:
    """As a plain datetime, since Airflow's own class does its arithmetic differently."""
    return datetime.fromtimestamp(moment.timestamp(), UTC)
