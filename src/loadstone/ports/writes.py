"""What one write does to a table's rows, as plain data. `modes` plans it, as a change of a `Publication`."""

from collections.abc import Callable, Sequence
from datetime import date, datetime
from decimal import Decimal
from typing import Literal

from loadstone.errors import Blocked, Problem
from loadstone.frozen import frozen
from loadstone.rows.staged import DELIVERY, Rows

SMALL_LOSS = 100
"""So many rows may always go, since small tables swing widely."""


@frozen
class ShrinkLimit:
    share: Decimal
    """Of the rows, how many may go."""
    usual: int | None
    """A recent size. If it is less than the present one, it is measured against."""
    refusal: Callable[[int, int], Blocked]

    def enforce(self, before: int, after: int) -> None:
        size = before if self.usual is None else min(before, self.usual)
        if size - after > SMALL_LOSS and size - after > self.share * size:
            raise self.refusal(before, after)


@frozen
class Everything:
    pass


@frozen
class Deliveries:
    ids: tuple[str, ...]


@frozen
class DeliveriesUpTo:
    id: str


@frozen
class Between:
    column: str
    start: date | datetime
    end: date | datetime
    verify_column: bool = False
    """Block if a stored row has no value in a column that Loadstone made, as no window would ever replace it."""


@frozen
class Rivals:
    """The other deliveries whose rows may have lost to those that are taken back."""

    rows: int | None
    """How many they brought, if that is known. If the table has fewer of theirs, some have lost."""
    before: str | None
    """If set, only the deliveries below this one count."""
    others: Sequence[str] = ()
    """The `_delivery` of those that do not count, since they are to be rebuilt anyway."""
    can_be_reopened: bool = False
    """Whether a doubt is to raise `RivalsMayReturn`."""


class RivalsMayReturn(Blocked):
    """The load is planned again, and then notes in the ledger that its rivals must be merged once more."""


@frozen
class TakenBack:
    """For a merge: the rows of these deliveries whose place no staged row takes."""

    ids: tuple[str, ...]
    rivals: Rivals | None
    """If one of their rows might have to return, the load blocks."""
    may_have_moved: bool = False
    """Whether the source may still have such a row, in a window that is yet to be loaded. The load then blocks too."""


Erase = Everything | Deliveries | DeliveriesUpTo | Between | TakenBack


Spacing = Literal["visible", "hidden"]
"""Staged keys come from text with space around it. If it is `hidden`, as in a hash, trimming them cannot undo that."""


@frozen
class Respelling:
    """Some stored keys were made otherwise than the staged ones. Block if the table lacks one of these."""

    doubt: Callable[[int], Problem]
    only_lookalikes: bool
    """Only if it has one that differs in no more than case, spacing, dashes, commas and needless zeros."""


@frozen
class Merge:
    """No two of the staged rows share a key."""

    key: Sequence[str]
    wins_by: Sequence[str]
    """A stored row stays if it is greater in these columns, compared in order. Null is least."""
    verify_key: bool = False
    """Block if two stored rows share a key."""
    ranks_by_delivery: bool = True
    """Whether a later load may rely on an unchanged row's new `_delivery`."""
    is_key_new: bool = False
    """Block if a stored row has no key, as it could then be there a second time."""
    spacing: Spacing | None = None
    """Block if a key that the table lacks may be there in its trimmed form."""
    may_be_respelt: bool = False
    """The staged rows are all of the source's, with keys that are read anew. Block if keys both come and go."""
    is_exact: bool = False
    """The table has no `_delivery` of Loadstone's, and a stored row is written only if it differs."""
    respelling: Respelling | None = None


@frozen
class NewKey:
    """The table's primary key becomes this, where the destination enforces one. With no columns it gets none."""

    columns: Sequence[str]


@frozen
class Twins:
    """Block if a staged row equals, in these columns, a stored one that belongs to no known delivery."""

    columns: Sequence[str]
    known_deliveries: Sequence[str]


@frozen
class Write:
    """Erase some of a table's rows, then insert or merge staged ones. With rows that have no columns, only erase."""

    output: str
    table: str
    rows: Rows
    erase: Erase | None = None
    merge: Merge | None = None
    reshape: bool = False
    """No stored row remains, so every column may take the staged rows' type."""
    is_redone: bool = False
    """The rows are loaded again after a fix, so a column of integers may become one of decimals."""
    is_updated_later: bool = False
    """Later loads will update the table's rows in place, so a new table may be laid out for that."""
    limit: ShrinkLimit | None = None
    """On the rows that it erases, against its own. With `reshape`, those of later changes to the table count too."""
    twins: Twins | None = None
    new_key: NewKey | None = None
    """Only with `reshape`."""
    forgets: bool = False
    """With `reshape`: the former rows are to be kept nowhere, neither for `undo` nor in a history's companion."""
    refills: bool = False
    """It follows its table's `reshape`, so the types are an earlier window's, and integers may become decimals."""
    refresh: str = "--full-refresh"
    """For hints: what rebuilds the table with these rows in it."""

    @property
    def may_turn_integers_into_decimals(self) -> bool:
        return self.is_redone or self.refills

    @property
    def replaces_its_delivery(self) -> bool:
        """Whether a delivery that is loaded again then has only these rows."""
        return self.erase is not None

    @property
    def scope(self) -> Sequence[str]:
        """The columns by which `undo` finds again the rows that it writes or deletes."""
        if self.merge:
            return self.merge.key
        return [self.erase.column if isinstance(self.erase, Between) else DELIVERY]

    @property
    def lookup(self) -> Sequence[str]:
        """The columns by which it finds all stored rows that concern it. There are none if it reads all, or no row."""
        is_narrow = self.erase is None if self.merge else isinstance(self.erase, Deliveries | Between)
        return self.scope if is_narrow else ()

    @property
    def rewrites_all(self) -> bool:
        return self.erase == Everything()

    @property
    def stores_rows_as_staged(self) -> bool:
        """Whether each row that it inserts is a staged one, and it inserts all that the table lacks."""
        return True

    @property
    def may_take_rows_out_again(self) -> bool:
        """Whether an inserted row may lose to a deletion that the companion remembers."""
        return False

    @property
    def renews_companion(self) -> bool:
        return False
