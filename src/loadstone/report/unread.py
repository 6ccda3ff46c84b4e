"""Lets `Holdings` read only some of a table's deliveries, and take what it needs of the others from their summary."""

from collections.abc import Sequence
from dataclasses import field

from loadstone.frozen import frozen
from loadstone.ledger import SHORT_PAUSE, Head, Summary, stretches
from loadstone.ledger.excerpt import Span
from loadstone.modes.targets import Target
from loadstone.ports.publishing import TargetState
from loadstone.windows import Calendar, Window, joined


@frozen
class Unread:
    """What a summary says of a table's deliveries, the read ones included."""

    covered: list[Window] = field(default_factory=list)
    with_rows: list[Window] = field(default_factory=list)
    """The stretches in which rows came, with no more than short pauses."""
    stale: int = 0


@frozen
class Question:
    """What is asked of one table's ledger."""

    target: Target
    recipe: str
    calendar: Calendar
    about: Sequence[Window]
    """The stretches whose deliveries are needed one by one."""

    def spans(self, state: TargetState) -> tuple[Span, ...] | None:
        """What to read, or None for all."""
        head, unread = state.entry.head, self.unread(state)
        if not (head and head.summary and unread):
            return None
        # The last rows before a stretch tell since when a sender is silent, and the last of all how old the data is.
        ends = [it.end for it in unread.with_rows[-1:]]
        for asked in self.about:
            ends += [min(it.end, asked.start) for it in unread.with_rows if it.start < asked.start][-1:]
        # With any one delivery read, the table does not pass for one whose ledger lists none.
        ends += [it.end for it in unread.covered[-1:]]
        windows = [*self.about, head.window, *(Window(end - SHORT_PAUSE, end) for end in ends)]
        return Span.around_all(windows, head.summary.longest)

    def unread(self, state: TargetState) -> Unread | None:
        """None if the summary cannot speak for the deliveries."""
        head, leader = state.entry.head, self.target.leader
        if not (head and (summary := head.summary)) or summary.covered is None or summary.with_rows is None:
            return None
        is_loaded_otherwise = (head.mode, head.feed) != (leader.output.mode_name, leader.reach.feed)
        stale = self._stale(head, summary)
        if state.lost_its_rows or is_loaded_otherwise or summary.reopened or (stale and head.replaced):
            return None
        covered, with_rows = (stretches.in_own_zone(it, self.calendar) for it in (summary.covered, summary.with_rows))
        return Unread(joined(covered), joined(with_rows), stale)

    def _stale(self, head: Head, summary: Summary) -> int:
        """Of a table that keeps no earlier windows only the last can be stale, and that one is read."""
        leader = self.target.leader
        if not (leader.reach.delivers_windows and leader.mode.accumulates(leader)):
            return 0
        return sum(n for it, n in summary.recipes.items() if (it or head.first_recipe) not in (None, self.recipe))
