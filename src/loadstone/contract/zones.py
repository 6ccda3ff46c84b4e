"""Converts between wall clocks and instants, both as microseconds from 1970, for `times`."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pyarrow as pa
import pyarrow.compute as pc

from loadstone.contract.converted import Converted
from loadstone.rows.arrays import flags, holds, integer, integers, only

DAY = 86_400_000_000
_MICROSECOND = timedelta(microseconds=1)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
EARLIEST, LATEST = ((each.replace(tzinfo=UTC) - _EPOCH) // _MICROSECOND for each in (datetime.min, datetime.max))  # noqa: DTZ901


def _moment(micros: int) -> datetime:
    return _EPOCH + min(max(micros, EARLIEST + DAY), LATEST - DAY) * _MICROSECOND


def _offset(moment: datetime) -> int:
    return (moment.utcoffset() or timedelta()) // _MICROSECOND


def to_instants(clocks: pa.Array, timezone: str) -> Converted:
    """A time that the clocks skip, or show twice, is a fault."""
    if timezone == "UTC":
        return Converted(clocks)
    zone = ZoneInfo(timezone)
    first = _offsets(clocks, lambda micros: _offset(_moment(micros).replace(tzinfo=zone)))
    second = _offsets(clocks, lambda micros: _offset(_moment(micros).replace(tzinfo=zone, fold=1)))
    return (
        Converted(pc.subtract(clocks, first))
        .refusing(holds(pc.less(first, second)), f"does not exist in {timezone}, where the clocks skip it")
        .refusing(holds(pc.greater(first, second)), f"happens twice in {timezone}, and has no offset to say which")
    )


def to_clocks(instants: pa.Array, timezone: str) -> pa.Array:
    zone = ZoneInfo(timezone)
    return pc.add(instants, _offsets(instants, lambda micros: _offset(_moment(micros).astimezone(zone))))


def _offsets(micros: pa.Array, offset_at: Callable[[int], int]) -> pa.Array:
    """Asks once for each day, and for each value only around the days on which the clocks change."""
    days = pc.dictionary_encode(pc.divide(micros, integer(DAY)))
    edges = [(offset_at((day - 1) * DAY), offset_at((day + 1) * DAY)) for day in days.dictionary.to_pylist()]
    offsets = integers(before for before, _ in edges).take(days.indices)
    changing = holds(flags(before != after for before, after in edges).take(days.indices))
    if not changing.true_count:
        return offsets
    each = pc.dictionary_encode(only(changing, micros))
    return pc.coalesce(integers(map(offset_at, each.dictionary.to_pylist())).take(each.indices), offsets)
