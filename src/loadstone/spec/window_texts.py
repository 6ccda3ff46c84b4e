"""For `lint`: whether a path or a query that names the window tells each window from the others."""

from datetime import date, timedelta
from itertools import islice, pairwise

from loadstone.spec import templates
from loadstone.windows import Calendar, Window

_SAMPLE_DAY = date(2025, 1, 6)
_CYCLES = (timedelta(hours=1), timedelta(hours=12), timedelta(days=1), timedelta(days=7), timedelta(days=31))
"""After these, a name comes round again if it lacks the hour, the half of the day, the day or the month."""


def sample(template: str, calendar: Calendar) -> str:
    """Its text for some window, which needs no setting to have a value."""
    return templates.render(templates.without_settings(template), calendar.holding(_SAMPLE_DAY))


def longest_window(calendar: Calendar) -> timedelta:
    windows = islice(calendar.between(_SAMPLE_DAY, date(2030, 1, 1)), 8)
    # A unit of the calendar has no one length, so a window counts as the longest month, quarter or year of its kind.
    longest = max(window.end - window.start for window in windows)
    return longest * 1.02 if longest > timedelta(days=27) else longest


def repeats(template: str, calendar: Calendar, *, each_day: bool = True) -> bool:
    """Whether two windows in a row give a template the same text."""
    template = templates.without_settings(template)

    def texts(window: Window) -> set[str]:
        return set(templates.render_each_day(template, window) if each_day else [templates.render(template, window)])

    windows = islice(calendar.between(_SAMPLE_DAY, date(2030, 1, 1)), 40)
    return any(earlier & later for earlier, later in pairwise(map(texts, windows)))


def comes_round(template: str, calendar: Calendar) -> bool:
    """Whether a later window of the same year gives a template the same text again."""
    template, first = templates.without_settings(template), calendar.holding(_SAMPLE_DAY)
    later = {calendar.holding(first.start + cycle) for cycle in _CYCLES} - {first}
    return templates.render(template, first) in {templates.render(template, window) for window in later}
