"""What a destination is asked to commit, and what it answers. `modes` plans it, and `load` hands it over."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol

from loadstone.differences import Difference
from loadstone.errors import Problem
from loadstone.frozen import frozen
from loadstone.ledger import Amendment, Edition, Entry
from loadstone.ledger.excerpt import Span
from loadstone.ports.writes import ShrinkLimit, Write
from loadstone.records import CheckReport
from loadstone.rows.staged import Rows
from loadstone.spec.outputs import Check, Output
from loadstone.windows import Window

if TYPE_CHECKING:
    from loadstone.ports.comparing import Audit
    from loadstone.ports.undoing import Keeper


@frozen
class TargetState:
    """A table as it is now, and what the ledger says of it."""

    entry: Entry
    exists: bool
    has_rows: bool
    provenance: "Provenance | None" = None
    """Looked up only for an adoption."""

    @property
    def lost_its_rows(self) -> bool:
        """Whether someone has emptied or dropped it since the last load."""
        return self.entry.head is not None and self.entry.head.has_rows and not self.has_rows

    @property
    def as_loaded(self) -> "TargetState":
        """As if no one had emptied it."""
        return replace(self, has_rows=True) if self.lost_its_rows else self

    @property
    def loss(self) -> str:
        return "emptied" if self.exists else "dropped"


@frozen
class Provenance:
    """What shows where a table's rows came from."""

    columns: frozenset[str]
    tags: frozenset[str | None]
    """The values of its `_delivery`. Rows that have none give None."""
    others: Mapping[str, TargetState]
    """The other tables that the ledger lists for the same pipeline."""


@frozen
class Derive:
    """Replace a table's rows with those of a query on the destination, then check them."""

    output: str
    table: str
    sql: str
    checks: Mapping[str, Check]
    window: Window
    where: Callable[..., str]
    """Gives the file and line of one of the output's keys."""
    reshape: bool = False
    is_redone: bool = False
    limit: ShrinkLimit | None = None


@frozen
class PutFile:
    """Give a path the content of a staged file."""

    output: str
    path: str
    edition: Edition
    count: int
    """Its rows."""
    columns: Mapping[str, str] = field(default_factory=dict)
    """Their DuckDB types, by name."""


@frozen
class RestoreFile:
    """Blocks unless the file is gone or holds `after`, and then gives it `before`, or else removes it."""

    output: str
    before: Edition | None
    after: Edition
    count: int | None
    """How many rows the output had last built."""


Change = Write | Derive | PutFile | RestoreFile


@frozen
class Publication:
    """Changes that are committed together with their ledger entries, or not at all."""

    expected: Mapping[str, TargetState]
    """The state of each table that the changes were planned for."""
    changes: Sequence[Change]
    ledger: Mapping[str, Amendment]
    """By table. The destination fills in each head's `columns`, `summary`, `has_rows`, `size` and derived counts."""
    keeper: "Keeper | None" = None
    """If it is to be possible to undo it."""
    effects: "list[Effect]" = field(default_factory=list, compare=False)
    """A destination may note them here before it commits, in case it is interrupted before it can give them."""

    @cached_property
    def table_changes(self) -> list[Write | Derive]:
        """All of `changes`, in a publication for a warehouse."""
        return [change for change in self.changes if isinstance(change, Write | Derive)]

    @property
    def has_work(self) -> bool:
        """Also true if a run that was cut off has committed a file which is not yet in place."""
        editions = (each for state in self.expected.values() for each in state.entry.editions.values())
        return bool(self.changes or self.ledger) or not all(each.in_place for each in editions)


@dataclass
class Effect:
    """What one change did. Each number is counted by the destination, and none is the remainder of the others."""

    inserted: int = 0
    updated: int = 0
    """The staged rows that took the place of a stored one with other values."""
    deleted: int = 0
    checks: list[CheckReport] = field(default_factory=list)
    preview: list[dict[str, Any]] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)
    superseded: int = 0
    """The staged rows of a merge that lost to a stored one."""
    unchanged: int = 0
    """The staged rows of a merge that equal a stored one, which only gets their `_delivery`."""
    deletions: int = 0
    """The staged deletions that lost to no stored row, whether or not their key was there."""


@frozen
class Rehearsal:
    effects: list[Effect]
    differences: Mapping[str, Difference]
    """By a table's name, or a file's path."""


class LedgerMoved(Exception):
    """Another commit came first. Nothing was changed, and the load can be planned again."""


@frozen
class Result:
    columns: list[str]
    rows: Iterator[Sequence[Any]]


class HeadStart(Protocol):
    """Begins a publication's work early. Nothing of it shows unless a publication with the same writes commits."""

    def send(self, write: Write) -> None:
        """For a table that does not exist. It returns at once."""

    def wait(self) -> None:
        """Until the rows' files are no longer needed. Call it before anything else is asked of the warehouse."""


class Destination(Protocol):
    """Commits changes together with their ledger: a warehouse for tables, or the file systems for files."""

    def staying_connected(self) -> AbstractContextManager[None]:
        """Calls in this block may share one login. No code of the user's may run in it, as that might fork."""

    def survey(self, tables: Sequence[str], *, heads_only: bool = False) -> dict[str, TargetState]:
        """`heads_only` leaves out the deliveries, which may be many."""

    def survey_near(self, tables: Sequence[str], window: Window | None) -> dict[str, TargetState]:
        """It may read only the deliveries near a window, and the others on demand, which can raise LedgerMoved."""

    def survey_some(
        self, tables: Sequence[str], choose: Callable[[str, TargetState], tuple[Span, ...] | None]
    ) -> dict[str, TargetState]:
        """It may leave out the deliveries outside the spans that are chosen by a table's head. None asks for all.

        A head whose summary is in doubt comes without it, and with all deliveries.
        """
        return self.survey(tables)

    def provenance(self, table: str) -> Provenance:
        """Asked only of a target that has rows. It may read them all."""

    def publish(self, publication: Publication, *, dry_run: bool = False) -> list[Effect]:
        """Apply all changes and give the effect of each, or raise and leave everything as it was.

        Raises LedgerMoved if a table is no longer in its `expected` state. A dry run gives the effects and keeps none.
        """

    def rehearse(self, publication: Publication, outputs: Mapping[str, Output]) -> Rehearsal:
        """A dry run that also compares the rows before and after. `outputs` has the leader of each target."""


@frozen
class Traits:
    """What a mirror must know of a warehouse, to stage rows that it can hold exactly."""

    takes_copy_data: bool = False
    """Whether it takes `CopyData`."""
    has_infinity: bool = False
    """Among its dates and times."""
    retypes_columns: bool = True
    """Whether a load can give a column any other type."""


class Warehouse(Destination, Protocol):
    """A database. Its driver's errors are raised as Failed or, if the rows are the cause, as Blocked."""

    traits: Traits

    def serve(self, pipeline: str, project: str | None, tables: Sequence[str]) -> None:
        """Tells it whose tables it is asked about and how they are written, before any other call."""

    def name_of(self, table: str) -> str:
        """The one spelling by which the ledger and the other methods know a table. Raises Invalid if it cannot be."""

    def survey_own(self) -> dict[str, TargetState]:
        """All tables that the ledger lists as the pipeline's, without their deliveries."""

    def sizes(self, tables: Sequence[str]) -> dict[str, int]:
        """Counts the rows of tables that exist."""

    def head_start(self, tables: Sequence[str], queries: Sequence[str]) -> AbstractContextManager[HeadStart | None]:
        """For a `publish` of these tables and queries that is to follow in the block. None if it cannot use one."""

    def for_many_loads(self) -> AbstractContextManager[None]:
        """The loads in this block follow each other closely, and may share a login. No code of the user's may run."""

    def has_keys(self, table: str, keys: Rows, *, is_history: bool) -> bool:
        """Whether the table has a row, or else a current version, for each of these keys."""

    def audit(self, audit: "Audit", *, dry_run: bool = False) -> Mapping[str, Difference]:
        """Gives each table's difference from what it should hold. It commits and raises as `publish` does."""

    def select_all(self, table: str) -> str:
        """A query for all rows of a table."""

    def query(self, sql: str) -> AbstractContextManager[Result]:
        """Read, without the right to write."""
