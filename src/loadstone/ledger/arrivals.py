"""What the new files that a run has read mean for a ledger entry, at the time of its commit."""

from collections.abc import Mapping
from dataclasses import replace

from loadstone.ledger import Delivery, Entry
from loadstone.ledger.excerpt import about_files, with_files
from loadstone.ledger.identity import Known, named_otherwise
from loadstone.ledger.intake import Arrival, Intake
from loadstone.ledger.origin import NOTHING_NEW, Origin, stale
from loadstone.spec.path_names import labeller
from loadstone.spec.templates import column_names


def needless_files(entry: Entry, intake: Intake, origin: Origin) -> str | None:
    """Whether a run that overlapped this one has loaded all of its files. If it touched only some, they are stale."""
    known = known_to(about_files(entry, (key for it in intake.arrivals for key in (it.path, *it.marks))), intake)
    at_path = known.at_path
    loaded, overtaken = [], []
    for arrival in intake.arrivals:
        held = entry.deliveries.get(arrival.id)
        if arrival.replaces is None:
            is_loaded = was_loaded(arrival, known)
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


def known_to(entry: Entry, intake: Intake) -> Known:
    return Known(entry, labeller(intake.template, (), named_otherwise([entry], intake.template)))


def was_loaded(arrival: Arrival, known: Known) -> bool:
    return bool(known.holder(arrival.marks, arrival.path) or known.former_holder(arrival.marks, arrival.path))


def file_deliveries(
    intake: Intake, origin: Origin, former: Mapping[str, Delivery], counts: Mapping[str, int]
) -> dict[str, Delivery]:
    """`counts` has the number of each one's rows, by its id, where that is known."""
    deliveries, names = {}, column_names(intake.template)
    for arrival in intake.arrivals:
        before = former.get(arrival.id)
        marks, history = arrival.marks, set(before.former_digests if before else ())
        if before and not before.marks.isdisjoint(arrival.aliases):
            marks |= before.marks
        elif before and before.marks.isdisjoint(marks):
            history |= before.marks
        deliveries[arrival.id] = Delivery(
            id=arrival.id,
            read_at=origin.read_at,
            window=origin.window,
            path=arrival.home or arrival.path,
            digest=arrival.digest,
            former_digests=sorted(history - marks),
            aliases=sorted(marks - {arrival.digest}),
            names=names,
            copies_until=before.copies_until if before else "",
            recipe=origin.recipe,
            rows=counts.get(arrival.id),
            stand_ins=dict(origin.stand_ins),
        )
    return deliveries


def with_moves(entry: Entry, intake: Intake) -> Entry:
    """With all else that the run has found out about the files that the entry has."""
    if not (intake.moved or intake.same or intake.copies_until is not None):
        return entry
    same = {mark: group for group in intake.same for mark in group}

    def completed(delivery: Delivery) -> Delivery:
        is_dated = delivery.copies_until is not None or intake.copies_until is None
        is_alone = not same or same.keys().isdisjoint([*delivery.marks, *delivery.former_digests])
        if is_dated and is_alone and delivery.id not in intake.moved:
            return delivery
        marks, former = (
            {found for mark in own for found in same.get(mark, [mark])}
            for own in (delivery.marks, delivery.former_digests)
        )
        found = {
            "path": intake.moved.get(delivery.id, delivery.path),
            "aliases": sorted(marks - {delivery.digest}),
            "former_digests": sorted(former - marks),
            "copies_until": intake.copies_until if delivery.copies_until is None else delivery.copies_until,
        }
        return delivery.model_copy(update=found)

    held = entry.deliveries
    concerned = {**about_files(entry, same).deliveries, **{name: held[name] for name in intake.moved if name in held}}
    changed = {name: new for name, it in concerned.items() if (new := completed(it)) != it}
    return replace(entry, deliveries=with_files(held, changed))
