"""The seam for load modes: what `lint`, `transform` and `load` ask of one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import field
from typing import TYPE_CHECKING, ClassVar

from loadstone.frozen import frozen
from loadstone.ledger import Delivery, Entry, StandIn
from loadstone.ledger.bookmark import Bookmark
from loadstone.ledger.intake import Intake
from loadstone.ledger.origin import Origin
from loadstone.ports.publishing import Change, TargetState
from loadstone.ports.writes import Spacing
from loadstone.rows.staged import Rows
from loadstone.spec.document import Finding
from loadstone.spec.key_lineage import KeyTrace
from loadstone.spec.lineage import Flow
from loadstone.spec.project import Job

if TYPE_CHECKING:
    from loadstone.modes.fitting import Fitting, Staged
    from loadstone.modes.targets import Target


@frozen
class Consent:
    """What the user has allowed one run, beyond what every run may do."""

    adopt: bool = False
    allow_shrink: bool = False
    allow_repeats: bool = False
    full_refresh: bool = False
    has_range: bool = False
    """Whether the windows of the refresh were named, so that it need not know them from the ledger."""


@frozen
class Load:
    """One output of one run, staged and ready to be published."""

    flow: Flow
    target: "Target"
    origin: Origin
    where: Callable[..., str]
    """Gives the file and line of one of the output's keys."""
    rows: Rows | None = None
    """None if nothing is new, or if the destination builds them."""
    deletions: Rows | None = None
    """For a merge: the rows that meet `delete_when`, which are not among `rows`."""
    other_keys: Rows | None = None
    """For `delete_missing` on a cursor: the source's keys beside those of the built rows."""
    file: str | None = None
    """The finished file, from the folder of the pipeline's runs."""
    file_columns: Mapping[str, str] = field(default_factory=dict)
    """The DuckDB types that its columns had."""
    is_skipped: bool = False
    """For children: whether the run has none of them, as when their file is missing."""
    produced: int = 0
    read: int = 0
    """How many rows its sources gave for this window, before any contract or SQL."""
    rejected: int = 0
    """How many rows of its sources were rejected."""
    in_place_of_cursor: StandIn | None = None
    intake: Intake = field(default_factory=Intake)
    position: Bookmark | None = None
    is_read_whole: bool = False
    """Whether its cursor has read all of the source."""
    may_lack_children: bool = False
    """Whether its cursor may bring a parent with only some of them."""
    lacks_a_day: str | None = None
    """A source of children alone that has given the window without some day's file."""
    is_redone: bool = False
    is_rebuild: bool = False
    """Whether `backfill --stale` has asked for it."""
    reopens_rivals: bool = False
    """For a rebuild: whether an earlier plan of it has ended with `RivalsMayReturn`."""
    consent: Consent = Consent()
    counts: Mapping[str, int] = field(default_factory=dict)
    """For new files: how many rows each brings, by its id."""
    latest_by_spelling: str | None = None
    key_trace: Callable[[tuple[str, ...]], KeyTrace] | None = None
    """Tells how the pipeline makes some of the table's columns."""
    passes_key_on: bool = False
    spacing: Spacing | None = None
    headers: Mapping[str, list[str]] = field(default_factory=dict)
    """For `Head.headers`."""
    hashed: Mapping[str, str] = field(default_factory=dict)
    """The lower-case columns that derive from `hash` ones, each with the key's fingerprint and what is hashed."""
    personal: frozenset[str] = frozenset()
    """As a head lists them."""

    @property
    def key_reading(self) -> str | None:
        key = self.target.leader.output.key
        return self.key_trace(tuple(key)).reading if key and self.key_trace else None

    @property
    def count(self) -> int:
        return sum(each.count for each in (self.rows, self.deletions) if each)


@frozen
class Held:
    """A target while a commit is being planned."""

    target: "Target"
    state: TargetState
    """As the destination showed it."""
    admitted: Entry
    """Its part of the ledger before any of the changes."""
    entry: Entry
    """Its part of the ledger, with the changes that are planned so far."""
    changes: list[Change]
    is_to_be_emptied: bool = False
    """Whether the next change is the first of a full refresh."""
    shows_one_window: bool = False
    """Whether it holds only the latest window's rows, or is derived from a table that does."""


@frozen
class Planned:
    change: Change
    entry: Entry
    """The target's part of the ledger after the change."""


@frozen
class Unchanged:
    reason: str
    entry: Entry
    """It may still differ, as when a file has moved."""


class LoadMode(ABC):
    keeps_earlier_rows: ClassVar[bool] = False
    """Whether rows of earlier runs stay in the table."""
    tags_rows: ClassVar[bool] = False
    """Whether the table has the column `_delivery`."""
    repeats_what_it_gets: ClassVar[bool] = False
    """Whether rows that another mode has loaded would come in a second time."""
    keeps_versions: ClassVar[bool] = False
    """Whether a key has a row for each of its versions."""

    def refuses(self, flow: Flow, job: Job) -> Iterator[Finding]:
        """For `lint`: each way in which this output would go wrong in silence."""
        return iter(())

    def keeps_each_window(self, flow: Flow) -> bool:
        """Whether a window that is never run leaves a hole, for which no later run makes up."""
        return flow.reach.by_window and self.accumulates(flow)

    def accumulates(self, flow: Flow) -> bool:
        """Whether earlier deliveries have a share in the table. If not, the newest alone decides what it holds."""
        return self.keeps_earlier_rows

    def needs_tags(self, flow: Flow) -> bool:
        """Whether staged rows have `_delivery`, and new files are therefore built one by one."""
        return self.tags_rows

    def only_adds(self, flow: Flow) -> bool:
        """Whether a file with a few rows can stand in for its source, with no row lost or ever doubled."""
        return False

    def read_along(self, entry: Entry, intake: Intake) -> list[Delivery]:
        """The files that must be read again together with those of the intake."""
        return []

    def fit(self, at: "Fitting") -> "Staged":
        """For `transform`: makes the built rows ready for `plan`. Raises Blocked if they do not fit the mode."""
        return at.staged

    def plan_skipped(self, load: Load, held: Held, others: Mapping[str, Held]) -> Planned | None:
        """For `load`: what must change though the run has skipped the output."""
        return None

    @abstractmethod
    def plan(self, load: Load, held: Held, others: Mapping[str, Held]) -> Planned | Unchanged:
        """For `load`: the change and the ledger's new entry. It touches nothing, and may be asked again.

        `others` holds all of the pipeline's targets in this destination, by name. Raises Stale if a run that read later
        has loaded the same, and Blocked if the load would do harm.
        """
