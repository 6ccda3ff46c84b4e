"""The writes that also delete by key, keep versions or follow a parent. `modes` plans them, as it does a `Write`."""

from collections.abc import Callable, Sequence
from datetime import datetime
from enum import Enum, auto

from loadstone.errors import Problem
from loadstone.frozen import frozen
from loadstone.ports.writes import ShrinkLimit, Write
from loadstone.rows.staged import Rows

VALID_FROM, VALID_TO = "_valid_from", "_valid_to"
CHANGED_AT = "_loadstone_changed_at"
"""A staged column for a history with `latest_by`: that value as an instant."""
IS_DELETION = "_loadstone_is_deletion"
"""A staged column for a history with `delete_when`: whether it holds."""
SEEN_FROM = "_loadstone_seen_from"
"""A staged column for a history of files: the instant of each row's file."""

Doubt = Callable[[int], Problem]
"""Says why so many rows may not go. A write that has one blocks if any would."""


class Memory(Enum):
    """What to expect of the companion, a second table that holds what late deliveries are judged against."""

    KEPT = auto()
    """Earlier loads have filled it, so the load blocks if it is gone."""
    NEW = auto()
    """Any rows in it are left from another life of the table, and go."""


@frozen
class Missing:
    """The stored keys go that neither the staged rows nor `others` have."""

    others: Rows | None
    """The keys of the source's rows that a cursor has passed over."""
    doubt: Doubt | None


@frozen(kw_only=True)
class Counted(Write):
    """The table's size is counted before and after, and the ledger's head gets the second as its `size`."""

    size_limit: ShrinkLimit | None


@frozen(kw_only=True)
class Deleting(Counted):
    """A merge that also deletes keys."""

    key: Sequence[str]
    missing: Missing | None
    deletions: Rows | None
    """The keys that go unless their stored row is newer, with the columns that rank them. No staged row has one."""
    memory: Memory | None
    """If set, the companion keeps the deleted keys, so that an older row cannot bring one back."""

    @property
    def replaces_its_delivery(self) -> bool:
        return bool(self.erase or self.missing)

    @property
    def scope(self) -> Sequence[str]:
        return self.key

    @property
    def lookup(self) -> Sequence[str]:
        return () if self.missing else super().lookup

    @property
    def renews_companion(self) -> bool:
        return self.memory is Memory.NEW

    @property
    def may_take_rows_out_again(self) -> bool:
        return self.memory is Memory.KEPT


@frozen(kw_only=True)
class Children(Counted):
    """Replaces the rows of each parent that the publication's last change to `parent` has placed or deleted.

    With rows that have no columns, only those of the deleted parents go.
    """

    parent: str
    key: Sequence[str]
    """The parent's."""
    parent_key: Sequence[str]
    """The columns of these rows that hold it."""
    doubt: Doubt | None
    keeps_others: bool
    """Whether the table may have children of parents that this publication does not bring."""

    @property
    def scope(self) -> Sequence[str]:
        return self.parent_key

    @property
    def lookup(self) -> Sequence[str]:
        return () if self.erase else self.parent_key

    @property
    def stores_rows_as_staged(self) -> bool:
        return False


@frozen
class Sighting:
    """Where one window or one read stands among those that a history has."""

    at: datetime
    following: datetime | None = None
    """The next one that was loaded."""
    is_again: bool = False
    """Whether it was loaded before."""
    only_adds: bool = False
    """If it is loaded again: whether it keeps the rows that it no longer has."""
    tells_of_all_keys: bool = True
    """If not, the other keys count as seen again, just as they were."""
    others: Rows | None = None
    """Further keys that count as seen again."""


@frozen
class Erasure:
    """A refresh blocks if the publication's later changes do not bring all versions back."""

    key: Sequence[str]
    """With its start, this tells a version. Empty if the key was edited: those of each start are then counted."""
    problem: Problem


@frozen(kw_only=True)
class Versions(Counted):
    """Notes in the companion what a delivery held, and derives the table's versions of each key from those notes."""

    key: Sequence[str]
    sighting: Sighting | None
    """None for files, whose rows have `_delivery` and SEEN_FROM."""
    corrected_files: Sequence[str]
    memory: Memory
    column_sets: Sequence[Sequence[str]]
    """The lower-case columns that deliveries have had. The companion's rows name theirs by its index."""
    column_set: int
    """The staged rows'."""
    untracked: Callable[[str], bool]
    """Whether a change in a lower-case column only updates the version."""
    complete_until: datetime | None
    """Up to here, a key that a delivery lacks is deleted."""
    doubtful: Sequence[datetime]
    """The deliveries that had rejected rows, and so must not be the first to lack a key."""
    doubt: Doubt
    rederives_all: bool
    may_be_respelt: bool
    erasure: Erasure | None

    @property
    def replaces_its_delivery(self) -> bool:
        return not (self.sighting and self.sighting.only_adds)

    @property
    def scope(self) -> Sequence[str]:
        return self.key

    @property
    def lookup(self) -> Sequence[str]:
        reads_all = self.rewrites_all or self.corrected_files or (self.sighting and self.sighting.others)
        return () if reads_all else self.key

    @property
    def rewrites_all(self) -> bool:
        return self.rederives_all or super().rewrites_all

    @property
    def stores_rows_as_staged(self) -> bool:
        return False

    @property
    def renews_companion(self) -> bool:
        return self.memory is Memory.NEW
