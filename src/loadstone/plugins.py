"""Finds the sources and destinations that are installed. Loadstone's own are entry points like any other's."""

from functools import cache
from importlib.metadata import EntryPoint, entry_points

SOURCES = "loadstone.sources"
"""By the key that names the kind in a pipeline, as `file` does. Each is a subclass of `BaseSource`."""
DESTINATIONS = "loadstone.destinations"
"""By the type of a connection. Each is a function that opens a `Warehouse`."""


@cache
def registered(group: str) -> dict[str, EntryPoint]:
    """By name. Nothing is imported until an entry is loaded, and no other distribution can displace one of ours."""
    ours_last = sorted(entry_points(group=group), key=lambda entry: (entry.module.startswith("loadstone."), entry.name))
    return {entry.name: entry for entry in ours_last}
