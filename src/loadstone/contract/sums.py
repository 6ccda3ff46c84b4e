"""Whether a line's figures are the sums of a table's rows, for `totals`."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from loadstone.contract.converted import Converted, in_groups
from loadstone.contract.numbers import COMMA, POINT, plain_numbers
from loadstone.contract.raw import cleaned, raw
from loadstone.frozen import frozen
from loadstone.rows.arrays import flags, matches, texts, whole
from loadstone.rows.cells import Kind, is_kind

MARKS = (POINT, COMMA)
Key = tuple[int, str]
"""A column's place and a decimal mark. Spellings are decided later, so every column is summed under both."""
Amounts = tuple[int, bool, Sequence[float | None]]
"""A row's line, whether it has the marks of a subtotal, and its amounts."""


@frozen
class Sum:
    total: float = 0.0
    count: int = 0
    faults: int = 0

    def __add__(self, other: "Sum") -> "Sum":
        return Sum(self.total + other.total, self.count + other.count, self.faults + other.faults)


@frozen
class Figure:
    """A number as a line states it."""

    plain: str

    @property
    def digits(self) -> int:
        """How many digits it has that are unlikely to match by chance."""
        return len(self.plain.replace(POINT, "").strip("-0"))

    def equals(self, total: float, count: int) -> bool:
        """Floats have noise, and a total of rounded values may be off in its last place."""
        stated, places = float(self.plain), len(self.plain.partition(POINT)[2])
        rounding = min(count, 9) / 2 * 10**-places if places and self.digits > 3 else 0
        return math.isclose(stated, total, rel_tol=1e-11, abs_tol=rounding + 1e-7)


def figures(fields: Sequence[str]) -> dict[Key, Figure]:
    values = texts(fields)
    readings = ((mark, plain_numbers(values, mark).values.to_pylist()) for mark in MARKS)
    return {(place, mark): Figure(each) for mark, plain in readings for place, each in enumerate(plain) if each}


def numbers(rows: pa.Table, key: Key, nulls: list[str]) -> tuple[pa.Array, int]:
    """A column's numbers, and how many of its values are none."""
    given = raw(whole(rows.column(key[0])))
    values = cleaned(given.text, nulls)
    own = flags([False] * len(values)) if given.kinds is None else is_kind(given.kinds, Kind.NUMBER)
    readers = [(own, partial(_plain, mark=POINT)), (pc.invert(own), partial(_plain, mark=key[1]))]
    found = in_groups(values, readers).values.cast(pa.float64())
    return found, found.null_count - values.null_count


def _plain(values: pa.Array, mark: str) -> Converted:
    """Bare numbers, which most are, need not be taken apart."""
    if mark == POINT and matches(values, r"-?\d{1,18}(\.\d+)?").true_count == len(values) - values.null_count:
        return Converted(values)
    return Converted(plain_numbers(values, mark).values)


def sum_of(rows: pa.Table, key: Key, nulls: list[str]) -> Sum:
    found, faults = numbers(rows, key, nulls)
    return Sum(pc.sum(found).as_py() or 0.0, len(found) - found.null_count, faults)


def subtotals(rows: Iterable[Amounts]) -> Iterator[tuple[int, int]]:
    """The marked rows that sum the rows since the last such row, or whole groups: each one's line and its digits."""
    running: list[float] = []
    count = 0
    starts: list[tuple[int, list[float]]] = []
    for line, is_marked, values in rows:
        if not starts:
            running = [0.0] * len(values)
            starts.append((0, running))
        # Right behind a subtotal, a total spans several groups. Elsewhere it spans the open one, or all of them.
        spans = reversed(range(len(starts))) if starts[-1][0] == count else {len(starts) - 1, 0}
        for index in spans if is_marked else ():
            rows_before, before = starts[index]
            stated = [(each, running[place] - before[place]) for place, each in enumerate(values) if each is not None]
            equal = [each for each, total in stated if Figure(f"{each:.12g}").equals(total, count - rows_before)]
            # Averages may stand beside a sum that is too long to match by chance.
            digits = sum(Figure(f"{each:.12g}").digits for each in equal)
            if count > rows_before and equal and (digits > 2 or len(equal) == len(stated)):
                starts[index + 1 :] = [(count, running)]
                yield line, digits
                break
        else:
            running, count = [total + (each or 0.0) for total, each in zip(running, values, strict=True)], count + 1
