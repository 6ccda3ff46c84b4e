"""`mode: append`: each delivery adds its rows, tagged with its id. The same delivery again replaces them."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from loadstone.errors import Blocked
from loadstone.ledger import Delivery, Entry
from loadstone.modes.base import Held, Load, Planned, Unchanged
from loadstone.modes.tables import TableMode, overlapping
from loadstone.ports.publishing import Deliveries, Erase
from loadstone.rows.staged import Rows
from loadstone.spec.reach import Feed

if TYPE_CHECKING:
    from loadstone.modes.fitting import Fitting, Staged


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
                hint="Move away the files that it has already, or rebuild it with --full-refresh.",
            )
        return super().plan(load, held, others)

    def twins_matter(self, load: Load, entry: Entry) -> bool:
        """Whoever loaded the table before can only have loaded what was there by then."""
        adopted_at = entry.head and entry.head.adopted_at
        if not adopted_at:
            return False
        return load.consent.adopt if load.flow.reach.delivers_files else load.origin.window.end <= adopted_at

    def erase(self, load: Load, rows: Rows, entry: Entry) -> Erase | None:
        if load.flow.reach.delivers_files:
            corrected = tuple(each.id for each in load.intake.arrivals if each.replaces)
            _refuse_untagged(load, [entry.deliveries[each] for each in corrected])
            return Deliveries(corrected) if corrected else None
        window, earlier = load.origin.window, overlapping(load, entry)
        for each in (each for each in earlier if not window.covers(each.window)):
            raise Blocked(
                f"The window {window} ({window.timezone}) is part of {each.window} ({each.window.timezone}), "
                f"which {load.flow.table} holds already.",
                hint="The schedule or the time zone has changed. Rebuild the table with --full-refresh.",
            )
        _refuse_untagged(load, earlier)
        # The window's own id is erased even if the ledger lacks it, as in a table that was adopted.
        return Deliveries(tuple(dict.fromkeys([window.id, *(each.id for each in earlier)])))


def _refuse_untagged(load: Load, deliveries: Iterable[Delivery]) -> None:
    for each in deliveries:
        if each.is_untagged:
            raise Blocked(
                f"Another mode loaded {each.path or each.id} into {load.flow.table}, so `append` cannot find its rows "
                "to replace them.",
                hint="Rebuild the table with --full-refresh.",
            )


MODE = Append()
