"""The four load modes: what one batch erases, merges and records."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from loadstone.errors import Blocked
from loadstone.ledger import Delivery, Entry
from loadstone.modes.arrivals import file_deliveries, needless_files
from loadstone.modes.batch import NEWER_WINDOW, Batch, stale
from loadstone.modes.targets import Target
from loadstone.ports.publishing import (
    DELIVERY,
    Between,
    Deliveries,
    DeliveriesUpTo,
    Erase,
    Everything,
    Merge,
    Rows,
)
from loadstone.spec.outputs import Mode
from loadstone.spec.reach import Feed
from loadstone.windows import Window


@dataclass(frozen=True)
class TableLoad:
    """What one batch means for a table with this ledger entry."""

    target: Target
    batch: Batch
    entry: Entry
    has_rows: bool

    @property
    def _window(self) -> Window:
        return self.batch.origin.window

    @property
    def _is_old(self) -> bool:
        head = self.entry.head
        return head is not None and self.batch.origin.is_older_than(head.window, head.read_at)

    @property
    def _overlapping(self) -> list[Delivery]:
        return [it for it in self.entry.deliveries.values() if not it.digest and it.window.overlaps(self._window)]

    def needless(self) -> str | None:
        """Why the batch must not be loaded, though nothing is wrong. Raises Refused if it is stale."""
        head, origin, flow = self.entry.head, self.batch.origin, self.batch.flow
        if head is None:
            return None
        if flow.feed is Feed.NEW_FILES:
            return needless_files(self.entry, self.batch.intake, origin)
        if self.target.replaces_and_merges:
            if head.replaced and origin.is_older_than(head.replaced, head.read_at):
                return NEWER_WINDOW
        elif flow.mode is Mode.REPLACE and self._is_old:
            return NEWER_WINDOW
        if self.target.keeps_windows:
            if any(each.read_at > origin.read_at for each in self._overlapping):
                raise stale(f"the window {self._window}")
        elif head.read_at > origin.read_at and (flow.feed is Feed.CURSOR or head.window.end >= self._window.end):
            raise stale(f"the table {flow.table}")
        return None

    def erase(self, rows: Rows) -> Erase | None:
        flow = self.batch.flow
        match flow.mode:
            case Mode.REPLACE:
                return DeliveriesUpTo(self._window.id) if self._is_old else Everything()
            case Mode.WINDOW:
                return window_range(flow.output.window_column or "", rows.columns, self._window)
            case Mode.APPEND if flow.feed is Feed.NEW_FILES:
                corrected = tuple(each.id for each in self.batch.intake.arrivals if each.replaces)
                return Deliveries(corrected) if corrected else None
            case Mode.APPEND:
                self._check_windows_nest()
                # The window's own id is erased even if the ledger lacks it, as in a table that was adopted.
                return Deliveries(tuple(dict.fromkeys([self._window.id, *(each.id for each in self._overlapping)])))
        return None

    def merge(self, after_erasing: Erase | None) -> Merge | None:
        output, feed, head = self.target.leader.output, self.batch.flow.feed, self.entry.head
        if output.mode is not Mode.MERGE or isinstance(after_erasing, Everything):
            return None
        # What a cursor reads is the source's present state, whichever window the run has.
        ranked = feed is Feed.NEW_FILES or (self._is_old and feed is not Feed.CURSOR)
        wins_by = [*([output.latest_by] if output.latest_by else []), *([DELIVERY] if ranked else [])]
        return Merge(output.key, wins_by, verify_key=self.has_rows and (head is None or head.key != output.key))

    def head_fields(self) -> dict[str, Any]:
        head, batch = self.entry.head, self.batch
        fields: dict[str, Any] = {"produced": (head.produced if head else {}) | {batch.flow.name: batch.produced}}
        if self.target.replaces_and_merges and batch.flow.mode is Mode.REPLACE:
            fields["replaced"] = self._window
        if batch.position:
            held = head.position if head else None
            comparable = held and (held.column, held.kind) == (batch.position.column, batch.position.kind)
            fields["position"] = held if held and comparable and held.order > batch.position.order else batch.position
        return fields

    def deliveries(self, former: Mapping[str, Delivery]) -> dict[str, Delivery]:
        batch, held = self.batch, self.entry.deliveries
        if batch.flow.feed is Feed.NEW_FILES:
            return held | file_deliveries(batch, former)
        if not self.target.keeps_windows:
            return {}
        covered = {each.id for each in self._overlapping if self._window.covers(each.window)}
        delivery = Delivery(id=self._window.id, read_at=batch.origin.read_at, window=self._window)
        return {name: each for name, each in held.items() if name not in covered} | {delivery.id: delivery}

    def _check_windows_nest(self) -> None:
        for each in self._overlapping:
            if not self._window.covers(each.window):
                raise Blocked(
                    f"The window {self._window} ({self._window.timezone}) is part of {each.window} "
                    f"({each.window.timezone}), which {self.batch.flow.table} holds already.",
                    hint="The schedule or the time zone has changed. Rebuild the table with --full-refresh.",
                )


def window_range(column: str, columns: Mapping[str, str], window: Window) -> Between:
    """The window in the terms of a column's type."""
    kind = next(kind for name, kind in columns.items() if name.lower() == column.lower())
    start, end = window.local_start, window.local_end
    if kind == "TIMESTAMP WITH TIME ZONE":
        return Between(column, start, end)
    if kind.startswith("TIMESTAMP"):
        return Between(column, start.replace(tzinfo=None), end.replace(tzinfo=None))
    if kind == "DATE" and window.whole_days:
        return Between(column, start.date(), end.date())
    needed = "a timestamp, as this window is shorter than a day" if kind == "DATE" else "a date or a timestamp"
    hint = "Declare its type under `columns`, or cast it in the query."
    raise Blocked(f"The window_column `{column}` is {kind.lower()}, but it must be {needed}.", hint=hint)
