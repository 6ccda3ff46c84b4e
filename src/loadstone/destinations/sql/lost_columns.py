"""Warns of the columns that a table has and its output no longer fills, for `publisher`."""

from collections.abc import Collection

from loadstone.destinations.sql.known import Known
from loadstone.destinations.sql.site import companion_of
from loadstone.errors import Problem
from loadstone.ports.keyed_writes import Memory, Versions
from loadstone.ports.publishing import Derive
from loadstone.ports.writes import Write
from loadstone.rows.staged import DELIVERY


def lost_columns(change: Write | Derive, known: Known, with_values: Collection[str] | None) -> list[Problem]:
    """For an output's last rows. If the table was emptied before them, only the columns `with_values` have any."""
    shape, in_companion = known.sql.shape, ""
    lost = shape.own.keys() - shape.types.keys() - {DELIVERY}
    if isinstance(change, Versions):  # a history goes on showing them
        dropped = {name for names in change.column_sets for name in names} - {*change.column_sets[change.column_set]}
        lost |= {name for name in shape.names if name.lower() in dropped}
        if change.memory is not Memory.NEW:
            in_companion = f" Do the same in {companion_of(known.table, change, known.sql.dialect)}."

    def hint(name: str) -> str:
        if with_values is not None and name not in with_values:
            return f"Drop it from {change.table} if it is not needed."
        copying = f"If it was renamed, copy them into the new column.{in_companion}"
        return f"It holds the only copy of the older rows' values. {copying}"

    return [
        Problem(f"`{change.output}` no longer has the column `{name}`, so it is null in the new rows.", hint(name))
        for name in sorted(lost)
    ]
