"""Placeholders in paths, URLs, table names and recipients: `{date}`, `{start}`, `{end}` and `${NAME}`."""

import re
from collections.abc import Callable
from datetime import date

from loadstone import settings
from loadstone.errors import suggest
from loadstone.windows import Window

WINDOW_NAMES = ("date", "start", "end")
_PLACEHOLDER = re.compile(settings.SETTING + r"|\{(?P<name>[A-Za-z_]\w*)(?::(?P<format>[^}]*))?\}")


def window_names(template: str) -> set[str]:
    """Which of `date`, `start` and `end` a template holds."""
    return {found["name"] for found in _PLACEHOLDER.finditer(template) if found["name"]}


def check(template: str) -> str:
    if "{{" in template:
        raise ValueError("there is no templating language. Use {date}, {start}, {end} or ${NAME}.")
    for name in sorted(window_names(template).difference(WINDOW_NAMES)):
        raise ValueError(f"{{{name}}} is no placeholder. {suggest(name, WINDOW_NAMES)}")
    return template


def render(
    template: str, window: Window | None = None, *, day: date | None = None, escape: Callable[[str], str] = str
) -> str:
    """Fill in a template. `escape` is applied to the window's values; without a window they stay as written."""

    def fill(found: re.Match[str]) -> str:
        if found["setting"]:
            return settings.value_of(found["setting"], found["fallback"])
        if window is None or found["name"] not in WINDOW_NAMES:
            return found[0]
        value = day if day and found["name"] == "date" else window.parameters[found["name"]]
        return escape(value.strftime(found["format"]) if found["format"] else value.isoformat())

    return _PLACEHOLDER.sub(fill, template)


def render_each_day(template: str, window: Window, *, escape: Callable[[str], str] = str) -> list[str]:
    """The different texts that a template has on the days of a window."""
    return list(dict.fromkeys(render(template, window, day=day, escape=escape) for day in window.days))


def without_settings(template: str) -> str:
    """The template with each `${NAME}` reduced to its name, for checks that must not need the environment."""
    return _PLACEHOLDER.sub(lambda found: found["setting"] or found[0], template)
