"""Notices a window whose rows are unlike those of the windows before it. It needs no set-up, and blocks nothing."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import time
from math import sqrt

from loadstone.errors import counted
from loadstone.report.days import Arrived, Day, Oddity
from loadstone.windows import Window

_LEAST_PEERS, _MOST_PEERS = 3, 8
_FACTOR = 3
"""By how much a count must lie outside all of its peers'."""
_DEVIATIONS = 4
"""Small counts swing by chance, by about their square root."""
_NULL_JUMP = 0.5
_LEAST_NULLS = 5
_HINT = "See whether the sender has changed something. Nothing was held back."


def mark_unusual(days: Sequence[Day]) -> None:
    """Fills in each day's `unusual`. They come oldest first."""
    counts: defaultdict[tuple[str, tuple[int, time] | None], list[int | None]] = defaultdict(list)
    with_rows: defaultdict[str, list[Arrived]] = defaultdict(list)
    for day in days:
        for source, arrived in day.arrived.items():
            peers = counts[source, _place_in_week(day.window)]
            usual = [it for it in peers[-_MOST_PEERS:] if it is not None]
            day.unusual += (odd := [*_odd_count(source, day.window, arrived.rows, usual)])
            # A holiday must not hide the next file that is cut short. Yet what has happened twice is usual.
            peers.append(None if odd and None not in peers[-1:] else arrived.rows)
            if arrived.accepted and arrived.nulls is not None:
                day.unusual += _sudden_nulls(source, day.window, arrived, with_rows[source][-_MOST_PEERS:])
                with_rows[source].append(arrived)


def _place_in_week(window: Window) -> tuple[int, time] | None:
    """A week or a month has every weekday, so it is compared with those just before it."""
    return None if len(window.days) >= 7 else (window.date.weekday(), window.local_start.time())


def _odd_count(source: str, window: Window, rows: int, peers: list[int]) -> Iterator[Oddity]:
    if len(peers) < _LEAST_PEERS:
        return
    least, most = min(peers), max(peers)
    is_low = rows * _FACTOR < least and least - rows > _DEVIATIONS * sqrt(least)
    is_high = 0 < most * _FACTOR < rows and rows - most > _DEVIATIONS * sqrt(rows)
    if is_low or is_high:
        alike = f"{window.date:%A}s" if _place_in_week(window) else "windows"
        usual = f"{least:,} to {most:,}" if least < most else f"{least:,}"
        found = f"`{source}` has far {'fewer' if is_low else 'more'} rows than usual for {window}"
        yield Oddity(f"{found}: {rows:,}, where the {len(peers)} {alike} before had {usual}.", _HINT, source=source)


def _sudden_nulls(source: str, window: Window, arrived: Arrived, before: list[Arrived]) -> Iterator[Oddity]:
    if len(before) < _LEAST_PEERS:
        return
    for column, nulls in (arrived.nulls or {}).items():
        most = max(it.nulls[column] / it.accepted if it.nulls else 0 for it in before)
        share = nulls / arrived.accepted
        # Where some nulls are usual, a window may well have many. Only nearly all of them is news.
        if nulls >= _LEAST_NULLS and share - most >= _NULL_JUMP and (most < 0.05 or share > 0.99):
            found = f"`{source}.{column}` is null in {nulls:,} of {counted(arrived.accepted, 'row')} for {window}"
            yield Oddity(
                f"{found}. In the {len(before)} windows before, it was in at most {most:.0%}.", _HINT, source=source
            )
