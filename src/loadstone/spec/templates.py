"""Placeholders in paths, URLs, table names and recipients: `{date}`, `{start}`, `{end}` and `${NAME}`.

In the path of a source, any other name in braces is a column.
"""

import re
from collections.abc import Callable
from datetime import date

from loadstone import settings
from loadstone.errors import suggest
from loadstone.windows import Window

WINDOW_NAMES = ("date", "start", "end")
NAME = r"\{(?P<name>[A-Za-z_]\w*)(?::(?P<format>[^}]*))?\}"
_PLACEHOLDER = re.compile(f"{settings.SETTING}|{NAME}")


def window_names(template: str) -> set[str]:
    """Which of `date`, `start` and `end` a template holds."""
    return {found["name"] for found in _PLACEHOLDER.finditer(template) if found["name"] in WINDOW_NAMES}


def column_names(template: str) -> list[str]:
    """The other names in braces, in their order."""
    names = (found["name"] for found in _PLACEHOLDER.finditer(template))
    return [name for name in dict.fromkeys(names) if name and name not in WINDOW_NAMES]


def as_glob(template: str) -> str:
    """The template with a `*` for each column's name."""
    marked = _PLACEHOLDER.sub(lambda found: found[0] if found["name"] in (None, *WINDOW_NAMES) else "\0", template)
    return re.sub(r"\**\0[\0*]*", "*", marked)


def check_path(template: str) -> str:
    for found in _PLACEHOLDER.finditer(template):
        if found["format"] is not None and found["name"] not in WINDOW_NAMES:
            message = f"{found[0]} cannot have a format. Write {{{found['name']}}}, and give that column the `format`."
            raise ValueError(message)
    check(template if "{{" in template else as_glob(template))
    return template


def check(template: str) -> str:
    if "{{" in template:
        raise ValueError("there is no templating language. Use {date}, {start}, {end} or ${NAME}.")
    for name in column_names(template):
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
