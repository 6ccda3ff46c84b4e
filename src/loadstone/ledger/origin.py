"""When rows were read, by which the ledger tells a newer load from an older one."""

from collections.abc import Mapping
from dataclasses import field
from datetime import datetime

from loadstone.errors import Refused
from loadstone.frozen import frozen
from loadstone.ledger import StandIn
from loadstone.windows import Window

ALREADY_COMMITTED = "these rows were already committed"
NOTHING_NEW = "nothing is new"
NEWER_WINDOW = "a newer window was published"


@frozen
class Origin:
    batch: str
    """Names the attempt that built the rows, so that loading them a second time is noticed."""
    window: Window
    is_latest: bool
    """Whether the window was the latest closed one then."""
    read_at: datetime
    is_whole: bool = False
    """Whether the rows are all that the sources had then, whichever window the run has."""
    recipe: str | None = None
    stand_ins: Mapping[str, StandIn] = field(default_factory=dict)

    def is_older_than(self, window: Window, read_at: datetime) -> bool:
        """After a change of schedule, the latest window may end before one that was published. It is not older."""
        return self.window.end < window.end and not ((self.is_latest or self.is_whole) and self.read_at > read_at)


class Stale(Refused):
    """Another run has loaded rows that were read later."""


def stale(what: str) -> Stale:
    hint = "Start a new run, or clear `load` in Airflow, so that the sources are read again."
    return Stale(f"These rows are stale: another run has loaded {what} since they were read.", hint=hint)
