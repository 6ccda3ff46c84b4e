"""What the next window of a backfill will find in the ledger, going by the last commit. For `SqlDatabase`.

It spares that window a transaction for reading. Its own commit checks the forecast, under the lock.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from loadstone.destinations.sql.ledger_table import body_of
from loadstone.ledger import Delivery, Entry, Head
from loadstone.ledger.excerpt import Excerpt, Span, span_to_read
from loadstone.ports.publishing import Publication
from loadstone.windows import Window


@dataclass
class Forecast:
    _left: dict[str, tuple[str, Entry]] = field(default_factory=dict)
    """For each table: an id, and the table's head with all deliveries from that id on."""
    given: dict[str, tuple[Span | None, Entry]] = field(default_factory=dict)
    """For each table: which deliveries the latest plan has not read for itself, and what it was told."""

    def note(self, publication: Publication, heads: Mapping[str, Head]) -> None:
        """After a commit, with the heads as it has stored them."""
        for name, amendment in publication.ledger.items():
            before, head = publication.expected[name].entry, heads.get(name)
            first, held = "", before.deliveries
            if not (before.head and head and head.has_rows) or (isinstance(held, Excerpt) and not held.has_the_latest):
                continue
            if isinstance(held, Excerpt):
                first, held = held.span.first, held.near
            staying = {key: it for key, it in held.items() if key not in amendment.drop}
            added = {key: Delivery.model_validate_json(body_of(it)) for key, it in amendment.put.items()}
            self._left[name] = first, Entry(head, staying | added)

    def take(self, tables: Sequence[str], window: Window | None) -> dict[str, Entry]:
        """For all tables or none, and only once.

        The window must be later than all that are loaded. Another may need no commit, so nothing would be checked.
        """
        left, self._left, self.given, found = self._left, {}, {}, {}
        for name in tables:
            first, entry = left.get(name, ("", Entry()))
            if not (window and entry.head and (summary := entry.head.summary)):
                return {}
            span = span_to_read(entry.head, window)
            if (span.first if span else "") < first or window.start < (summary.until or window.start):
                return {}
            near = {key: it for key, it in entry.deliveries.items() if not span or span.has(key)}
            found[name] = span, Entry(entry.head, near)
        self.given = found
        return {name: entry for name, (_, entry) in found.items()}
