"""What the new files that a run has read mean for a ledger entry, at the time of its commit."""

from collections.abc import Mapping
from dataclasses import replace

from loadstone.ledger import Delivery, Entry
from loadstone.ledger.intake import Intake, latest_by_path
from loadstone.ledger.origin import NOTHING_NEW, Origin, stale


def needless_files(entry: Entry, intake: Intake, origin: Origin) -> str | None:
    """Whether a run that overlapped this one has loaded all of its files. If it touched only some, they are stale."""
    known = {digest for each in entry.deliveries.values() for digest in (each.digest, *each.former_digests)}
    at_path = latest_by_path(entry)
    loaded, overtaken = [], []
    for arrival in intake.arrivals:
        held = entry.deliveries.get(arrival.id)
        if arrival.replaces is None:
            is_loaded = arrival.digest in known
            is_overtaken = arrival.path in at_path and at_path[arrival.path].id != arrival.follows
        else:
            is_loaded = held is not None and held.digest == arrival.digest != arrival.replaces
            is_overtaken = held is None or held.digest != arrival.replaces or held.read_at > origin.read_at
        loaded.append(is_loaded)
        if is_loaded or is_overtaken:
            overtaken.append(arrival.path)
    if all(loaded):
        return NOTHING_NEW
    if overtaken:
        raise stale(overtaken[0])
    return None


def file_deliveries(
    intake: Intake, origin: Origin, former: Mapping[str, Delivery], counts: Mapping[str, int]
) -> dict[str, Delivery]:
    """`counts` has the number of each one's rows, by its id, where that is known."""
    deliveries = {}
    for arrival in intake.arrivals:
        before = former.get(arrival.id)
        history = {*before.former_digests, before.digest or ""} if before else set()
        deliveries[arrival.id] = Delivery(
            id=arrival.id,
            read_at=origin.read_at,
            window=origin.window,
            path=arrival.path,
            digest=arrival.digest,
            former_digests=sorted(history - {arrival.digest}),
            recipe=origin.recipe,
            rows=counts.get(arrival.id),
            stand_ins=dict(origin.stand_ins),
        )
    return deliveries


def with_moves(entry: Entry, intake: Intake) -> Entry:
    moved = {
        name: entry.deliveries[name].model_copy(update={"path": path})
        for name, path in intake.moved.items()
        if name in entry.deliveries
    }
    return replace(entry, deliveries=entry.deliveries | moved) if moved else entry
