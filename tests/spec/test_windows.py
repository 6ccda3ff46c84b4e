from datetime import UTC, date, datetime, timedelta
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loadstone.errors import Invalid
from loadstone.spec import templates
from loadstone.windows import Calendar, parse_moment

SCHEDULES = ["0 6 * * *", "30 2 * * *", "*/15 * * * *", "@hourly", "30 1,2,14 * * *", "0 9-17 * * 1-5", "@weekly"]
ZONES = ["UTC", "Europe/London", "America/New_York", "America/Havana", "America/Santiago", "Australia/Lord_Howe"]
CLOCK_CHANGES = [(3, 8), (3, 29), (4, 5), (9, 6), (10, 4), (10, 25), (11, 1)]


def utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


def test_the_morning_run_covers_yesterday_from_local_midnight():
    calendar = Calendar("0 6 * * *", "America/New_York")
    window = calendar.latest_closed(utc("2026-03-09T10:00"))
    assert (window.date, window.start, window.end) == (
        date(2026, 3, 8),
        utc("2026-03-08T05:00"),
        utc("2026-03-09T04:00"),
    )
    assert calendar.due(window) == utc("2026-03-09T10:00")


def test_a_weekday_schedule_covers_the_weekend_on_monday():
    window = Calendar("0 6 * * 1-5").latest_closed(utc("2026-03-09T06:00"))
    assert templates.render_each_day("{date:%d}.csv", window) == ["06.csv", "07.csv", "08.csv"]
    assert templates.render("{start:%d}-{end:%d}", window) == "06-09"


@pytest.mark.parametrize(("day", "hours"), [(date(2026, 3, 8), 23), (date(2026, 11, 1), 25), (date(2026, 6, 1), 24)])
def test_an_hourly_schedule_has_a_window_for_each_real_hour(day, hours):
    windows = list(Calendar("@hourly", "America/New_York").between(day, day))
    assert [window.end - window.start for window in windows] == [timedelta(hours=1)] * hours
    assert len({window.id for window in windows}) == hours


def test_a_monthly_window():
    assert str(Calendar("0 6 1 * *").holding(date(2028, 2, 10))) == "2028-02-01 to 2028-02-29"


def test_an_open_window_is_refused():
    with pytest.raises(Invalid, match="latest closed one is 2026-03-01"):
        Calendar().pick(date(2026, 3, 2), now=utc("2026-03-02T23:59"))


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.sampled_from(SCHEDULES), st.sampled_from(ZONES), st.sampled_from(CLOCK_CHANGES))
def test_windows_meet_with_no_gap_or_overlap(schedule, zone, change):
    calendar, day = Calendar(schedule, zone), date(2026, *change)
    windows = list(calendar.between(day - timedelta(1), day + timedelta(1)))
    for earlier, later in pairwise(windows):
        assert earlier.start < earlier.end == later.start
        assert earlier.id < later.id
        assert calendar.before(later) == earlier == calendar.latest_closed(calendar.due(earlier))
        assert calendar.holding(parse_moment(later.id)) == later
