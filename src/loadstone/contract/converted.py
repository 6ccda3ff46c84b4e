"""What the converters in `numbers`, `times` and `column` return: values, faults and votes for a spelling."""

from collections.abc import Callable, Sequence
from dataclasses import field, replace
from enum import Enum
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from loadstone.frozen import frozen
from loadstone.rows.arrays import integer, only, text


class Fit(NamedTuple):
    """The spellings under which a value can be read."""

    spellings: tuple[str, ...]
    doubt: str = ""
    """Set if they read it differently: the character that they disagree about, or any word."""


class Sighting(NamedTuple):
    """Rows that were converted, but whose meaning the rest of the column may put in doubt."""

    what: Enum
    rows: pa.Array


@frozen
class Converted:
    values: pa.Array
    faults: pa.Array | None = None
    """For each value that rejects its row, why."""
    votes: list[tuple[Fit, pa.Array]] = field(default_factory=list)
    """Which rows speak for which spellings."""
    currencies: pa.Array | None = None
    sightings: list[Sighting] = field(default_factory=list)

    def refusing(self, mask: pa.Array, reason: str) -> "Converted":
        """With a fault where the mask holds. A value keeps its first fault."""
        return self.with_faults(only(mask, text(reason))) if mask.true_count else self

    def with_faults(self, faults: pa.Array | None) -> "Converted":
        return replace(self, faults=first_of([self.faults, faults]))

    def spread(self, mask: pa.Array) -> "Converted":
        """For values that were filtered by this mask: all in their places again."""
        votes = [(fit, pc.replace_with_mask(mask, mask, rows)) for fit, rows in self.votes if rows.true_count]
        places = only(mask, pc.subtract(pc.cumulative_sum(mask.cast(pa.int64())), integer(1)))
        faults, currencies = (
            None if each is None else each.take(places) for each in (self.faults, first_of([self.currencies]))
        )
        sightings = [Sighting(what, pc.replace_with_mask(mask, mask, rows)) for what, rows in self.sightings]
        return Converted(self.values.take(places), faults, votes, currencies, sightings)


def first_of(arrays: Sequence[pa.Array | None]) -> pa.Array | None:
    """Each row's first value that is not null, unless there is none at all."""
    present = [each for each in arrays if each is not None and each.null_count < len(each)]
    return pc.coalesce(*present) if len(present) > 1 else present[0] if present else None


def in_groups(values: pa.Array, groups: Sequence[tuple[pa.Array, Callable[[pa.Array], Converted]]]) -> Converted:
    """Converts the rows of each mask in their own way. Rows in no mask become null."""
    filled = [(mask, convert) for mask, convert in groups if mask.true_count] or groups[:1]
    if filled[0][0].true_count == len(values):
        return filled[0][1](values)
    return combined([convert(values.filter(mask)).spread(mask) for mask, convert in filled])


def combined(pieces: Sequence[Converted]) -> Converted:
    """Each row is converted in one of the pieces, and is null in the others."""
    return Converted(
        pc.coalesce(*(piece.values for piece in pieces)),
        first_of([piece.faults for piece in pieces]),
        [vote for piece in pieces for vote in piece.votes],
        first_of([piece.currencies for piece in pieces]),
        [each for piece in pieces for each in piece.sightings],
    )


def lost(before: pa.Array, after: pa.Array) -> pa.Array:
    """Where a value became null."""
    return pc.and_not(pc.is_valid(before), pc.is_valid(after))
