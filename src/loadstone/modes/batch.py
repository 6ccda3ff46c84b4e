"""An output's rows on their way to a table or a file."""

from dataclasses import dataclass, field
from datetime import datetime

from loadstone.errors import Refused
from loadstone.modes.intake import Intake
from loadstone.ports.publishing import (
    Rows,
)
from loadstone.records import Position
from loadstone.spec.lineage import Flow
from loadstone.windows import Window

ALREADY_COMMITTED = "these rows were already committed"
NOTHING_NEW = "nothing is new"
NEWER_WINDOW = "a newer window was published"


@dataclass(frozen=True)
class Origin:
    """When, and for which window, rows were read."""

    batch: str
    window: Window
    is_latest: bool
    """Whether the window was the latest closed one then."""
    read_at: datetime

    def is_older_than(self, window: Window, read_at: datetime) -> bool:
        """After a change of schedule, the latest window may end before one that was published. It is not older."""
        return self.window.end < window.end and not (self.is_latest and self.read_at > read_at)


@dataclass(frozen=True)
class Batch:
    """One output's rows from one run."""

    flow: Flow
    origin: Origin
    rows: Rows | None
    """None if there is nothing new."""
    produced: int = 0
    intake: Intake = field(default_factory=Intake)
    position: Position | None = None
    is_redone: bool = False


class Stale(Refused):
    """Another run has loaded rows that were read later."""


def stale(what: str) -> Stale:
    hint = "Start a new run, or clear `load` in Airflow, so that the sources are read again."
    return Stale(f"These rows are stale: another run has loaded {what} since they were read.", hint=hint)
