"""Phrases that the report page and the alerts share."""

import re
import unicodedata
from datetime import datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

from loadstone.errors import counted
from loadstone.masking import mask
from loadstone.records import RunRecord
from loadstone.windows import Window

_UNITS = [(unit, timedelta(**{f"{unit}s": 1})) for unit in ("day", "hour", "minute", "second")]
_CONTROLS = {"\t": "tab", "\n": "line break", "\r": "carriage return"}
CODE = re.compile(r"`([^`]+)`")
"""Our messages set commands and keys in backticks."""
_BLANK = re.compile(
    r"[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]"
)
"""Fillers and selectors, which count as printable and yet leave no ink."""


def ago(moment: datetime, now: datetime) -> str:
    return f"{length_of(now - moment)} ago" if now - moment >= timedelta(minutes=1) else "just now"


def length_of(time: timedelta) -> str:
    """In the largest unit of which it has a whole number, or at least two."""
    unit, length = next((it for it in _UNITS if time >= 2 * it[1] or time == it[1]), _UNITS[-1])
    return counted(time // length, unit)


def local_time(moment: datetime, timezone: str) -> str:
    return f"{moment.astimezone(ZoneInfo(timezone)):%Y-%m-%d %H:%M %Z}"


def has_warnings(record: RunRecord) -> bool:
    return bool(record.warnings or record.rejected)


def web_link(url: str | None) -> str | None:
    """The URL without any login, unless following it could do more than open a page."""
    return re.sub(r"(?<=://)[^/?#]*@", "", url) if url and url.startswith(("http://", "https://", "/")) else None


def one_line(value: Any, limit: int = 200) -> str:
    """Data as it may be shown, with a name for each character that cannot be seen.

    It is masked before it is cut, or half a secret would stay.
    """
    whole = "" if value is None else str(value).lower() if isinstance(value, bool) else mask(str(value))
    text = "".join(map(_visible, whole[: limit + 1]))
    return text if len(text) <= limit else f"{text[:limit]}…"


def sentence(message: object, limit: int = 200) -> str:
    """A message, whose line breaks are only layout."""
    return one_line(re.sub(r"[\t\r\n]", " ", mask(str(message or ""))), limit)


def with_quotes(message: str) -> str:
    """For plain text, where nothing turns backticks into another font."""
    return CODE.sub(r"“\1”", message)


def _visible(character: str) -> str:
    if character.isprintable() and not _BLANK.match(character):
        return character
    name = _CONTROLS.get(character) or unicodedata.name(character, "").lower() or f"U+{ord(character):04X}"
    return f"«{name}»"


def duration(record: RunRecord) -> str:
    if record.finished is None:
        return ""
    seconds = (record.finished - record.started).total_seconds()
    if seconds < 100:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def window_start(window: Window) -> str:
    return str(window.date) if window.whole_days else f"{window.local_start:%Y-%m-%d %H:%M}"
