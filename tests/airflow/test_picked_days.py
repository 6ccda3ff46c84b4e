"""Which windows a backfill's two instants stand for."""

from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

import pytest

from loadstone.airflow.picked_days import as_meant
from loadstone.windows import Calendar

ZONES = [
    "UTC",
    "Europe/Berlin",
    "Europe/London",
    "America/New_York",
    "America/St_Johns",
    "America/Santiago",
    "Asia/Kolkata",
    "Asia/Kathmandu",
    "Australia/Lord_Howe",
    "Pacific/Auckland",
    "Pacific/Chatham",
    "Pacific/Honolulu",
]
RANGES = ["12-28 12-28", "12-28 12-30", "07-01 07-02", "03-08 03-08", "03-28 03-30", "04-05 04-05", "02-01 11-01"]


def from_form(zone, first, last, day_ends=time(23, 59, 59, 999_000)):
    ends = ((first, time()), (last, day_ends))
    return [datetime.combine(day, clock, ZoneInfo(zone)).astimezone(UTC) for day, clock in ends]


def windows(cron, zone, first, last):
    calendar = Calendar(cron, zone)
    ends = (datetime.fromisoformat(each) if isinstance(each, str) else each for each in (first, last))
    return [window.id for window in calendar.between(*as_meant(calendar, *ends))]


@pytest.mark.parametrize("browser", ZONES)
@pytest.mark.parametrize("cron", ["0 6 * * *", "@hourly"])
def test_the_days_picked_in_any_zone_are_the_days_of_the_data(browser, cron):
    for zone in ZONES:
        for days in RANGES:
            first, last = (date.fromisoformat(f"2026-{each}") for each in days.split())
            assert as_meant(Calendar(cron, zone), *from_form(browser, first, last)) == (first, last)
            assert as_meant(Calendar(cron, zone), *from_form(browser, first, last, time(23, 59))) == (first, last)


@pytest.mark.parametrize("zone", ["Pacific/Kiritimati", "Pacific/Pago_Pago"])
def test_at_the_date_line_the_pipelines_own_zone_decides(zone):
    assert windows("@daily", zone, *from_form(zone, date(2026, 3, 4), date(2026, 3, 4))) == ["2026-03-04"]


def test_a_longer_window_runs_if_it_holds_a_picked_day():
    march = from_form("Pacific/Auckland", date(2026, 3, 1), date(2026, 3, 8))
    assert windows("@monthly", "America/New_York", *march) == ["2026-03-01"]
    assert windows("@weekly", "America/New_York", *march) == ["2026-03-01", "2026-03-08"]


@pytest.mark.parametrize("zone", ZONES)
@pytest.mark.parametrize("offset", ["Z", "+14:00", "-11:00"])
def test_midnight_is_a_bare_date_and_counts_whole(zone, offset):
    dates = f"2026-06-01T00:00{offset}", f"2026-06-02T00:00{offset}"
    assert windows("@daily", zone, *dates) == ["2026-06-01", "2026-06-02"]
    assert len(windows("@hourly", zone, *dates)) == 48


@pytest.mark.parametrize(
    ("first", "last", "count"), [("00:00", "03:00", 4), ("10:00", "10:59", 1), ("01:00", "23:59", 23)]
)
def test_times_of_day_are_instants(first, last, count):
    found = windows("@hourly", "Europe/Berlin", f"2026-06-01T{first}Z", f"2026-06-01T{last}Z")
    assert (found[0], len(found)) == (f"2026-06-01T{first}Z", count)


def test_noon_is_an_instant_unless_the_last_day_tells_the_zone():
    assert windows("@daily", "UTC", "2026-06-01T12:00Z", "2026-06-02T12:00Z") == ["2026-06-01", "2026-06-02"]
    first, last = from_form("Pacific/Auckland", date(2026, 6, 1), date(2026, 6, 1))
    assert windows("@daily", "UTC", first + timedelta(hours=6), last) == ["2026-06-01"]
