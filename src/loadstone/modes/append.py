"""`mode: append`: each delivery adds its rows, tagged with its id. The same delivery again replaces them."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from loadstone.errors import Blocked
from loadstone.ledger import Entry
from loadstone.modes.base import Held, Load, Planned, Unchanged
from loadstone.modes.entries import overlapping
from loadstone.modes.tables import TableMode, refuse_untagged, rescheduled
from loadstone.ports.publishing import Deliveries, Erase, Twins
from loadstone.rows.staged import DELIVERY, Rows
from loadstone.spec.reach import Feed
from loadstone.windows import Window

if TYPE_CHECKING:
    from loadstone.modes.fitting import Fitting, Staged

_MADE_BY_THE_RUN = ("TIMESTAMP", "DATE", "UUID")
"""The types of `now()` and the like, in which the same row differs from run to run."""


class Append(TableMode):
    feeds = (Feed.WINDOWED, Feed.NEW_FILES)
    keeps_earlier_rows = tags_rows = repeats_what_it_gets = True

    def fit(self, at: "Fitting") -> "Staged":
        return at.staged.model_copy(update={"counts": at.counts_by_tag()}) if len(at.staged.tags) > 1 else at.staged

    def plan(self, load: Load, held: Held, others: Mapping[str, Held]) -> Planned | Unchanged:
        """The tags in a table whose ledger was lost still name its files, whatever the query now makes of them."""
        found = held.state.provenance
        unknown = found.tags - held.entry.deliveries.keys() if found and not load.consent.full_refresh else set()
        paths = {tag.partition(" ")[2] for tag in unknown if tag}
        for path in (each.path for each in load.intake.arrivals if each.path in paths):
            raise Blocked(
                f"{load.flow.table} had rows of {path} before it was adopted, which could be doubled.",
                hint="Move away the files that it has already, or rebuild it with --adopt --full-refresh.",
            )
        return super().plan(load, held, others)

    def twins(self, load: Load, rows: Rows, entry: Entry) -> Twins | None:
        """Whoever loaded the table before can only have loaded what was there by then."""
        adopted_at = entry.head and entry.head.adopted_at
        if not adopted_at or not (
            load.origin.window.end <= adopted_at if load.flow.reach.by_window else load.consent.adopt
        ):
            return None
        varying = () if load.flow.is_repeatable else _MADE_BY_THE_RUN
        compared = [name for name, kind in rows.columns.items() if name != DELIVERY and not kind.startswith(varying)]
        return Twins(compared, [*entry.deliveries])

    def finds_again(self, load: Load, earlier: Window) -> bool:
        return load.origin.window.covers(earlier)

    def erase(self, load: Load, rows: Rows, entry: Entry) -> Erase | None:
        if load.flow.reach.delivers_files:
            corrected = tuple(each.id for each in load.intake.arrivals if each.replaces)
            refuse_untagged(load, [entry.deliveries[each] for each in corrected])
            return Deliveries(corrected) if corrected else None
        window, earlier = load.origin.window, overlapping(load, entry)
        for each in (each for each in earlier if not window.covers(each.window)):
            raise rescheduled(load, each)
        refuse_untagged(load, earlier)
        # The window's own id is erased even if the ledger lacks it, as in a table that was adopted.
        return Deliveries(tuple(dict.fromkeys([window.id, *(each.id for each in earlier)])))


MODE = Append()
