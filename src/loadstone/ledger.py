"""The ledger: for each table or file output, who owns it, which deliveries it holds and how far it has read."""

from dataclasses import dataclass, field
from datetime import datetime

from loadstone.errors import Invalid
from loadstone.records import Position, Stored
from loadstone.spec.outputs import Mode
from loadstone.spec.reach import Feed
from loadstone.windows import Window

LEDGER_FORMAT = 1


class Delivery(Stored):
    """One window of a windowed source, or one file of an `only_new` source."""

    id: str
    """What its rows hold in `_delivery`. A correction keeps it."""
    read_at: datetime
    window: Window
    path: str | None = None
    digest: str | None = None
    """The SHA-256 of the file."""
    former_digests: list[str] = []
    """What the file held before it was corrected, so that a copy of that is not taken for new."""


class Head(Stored):
    """The state of one target after the last commit to it."""

    format: int = LEDGER_FORMAT
    owner: str
    revision: str
    """Changes with every commit, so that a plan made for an earlier state is never applied."""
    batches: list[str]
    """The latest batches that were committed, so that one which is loaded again is known."""
    read_at: datetime
    """When the freshest rows were read from their source."""
    mode: Mode
    feed: Feed
    key: list[str] = []
    window: Window
    """The newest window that was published."""
    replaced: Window | None = None
    """For a table that `replace` and `merge` share: the newest window that replaced its rows."""
    produced: dict[str, int] = {}
    """How many rows each of its outputs last built."""
    has_rows: bool = False
    position: Position | None = None
    columns: dict[str, str] = {}
    """The columns that Loadstone made, with the types that it gave them. Only these are ever widened."""
    query: str | None = None
    """The digest of the `warehouse_sql` that built it, and of its checks."""


@dataclass(frozen=True)
class Entry:
    """All that the ledger holds for one target."""

    head: Head | None = None
    deliveries: dict[str, Delivery] = field(default_factory=dict)


@dataclass(frozen=True)
class Amendment:
    """A change to one target's entry."""

    head: Head
    put: dict[str, Delivery] = field(default_factory=dict)
    drop: frozenset[str] = frozenset()

    def applied_to(self, entry: Entry) -> Entry:
        kept = {name: each for name, each in entry.deliveries.items() if name not in self.drop}
        return Entry(self.head, kept | self.put)


def check_format(found: int, known: int, what: str) -> None:
    if found > known:
        raise Invalid(f"{what} has format {found}, from a later Loadstone than this one.", hint="Upgrade Loadstone.")
