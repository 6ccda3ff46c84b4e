"""Takes the values of `personal` and `hash` columns out of rejects."""

from collections.abc import Sequence
from contextlib import suppress

from loadstone.contract.matching import Lookup, match
from loadstone.errors import Blocked
from loadstone.hiding import HIDDEN
from loadstone.records import Reject
from loadstone.spec.source import BaseSource


def without_personal(reject: Reject, source: BaseSource) -> Reject:
    """A stored reject as anything but `loadstone rejects` may show it.

    If the source has a personal column, only the fields that its other columns read are left, as any other field
    may be that column under a new name. A record that could not be split is hidden whole.
    """
    personal = {name for name, column in source.columns.items() if column.personal}
    if not personal:
        return reject
    if isinstance(reject.record, str):
        return reject.model_copy(update={"record": HIDDEN})
    lookups = fields_of(list(reject.record), source)
    taken = [lookups[name] for name in personal if name in lookups]
    plain = {it.place for it in lookups.values() if not it.path} - {it.place for it in taken}
    record = {
        header: value if place in plain or not value else HIDDEN
        for place, (header, value) in enumerate(reject.record.items())
    }
    own = lookups.get(reject.column or "")
    is_shown = not reject.value or (own and not any(own.overlaps(it) for it in taken))
    return reject.model_copy(update={"record": record, "value": reject.value if is_shown else HIDDEN})


def fields_of(headers: Sequence[str], source: BaseSource) -> dict[str, Lookup]:
    """Where each of the source's columns is in a record, as far as that can be told."""
    columns = {name: it for name, it in source.columns.items() if name not in source.added_columns}
    with suppress(Blocked):
        return match(headers, columns, by_order=source.read_options.header_row == 0)
    return {}
