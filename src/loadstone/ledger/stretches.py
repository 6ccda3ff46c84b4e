"""Many windows as the few stretches of time that they make up, for a table's `Summary`."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta

from loadstone.windows import Calendar, Window

Stretches = dict[str, list[tuple[datetime, datetime]]]
"""Whole days go under their time zone, since they stay those days in another. Other windows go under no name."""
_MOST = 1000
"""Each step of a run reads the head that holds them, and the store keeps it."""


def extended(stretches: Stretches, windows: Iterable[Window], pause: timedelta = timedelta()) -> Stretches | None:
    """A stretch goes on across a `pause`. None if they are too many to keep."""
    edges = defaultdict(list, {zone: [*each] for zone, each in stretches.items()})
    for window in windows:
        edges[_zone_of(window)].append((window.start, window.end))
    found: Stretches = {zone: [] for zone in edges}
    for zone, own in found.items():
        for start, end in sorted(edges[zone]):
            if own and start <= own[-1][1] + pause:
                own[-1] = (own[-1][0], max(own[-1][1], end))
            else:
                own.append((start, end))
    return found if sum(map(len, found.values())) <= _MOST else None


def stands_for(window: Window, other: Window) -> bool:
    """Whether stretches that have this window are the same with and without the other."""
    return window.covers(other) and _zone_of(window) == _zone_of(other)


def in_own_zone(stretches: Stretches, calendar: Calendar) -> Iterator[Window]:
    for zone, edges in stretches.items():
        yield from (calendar.in_own_zone(Window(start, end, zone or calendar.timezone)) for start, end in edges)


def _zone_of(window: Window) -> str:
    return window.timezone if window.whole_days else ""
