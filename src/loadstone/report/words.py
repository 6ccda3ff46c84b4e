"""Phrases that the report page and the alerts share."""

import re
from datetime import datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

from loadstone.errors import counted
from loadstone.masking import mask
from loadstone.records import RunRecord, Status
from loadstone.windows import Window

_UNITS = (("day", timedelta(days=1)), ("hour", timedelta(hours=1)), ("minute", timedelta(minutes=1)))


def age(record: RunRecord, now: datetime) -> str:
    """Of a good run. One that found nothing new has loaded nothing."""
    verb = "loaded" if record.status is Status.PUBLISHED or record.committed else "checked"
    return f"{verb} {_ago(record.finished or record.started, now)}"


def _ago(moment: datetime, now: datetime) -> str:
    for unit, length in _UNITS:
        if (count := (now - moment) // length) >= (1 if unit == "minute" else 2):
            return f"{counted(count, unit)} ago"
    return "just now"


def local_time(moment: datetime, timezone: str) -> str:
    return f"{moment.astimezone(ZoneInfo(timezone)):%Y-%m-%d %H:%M %Z}"


def has_warnings(record: RunRecord) -> bool:
    return bool(record.warnings or record.rejected)


def rerun_command(record: RunRecord) -> str:
    return f"loadstone run {record.pipeline} --date {record.window.id}"


def web_link(url: str | None) -> str | None:
    """The URL without any login, unless following it could do more than open a page."""
    return re.sub(r"(?<=://)[^/?#]*@", "", url) if url and url.startswith(("http://", "https://", "/")) else None


def one_line(value: Any, limit: int = 200) -> str:
    """Data as it may be shown. It is masked before it is cut, or half a secret would stay."""
    whole = "" if value is None else str(value).lower() if isinstance(value, bool) else mask(str(value))
    text = "".join(each if each.isprintable() else " " for each in whole[:limit])
    return text if len(whole) <= limit else f"{text}…"


def rows_read(record: RunRecord) -> int:
    return sum(source.read for source in record.sources.values())


def duration(record: RunRecord) -> str:
    if record.finished is None:
        return ""
    seconds = (record.finished - record.started).total_seconds()
    if seconds < 100:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def window_start(window: Window) -> str:
    return str(window.date) if window.whole_days else f"{window.local_start:%Y-%m-%d %H:%M}"
