"""`mode: append`: each delivery adds its rows, tagged with its id. The same delivery again replaces them."""

from loadstone.errors import Blocked
from loadstone.ledger import Entry
from loadstone.ledger.intake import Arrival
from loadstone.modes.base import Load
from loadstone.modes.tables import TableMode, overlapping
from loadstone.ports.publishing import Deliveries, Erase
from loadstone.rows.staged import Rows
from loadstone.spec.reach import Feed


class Append(TableMode):
    feeds = (Feed.WINDOWED, Feed.NEW_FILES)
    keeps_earlier_rows = tags_rows = repeats_what_it_gets = True

    def tag_of(self, arrival: Arrival) -> str:
        return arrival.id

    def erase(self, load: Load, rows: Rows, entry: Entry) -> Erase | None:
        if load.flow.reach.delivers_files:
            corrected = tuple(each.id for each in load.intake.arrivals if each.replaces)
            return Deliveries(corrected) if corrected else None
        window, earlier = load.origin.window, overlapping(load, entry)
        for each in (each for each in earlier if not window.covers(each.window)):
            raise Blocked(
                f"The window {window} ({window.timezone}) is part of {each.window} ({each.window.timezone}), "
                f"which {load.flow.table} holds already.",
                hint="The schedule or the time zone has changed. Rebuild the table with --full-refresh.",
            )
        # The window's own id is erased even if the ledger lacks it, as in a table that was adopted.
        return Deliveries(tuple(dict.fromkeys([window.id, *(each.id for each in earlier)])))


MODE = Append()
