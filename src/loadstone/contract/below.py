"""Finds the notes and the other tables that stand below a table, by their shape, for `edges`."""

import re
from collections.abc import Iterator, Sequence
from enum import IntEnum
from functools import cached_property
from itertools import pairwise

import pyarrow as pa
import pyarrow.compute as pc

from loadstone.frozen import frozen
from loadstone.ports.lines import END, lines_of, rows_around, words_in
from loadstone.ports.reading import Chunk
from loadstone.rows.arrays import as_octets, bytes_of, integer, matches
from loadstone.rows.headers import header_key
from loadstone.rows.shapes import FIGURES, MOST_DETAILS, Pattern, Row

LONGEST_FOOTER = 256
_MOST_SUSPECTS = 30
"""How many lines of a chunk are looked at for each sign of a heading."""
_DIGIT = re.compile(r"\d")


class Belief(IntEnum):
    """How sure it is that lines are no rows. A run acts only on what is sure, and `add` pins what is likely."""

    NONE = 0
    POSSIBLE = 1
    LIKELY = 2
    SURE = 3


def _may_be_total(row: Row, others: Pattern) -> bool:
    return len(others.rows) > 2 and bool(others.lacks(row) or others.words_for_codes(row))


@frozen
class Table:
    """What a table's first rows show of it."""

    headers: Sequence[str]
    first_rows: Sequence[Row]
    has_contract: bool
    """Whether columns are declared that reject a word among figures."""

    @cached_property
    def pattern(self) -> Pattern:
        return Pattern.below_header(self.first_rows)

    @cached_property
    def header(self) -> Row:
        return Row.of(0, list(self.headers))

    def starts_like(self, row: Row) -> bool:
        """Whether the first two rows have just this row's shapes. That spares most files a closer look."""
        return [each.shapes for each in self.first_rows[:2]] == [row.shapes] * 2

    def is_apart(self, above: Row, row: Row) -> bool:
        """Whether there are more blank lines between two rows than between the table's."""
        usual = min((lower.line - upper.last_line for upper, lower in pairwise(self.first_rows[:4])), default=1)
        return row.line - above.last_line > (usual if len(self.first_rows) > 2 else 1)

    def is_ordinary(self, row: Row) -> bool:
        if row.filled > 1 and not row.malformed and self.starts_like(row):
            return True
        pattern = self.pattern.without(row)
        if len(self.headers) == 1:
            return not row.is_prose or any(each.is_prose for each in self.first_rows[:2])
        if row.malformed or pattern.words_for_figures(row) or (pattern.figures and not pattern.fits(row)):
            return False
        if (row.filled < pattern.filled or row.fields[0].endswith(":")) and pattern.misplaced(row):
            return False
        return not pattern.lacks(row) and row.filled > 1

    def heading_in(self, chunks: Sequence[Chunk], chunk: Chunk) -> tuple[Row, Belief] | None:
        """The header of another table in a chunk, or the lone name of a section. `chunks` has its neighbours too."""
        for line in sorted(set(self._suspects(chunk))):
            rows = rows_around(chunks, line, 1, 2)
            if len(rows) > 1 and rows[-2].line == line and self._heads_a_section(*rows[-2:]):
                return rows[-2], Belief.POSSIBLE
            if len(rows) == 3 and rows[1].line == line and (belief := self._as_heading(*rows)):
                return rows[1], belief
        return None

    def _suspects(self, chunk: Chunk) -> Iterator[int]:
        """Lines that are uneven, stand behind a gap, or have no digit where the rows have figures."""
        yield from (each.line for each in chunk.malformed[:_MOST_SUSPECTS])
        if not isinstance(chunk.lines, int):
            behind_gaps = chunk.lines.filter(pc.greater(pc.pairwise_diff(chunk.lines), integer(1)))
            yield from behind_gaps[:_MOST_SUSPECTS].to_pylist()
        places, is_unbroken = self._figure_columns
        if not places:
            last = rows_around([chunk], END, 1)
            ends_otherwise = any(len(self.pattern.unlike(row)) > 1 or self.pattern.misplaced(row) for row in last)
            rows = [*self.first_rows[2:], *(rows_around([chunk], END, LONGEST_FOOTER) if ends_otherwise else ())]
            yield from (
                row.line
                for row, below in pairwise(rows)
                if self.pattern.unlike(row) or below.has_figures > row.has_figures
            )
        for place in dict.fromkeys(places[:1] + places[-1:]):
            values = words_in(chunk.rows.column(place))
            if is_unbroken and (values.null_count or not pc.min(pc.binary_length(values)).as_py()):
                yield from lines_of(chunk).filter(pc.invert(matches(values, "(?s:.+)")))[:_MOST_SUSPECTS].to_pylist()
            # A column of bare figures has no byte beyond the colon, which is far quicker to see than a pattern.
            if (pc.max(as_octets(bytes_of(values))).as_py() or 0) > ord(":"):
                wordy = matches(values, r"([^0-9].*?)?\pL{4}.*|\D*\pL\D*")
                words = values.filter(wordy)
                firsts: pa.Array = pc.index_in(pc.unique(words)[:_MOST_SUSPECTS], value_set=words)
                yield from lines_of(chunk).filter(wordy).take(firsts).to_pylist()

    @cached_property
    def _figure_columns(self) -> tuple[list[int], bool]:
        """The columns of figures, and whether it is those that have no blanks."""
        width = len(self.headers)
        if self.first_rows and self.starts_like(first := self.first_rows[0]) and first.has_figures:
            return [place for place, shape in enumerate(first.shapes[:width]) if shape in FIGURES], True
        places = [place for place in self.pattern.figures if place < width]
        unbroken = [place for place in places if self.pattern.always(place)]
        return unbroken or places, bool(unbroken)

    def _heads_a_section(self, row: Row, below: Row) -> bool:
        """One name with nothing beside it may be a row. Not so if it misfits its column, or the table starts so too."""
        if not self._is_lone_word(row) or len(self.pattern.lacks(row)) < 2 or not self.is_ordinary(below):
            return False
        pattern, first = self.pattern, self.first_rows[0]
        is_misfit = pattern.words_for_codes(row) or (pattern.words_for_figures(row) and not self.has_contract)
        return bool(is_misfit) or (first.line < row.line and self._is_lone_word(first))

    def _is_lone_word(self, row: Row) -> bool:
        is_lone = row.filled == 1 and not row.malformed and row.shapes[row.extent - 1] in ("words", "upper", "lower")
        return is_lone and not self.pattern.without(row).repeats(row)

    def _as_heading(self, above: Row, row: Row, below: Row) -> Belief:
        is_labels = row.filled > 1 and row.is_labels and row.is_distinct
        if not is_labels or below.filled < 2 or self.pattern.fits(row) or self.pattern.names(row):
            return Belief.NONE
        earlier = self.pattern.rows if self.pattern.figures else self.first_rows
        pattern = Pattern([each for each in earlier if each.line < row.line and each.filled > 1])
        totals = [each for each in (*pattern.rows[:1], above) if _may_be_total(each, pattern.without(each))]
        pattern = pattern.without(*totals)
        over_figures = len(pattern.words_for_figures(row))
        if not pattern.rows or Pattern([*pattern.rows, below]).repeats(row) or (row.has_figures and not over_figures):
            return Belief.NONE
        is_apart = self.is_apart(above, row) or above.filled == 1 or above in totals
        unlike = max(len(pattern.unlike(each)) for each in (row, below)) if len(pattern.rows) > 1 else 0
        other_width = row.extent == below.extent != len(self.headers) and (row.malformed or bool(pattern.lacks(below)))
        other_width |= row.extent == below.extent > self.header.extent
        other_shape = below.has_figures and bool(pattern.words_for_figures(below) or pattern.misplaced(below))
        other_shape |= bool(over_figures and pattern.unlike(row) and pattern.unlike(below))
        same_name = not {*map(header_key, self.headers)}.isdisjoint(map(header_key, filter(None, row.fields)))
        signs = sum([is_apart, min(unlike, 2), other_width, other_shape, 2 * same_name])
        signs += other_width and row.malformed and below.malformed and below.has_figures
        if not signs and over_figures:
            # It may be a row with odd values, unless it is written like the header. A contract rejects a single one.
            is_like_header = row.shapes == self.header.shapes
            return Belief(is_like_header and (over_figures > 1 or (not self.has_contract and len(pattern.rows) > 1)))
        signs += over_figures > 1
        # A row of words is no surprise in a table of text, or where it leaves the figures blank.
        return Belief(min(Belief.LIKELY, max(0, signs - (not over_figures))))

    def notes(self, tail: Sequence[Row], totals: Sequence[Row]) -> tuple[list[Row], Belief]:
        """The notes among a table's last lines, of which only the first is an ordinary row."""
        for index, (above, row) in enumerate(pairwise(tail), 1):
            if row in totals or not (belief := self._as_note(above, row, behind_total=above in totals)):
                continue
            notes = [each for each in tail[index:] if each not in totals]
            if row.filled > 1 and Pattern(notes).repeats(row):  # as rows share values, and notes seldom do
                belief = min(belief, Belief.POSSIBLE)
            if not any(self._could_be_row(each) for each in notes[1:]):
                return notes, belief
            # A row with gaps may follow a stray remark, so figures below a note are never surely notes.
            if self.is_apart(above, row) or above in totals:
                return notes, min(belief, Belief.LIKELY)
        return [], Belief.NONE

    def has_room_for(self, row: Row) -> bool:
        """Whether a line has the header's fields, and no value in a column of another kind."""
        pattern = self.pattern.without(row)
        return not (row.malformed or pattern.words_for_figures(row) or pattern.misplaced(row))

    def has_namesake(self, totals: Sequence[Row]) -> bool:
        """Whether the first of these has one of the labels of the rows that are filled in as much."""
        rows = Pattern(self.first_rows).without(*totals).rows
        labels = {row.label for row in rows if row.label and row.filled == totals[0].filled}
        return len(labels) > 1 and totals[0].label in labels

    def is_summary(self, rows: int, heading: Row) -> bool:
        """Whether it may be only a few details like `Opening balance,100`, set apart above a bank statement."""
        labels = [row.fields[0] for row in self.first_rows[:rows] if row.shape(0) in ("words", "lower", "upper")]
        return len(set(labels)) == rows <= MOST_DETAILS and self.is_apart(self.first_rows[rows - 1], heading)

    def _could_be_row(self, row: Row) -> bool:
        return self.pattern.fits(row) and not self.pattern.words_for_figures(row)

    def _as_note(self, above: Row, row: Row, *, behind_total: bool) -> Belief:
        pattern, is_apart = self.pattern.without(row), self.is_apart(above, row)
        for_figures = pattern.words_for_figures(row)
        if row.filled == 1 and row.is_prose:
            if len(self.headers) > 1 and (for_figures or (is_apart and (pattern.figures or row.malformed))):
                return Belief.SURE
            is_usual = any(it.filled == 1 and not it.has_figures for it in self.first_rows if it.line <= above.line)
            if is_apart or behind_total or pattern.words_for_codes(row):
                return Belief.LIKELY
            # Long names and titles read like sentences too.
            firsts = (Row.of(0, it.fields[:1]) for it in pattern.rows)
            stands_out = row.is_sentence and (row.malformed or not any(it.is_prose for it in firsts))
            return Belief.NONE if is_usual else Belief.LIKELY if stands_out else Belief.POSSIBLE
        if behind_total or row.fields[0].endswith(":"):
            return Belief.LIKELY
        if row.shape(0) in FIGURES or pattern.names(row):
            return Belief.NONE
        if self._could_be_row(row):
            return Belief(is_apart and 2 * row.filled <= pattern.filled + 1)
        misfits = len(for_figures) + 2 * len(pattern.misplaced(row))
        is_word = row.filled == 1 and (for_figures or pattern.words_for_codes(row)) and not _DIGIT.search(row.text)
        is_narrow = row.filled < pattern.filled
        if is_word or (is_narrow and misfits > 1) or (is_apart and (misfits or (is_narrow and pattern.figures))):
            return Belief.LIKELY
        is_marker = self._is_lone_word(row) and len(pattern.rows) > 1 and pattern.lacks(row) and pattern.unlike(row)
        return Belief.POSSIBLE if is_marker or (is_apart and is_narrow) else Belief.NONE
