"""What a table's entry in the ledger means for a load, and what it holds after one. For the modes."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from loadstone.ledger import Delivery, Entry, Head, excerpt
from loadstone.ledger.arrivals import file_deliveries
from loadstone.modes.base import Load
from loadstone.ports.keyed_writes import Memory
from loadstone.rows.headers import MOST_COLUMNS
from loadstone.spec.lineage import mode_named
from loadstone.spec.outputs import Mode
from loadstone.spec.reach import Feed
from loadstone.windows import Window

if TYPE_CHECKING:
    from loadstone.modes.targets import Target

_REMEMBERED_BATCHES = 100
_NEVER = datetime.fromtimestamp(0, UTC)


def is_older(load: Load, head: Head | None) -> bool:
    """Whether the table holds a newer window."""
    return head is not None and load.origin.is_older_than(head.window, head.read_at)


def overlapping(load: Load, entry: Entry) -> list[Delivery]:
    """The windows in the table that share some time with the load's."""
    return [it for it in excerpt.overlapping(entry.deliveries, load.origin.window) if not it.digest]


def lacks_windows(entry: Entry) -> bool:
    """Whether the table may have rows of windows that the ledger does not list, as when it was adopted."""
    head = entry.head
    if head is None:
        return False
    return head.lacks_windows or (mode_named(head.mode).keeps_earlier_rows and head.has_rows and not entry.deliveries)


def memory_of(entry: Entry) -> Memory:
    return Memory.KEPT if entry.head and entry.head.has_companion else Memory.NEW


def blank_head(target: "Target") -> Head:
    """That of a table with rows which no run has loaded."""
    return Head(
        owner=target.owner,
        revision="",
        batches=[],
        read_at=_NEVER,
        mode=target.leader.output.mode or Mode.REPLACE,
        feed=target.leader.reach.feed,
        window=Window(_NEVER, _NEVER),
        has_rows=True,
    )


def next_head(load: Load, head: Head | None, **fields: Any) -> Head:
    origin, leader = load.origin, load.target.leader
    staying = head.personal if head and leader.mode.keeps_earlier_rows else []
    old = head.headers if head else {}
    new = {it: [*dict.fromkeys([*own, *old.get(it, ())])][:MOST_COLUMNS] for it, own in load.headers.items() if own}
    return Head.model_validate(
        (head.model_dump() if head else {"has_untagged_rows": False})
        | {
            "owner": load.target.owner,
            "revision": "",  # the plan gives all that it commits the same one
            "batches": [*(head.batches if head else []), origin.batch][-_REMEMBERED_BATCHES:],
            "read_at": max(head.read_at, origin.read_at) if head else origin.read_at,
            "window": head.window if head and is_older(load, head) else origin.window,
            "mode": leader.output.mode or Mode.REPLACE,
            "feed": leader.reach.feed,
            "by_window": leader.reach.by_window,
            "key": leader.output.key,
            "window_column": leader.output.window_column,
            "personal": sorted(load.personal.union(staying)),
            "headers": old | new,
        }
        | fields
    )


def progress(load: Load, entry: Entry) -> dict[str, Any]:
    head, leader = entry.head, load.target.leader
    fields: dict[str, Any] = {
        "produced": (head.produced if head else {}) | {load.flow.name: load.produced},
        "lacks_windows": lacks_windows(entry),
        # The modes that have these set them again.
        "has_companion": False,
        "versioning": None,
        "size": None,
        "mirrored": None,
    }
    if leader.reach.feed is not Feed.CURSOR:
        fields |= {"position": None, "in_place_of_cursor": []}
    elif file := load.in_place_of_cursor:
        fields["in_place_of_cursor"] = [*(it for it in (head.in_place_of_cursor if head else []) if it != file), file]
    elif load.position:
        fields["position"] = load.position.model_copy(update={"recipe": load.origin.recipe})
    return fields


def deliveries_after(load: Load, entry: Entry, before_refresh: Entry, replaces: bool) -> Mapping[str, Delivery]:
    """`replaces` tells whether a window that is loaded again has only its new rows."""
    origin, reach = load.origin, load.target.leader.reach
    if reach.delivers_files:
        files = file_deliveries(load.intake, origin, before_refresh.deliveries, load.counts)
        return excerpt.with_files(entry.deliveries, files)
    if not reach.delivers_windows:
        return {}
    covered = {each.id for each in overlapping(load, entry) if origin.window.covers(each.window)}
    delivery = Delivery(
        id=origin.window.id,
        read_at=origin.read_at,
        window=origin.window,
        recipe=origin.recipe,
        rows=load.count if load.rows and (replaces or not covered) else None,
        read=load.read,
        rejected=load.rejected,
        stand_ins=dict(origin.stand_ins),
    )
    return excerpt.amended(entry.deliveries, {delivery.id: delivery}, covered)
