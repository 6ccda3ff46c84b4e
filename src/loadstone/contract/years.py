"""Years that the digits alone do not settle: those with two digits, and those of another calendar."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from enum import Enum, auto
from typing import TypeVar

import pyarrow as pa
import pyarrow.compute as pc

from loadstone.contract import zones
from loadstone.contract.converted import Converted, Sighting
from loadstone.contract.spelling import Doubt, first_of_each_part
from loadstone.rows.arrays import each_distinct, holds, integer
from loadstone.spec.columns import COUNTED_FORMATS, Column

Day = TypeVar("Day", bound=date)
_BUDDHIST_LEAD = 543
_BUDDHIST_YEAR = re.compile(r"(?<!\d)2[4-6]\d\d(?!\d)|^2[4-6]\d\d(?=(?:0\d|1[0-2])[0-3]\d)|(?<=^\d{4})2[4-6]\d\d")
"""It stands alone, or begins 25690325, or ends 25032569."""
_YEAR = timedelta(days=366)


class Odd(Enum):
    BUDDHIST = auto()
    PERSIAN_OR_ISLAMIC = auto()
    FAR_AHEAD = auto()
    AHEAD = auto()
    LONG_AGO = auto()
    """Harmless alone. But with it, a date ahead may well be one of the last century."""


def _today() -> date:
    return datetime.now(UTC).date()


def in_common_era(values: pa.Array, spelling: str, column: Column) -> pa.Array:
    """The text is changed before it is parsed, as 29 February 2567 is no date in our calendar."""
    if column.era != "buddhist" or spelling in COUNTED_FORMATS:
        return values
    return each_distinct(values, lambda it: _BUDDHIST_YEAR.sub(lambda year: str(int(year[0]) - _BUDDHIST_LEAD), it, 1))


def in_its_century(day: Day | None, spelling: str, column: Column) -> Day | None:
    """A date whose year had two digits, where the column says that it is."""
    if day is None or "%y" not in spelling or not (column.century or column.era == "buddhist"):
        return day
    digits, today = day.year % 100, _today()
    if column.century == "past":
        year = today.year - (today.year - digits) % 100
        year -= 100 * ((year, day.month, day.day) > (today.year, today.month, today.day))
    else:
        year = (column.century or 2500 - _BUDDHIST_LEAD) + digits
    try:
        return day.replace(year=year)
    except ValueError:  # 29 February
        return None


def odd_years(typed: pa.Array, spelling: str, column: Column) -> list[Sighting]:
    """The rows whose year may not be the one that was meant."""
    today, spans = _today(), {}
    if "%y" in spelling and not (column.century or column.era == "buddhist"):
        spans[Odd.FAR_AHEAD] = today + 10 * _YEAR, date.max
        spans[Odd.AHEAD] = today + _YEAR, date.max
        spans[Odd.LONG_AGO] = date.min, today - 20 * _YEAR
    elif not column.era and spelling not in COUNTED_FORMATS:
        spans[Odd.BUDDHIST] = date(1900 + _BUDDHIST_LEAD, 1, 1), date(today.year + 50 + _BUDDHIST_LEAD, 1, 1)
        spans[Odd.PERSIAN_OR_ISLAMIC] = date(1300, 1, 1), date(1500, 1, 1)
    is_date = typed.type == pa.date32()
    counts, unit = typed.view(pa.int32() if is_date else pa.int64()), 1 if is_date else zones.DAY
    least, most = (each.as_py() for each in pc.min_max(counts).values())
    found = []
    for odd, span in spans.items():
        start, end = ((each - date(1970, 1, 1)).days * unit for each in span)
        if least is not None and least < end and most >= start:
            inside = pc.and_(pc.greater_equal(counts, integer(start)), pc.less(counts, integer(end)))
            found.append(Sighting(odd, holds(inside)))
    return found


@dataclass
class OddYears:
    """For each part of a column, the first value of each odd kind, and its year as it was read."""

    _seen: dict[int, dict[Enum, tuple[str, int]]] = field(default_factory=lambda: defaultdict(dict))

    def note(self, converted: Converted, texts: pa.Array, parts: pa.Array | int) -> None:
        for odd, rows in converted.sightings:
            accepted = rows if converted.faults is None else pc.and_(rows, converted.faults.is_null())
            for part, place in first_of_each_part(accepted, parts).items():
                year = pc.year(converted.values[place : place + 1].cast(pa.date32(), safe=False))[0].as_py()
                self._seen[part].setdefault(odd, (texts[place].as_py(), year))

    def forget(self) -> None:
        self._seen.clear()

    def doubt(self, name: str) -> Doubt | None:
        for part, seen in sorted(self._seen.items()):
            if ahead := seen.get(Odd.FAR_AHEAD) or (seen.get(Odd.AHEAD) if Odd.LONG_AGO in seen else None):
                example, year = ahead
                return Doubt(name, part, example, "century", {"past": f"in {year - 100}", "2000": f"in {year}"})
            if Odd.BUDDHIST in seen:
                example, year = seen[Odd.BUDDHIST]
                meanings = {"buddhist": f"in {year - _BUDDHIST_LEAD}", "common": f"in {year}"}
                return Doubt(name, part, example, "era", meanings)
            if Odd.PERSIAN_OR_ISLAMIC in seen:
                example, year = seen[Odd.PERSIAN_OR_ISLAMIC]
                return Doubt(name, part, example, "era", {"common": f"in {year}"}, or_text="Persian or Islamic")
        return None
