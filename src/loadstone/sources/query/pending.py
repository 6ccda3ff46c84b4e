"""Keeps a cursor from passing the rows of transactions that were open while it read.

The position is found first, the open transactions are listed next, and the rows are read last, in a new snapshot. So a
transaction either is in that snapshot, or is listed, or began too late to have a value below the position. A listed one
keeps a floor, which is the position from before it began, and the first run after its end reads from there.
"""

from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal

from loadstone.frozen import frozen
from loadstone.ledger.bookmark import Bookmark, Pending

Floor = str | None
"""A cursor's value. None is below all."""
_MOST_MARKS = 20


@frozen
class OpenTransactions:
    running: frozenset[str] = frozenset()
    prepared: frozenset[str] = frozenset()
    """Each has had another name while it was running."""
    oldest_xid: int = 0
    """All transactions with a lesser id have ended."""
    unlisted_below: int | None = None
    """Set if some are open that the server does not list. Their ids are less than this."""


@frozen
class Floors:
    bookmarks: Sequence[Bookmark]
    """One for each table, or none if everything is read."""
    now: OpenTransactions
    order: Callable[[str], Decimal | float]

    def start(self) -> Floor:
        """Where this run reads from. Any transaction under a mark may have ended, so each mark counts."""
        marked = [it.floor for bookmark in self.bookmarks for it in bookmark.pending if it.below_xid]
        return self._least([*map(self._with_the_ended, self.bookmarks), *marked])

    def pending(self) -> list[Pending]:
        """What the next run must know, with one entry for each floor."""
        named: dict[Floor, list[str]] = {}
        for name in sorted(self.now.running | self.now.prepared):
            named.setdefault(self._least(self._floor(name, it) for it in self.bookmarks), []).append(name)
        marks = self._marks()
        return [Pending(floor=it, transactions=named.get(it, []), below_xid=marks.get(it)) for it in named | marks]

    def _floor(self, name: str, bookmark: Bookmark) -> Floor:
        first_seen = self._with_the_ended(bookmark) if name in self.now.prepared else bookmark.value
        return next((it.floor for it in bookmark.pending if name in it.transactions), first_seen)

    def _with_the_ended(self, bookmark: Bookmark) -> Floor:
        """The least of a position and the floors of transactions that are no longer listed.

        They may only be out of sight: prepared, or on the primary of the standby that is read now.
        """
        listed = self.now.running | self.now.prepared
        return self._least([bookmark.value, *(it.floor for it in bookmark.pending if set(it.transactions) - listed)])

    def _marks(self) -> dict[Floor, int]:
        found = [(it.floor, it.below_xid) for bookmark in self.bookmarks for it in bookmark.pending if it.below_xid]
        if self.now.unlisted_below:
            found.append((self._least(map(self._with_the_ended, self.bookmarks)), self.now.unlisted_below))
        marks: dict[Floor, int] = {}
        covered = self.now.oldest_xid
        for floor, xid in sorted(found, key=lambda mark: self._rank(mark[0])):
            if xid > covered:
                # A lower floor is always safe, so the last mark takes in those that have no room.
                marks[floor if len(marks) < _MOST_MARKS else next(reversed(marks))] = covered = xid
        return marks

    def _least(self, floors: Iterable[Floor]) -> Floor:
        return min(floors, key=self._rank, default=None)

    def _rank(self, floor: Floor) -> tuple[Decimal | float, ...]:
        return () if floor is None else (self.order(floor),)
