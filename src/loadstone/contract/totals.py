"""Finds the totals of a table, by their sums and by what they lack, for `edges`."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import reduce
from itertools import accumulate, pairwise, takewhile
from math import isclose

import pyarrow as pa
import pyarrow.compute as pc

from loadstone.contract.below import Belief, Table
from loadstone.contract.sums import MARKS, Amounts, Key, Sum, figures, numbers, subtotals, sum_of
from loadstone.frozen import frozen
from loadstone.ports.lines import lines_of, rows_around, size_of, without, words_in
from loadstone.ports.reading import Chunk
from loadstone.rows.arrays import flags, holds, matches
from loadstone.rows.shapes import AMOUNTS, FIGURES, SAMPLE, Pattern, Row

_WORDS = (
    r"(?:grand |overall |net |sub[- ]?)?(?:totals?|sum)|summe|gesamt(?:summe|ergebnis)?|insgesamt"
    r"|total g[ée]n[ée]ral|somme|totale|(?:eind)?totaal"
    r"|totalt|summa|suma|razem|celkem|итого|всего|合計|合计|总计|합계"
)
_LABEL = re.compile(rf"\W*(?:{_WORDS})\b(?P<more>.*)|.*\btotals?\W*", re.IGNORECASE)
"""A last total with such a label is filtered without being asked for. Any other needs `totals`, in any language."""
_MOST_TOTALS = 10
_LONG_GROUP = 6
_LINES_TO_SHOW_GROUPS = 20_000
_UNLIKELY, _NO_CHANCE = 3, 7
"""So many digits and rows make a sum unlikely to match by chance, and rule that out."""


@frozen
class Found:
    place: str
    """The value of `totals` that describes them."""
    lines: Sequence[int]
    rows: Iterable[Row]
    """The same lines. Subtotals may be many, and are picked out only as far as they are asked for."""
    belief: Belief

    @classmethod
    def of(cls, place: str, rows: Sequence[Row], belief: Belief) -> "Found":
        return cls(place, [row.line for row in rows], rows, belief)


def label_of(row: Row) -> re.Match[str] | None:
    words = (each for each, shape in zip(row.fields, row.shapes, strict=True) if shape not in ("number", "date"))
    return next(filter(None, (_LABEL.fullmatch(each) for each in words if len(each) < 60)), None)


def is_plainly_labelled(row: Row) -> bool:
    """Whether a label says nothing but that this is a total."""
    label = label_of(row)
    return label is not None and label["more"] is not None and not re.search(r"^[^:]*\w", label["more"])


def _is_total_of_nothing(row: Row) -> bool:
    is_zero = bool(row.amounts) and not any(_size(row.fields[at]) for at in row.amounts)
    return is_zero and len(row.words) < 2 and "date" not in row.shapes


def _size(text: str) -> float:
    """An amount, roughly, whatever its spelling."""
    with suppress(ValueError):
        return float(text)
    digits = re.sub(r"[^\d;]", "", re.sub(r"[.,](?=(\d{1,2}|\d{4,})\D*$)", ";", text.replace(";", "")))
    return float("0" + digits.replace(";", ".")) * (-1 if re.search(r"[-(\u2212]", text) else 1)


@dataclass
class Totals:
    """The search in one file. The rows are read again only if a line at an edge has the shape of a total."""

    table: Table
    chunks: Callable[[], Iterator[Chunk]]
    nulls: list[str]
    told: str | None
    """The source's `totals`."""
    is_wary: bool
    unchecked: list[Row] = field(default_factory=list)
    """Labelled totals that bad rows keep from being checked."""
    kept: list[tuple[Row, str]] = field(default_factory=list)
    """Labelled rows that are no totals, and why."""

    def find(self, tail: Sequence[Row]) -> Found | None:
        """`tail` is the last lines of the table, of which only the first is an ordinary row."""
        edges = (self.table.first_rows[0], tail[-1])
        is_uniform = len(tail) == 1 and self.table.starts_like(tail[0]) and all(tail[0].fields) and not self.told
        may_be_trailer = tail[0].shape(0) == "initial"
        if is_uniform and not may_be_trailer and not any(label_of(row) or self._stands_out(row) for row in edges):
            return None
        if self.told and edges[0].line == edges[1].line and _is_total_of_nothing(edges[0]):
            return Found.of(self.told, edges[:1], Belief.LIKELY)
        ends: list[Row] = []
        for row in reversed([row for row in tail if row.amounts][-_MOST_TOTALS:]):
            if self._may_be_total(row):
                ends.insert(0, row)
            if self._is_named(row) or (row not in ends and self.table.pattern.fits(row)):
                break
        if found := self._last(ends):
            return found
        # The last lines that have amounts may be notes, or rows with gaps.
        for last in sorted({row.line for row in (ends[-1] if ends else tail[0], *[*filter(self._amounts, tail)][-1:])}):
            if found := self._top(last + 1):
                return found
        counted = [row for row in tail if self._amounts(row) and len(row.words) <= 2]
        return self._groups(counted[-1], tail) if counted else None

    def expected(self, tail: Sequence[Row]) -> Row | None:
        """The row that stands where `totals` says, if it has the shape of a total."""
        edge = self.table.first_rows[:1] if self.told == "top" else [row for row in tail if self._amounts(row)][-1:]
        return next(filter(self._has_shape_of_total, edge), None)

    def _has_shape_of_total(self, row: Row) -> bool:
        """Its label, its blanks or its size. The total of a file that was cut short exceeds the rows that are left."""
        others = self.table.pattern.without(row)
        is_larger = any(
            _size(row.fields[at]) > sum(abs(_size(it.fields[at])) for it in others.rows if it.shape(at) in AMOUNTS) > 0
            for at in self._amounts(row)
        )
        is_shaped = is_plainly_labelled(row) or (len(row.words) < 2 and (row.filled < others.filled or is_larger))
        return is_shaped and not self._is_named(row)

    def is_odd(self, row: Row, *others: Row) -> bool:
        """Whether a row lacks what all others have: a value, a figure or their way of writing."""
        pattern = self.table.pattern.without(row, *others)
        is_unlike = len(pattern.rows) > 1 and pattern.unlike(row) and len(row.words) == 1
        return bool(row.malformed or pattern.lacks(row) or pattern.words_for_figures(row) or is_unlike)

    def _amounts(self, row: Row) -> list[int]:
        return [place for place in self.table.pattern.figures if row.shape(place) in AMOUNTS]

    def _may_be_total(self, row: Row) -> bool:
        if not row.amounts:
            return False
        if label_of(row) or (row.shape(0) == "initial" and self._is_trailer(row)):
            return True
        return (len(row.words) <= 2 and self.is_odd(row)) or self._stands_out(row)

    def _stands_out(self, row: Row) -> bool:
        """Beside a single column of text, a total has every field. Only its size gives it away."""
        if len(row.words) > 1:
            return False
        for place in row.amounts:
            others = [it.fields[place] for it in self.table.first_rows if it.line != row.line and it.fields[place:]]
            size, sizes = _size(row.fields[place]), [_size(each) for each in others if each]
            running = list(accumulate(sizes))
            # It is as large as many rows, or sums the first few. Or one of those sums the rows before it.
            sums_rows = any(isclose(size, each, rel_tol=1e-4) for each in running[1:])
            has_subtotal = any(isclose(*pair, rel_tol=1e-4) for pair in zip(sizes[2:], running[1:], strict=False))
            is_large = len(sizes) >= SAMPLE - 1 and abs(size) > abs(running[-1]) / 2
            if sums_rows or has_subtotal or is_large or (self.told and len(sizes) == 1):
                return not self._is_named(row)
        return False

    def _is_named(self, row: Row) -> bool:
        return self.table.pattern.without(row).names(row) and not (self.told and self._is_trailer(row))

    def _is_trailer(self, row: Row) -> bool:
        return self.table.pattern.without(row).ends_a_constant(row, least=1 if self.told else 2)

    def _last(self, ends: list[Row]) -> Found | None:
        """The last row may sum all above it. If not, an earlier one may, and what follows it is no row either."""
        if not ends:
            return None
        sums, rows, malformed = self._sums(ends, 0, ends[0].line)
        above = [sums]
        for row in ends[:-1]:
            stated = {key: Sum(float(each.plain), 1) for key, each in figures(row.fields).items()}
            above.append({key: so_far + stated.get(key, Sum()) for key, so_far in above[-1].items()})
        for start in reversed(range(len(ends))):
            block = ends[start:]
            judged = [(row, self._belief(row, above[start], rows + start, block)) for row in block]
            best, others = max(it for _, it in judged), [row for row, it in judged if not it]
            starts_with_a_row = block[0] in others and self._is_named(block[0])
            if best and not starts_with_a_row and all(self.is_odd(row, *block) for row in others):
                is_sure = all(it is Belief.SURE or self._is_note(row) for row, it in judged)
                totals = [row for row, it in judged if it or not self._is_note(row)]
                return Found.of("last", totals, best if is_sure else min(best, Belief.LIKELY))
        for row in filter(is_plainly_labelled, ends):
            places = {key[0] for key in figures(row.fields) if sums.get(key, Sum()).count}
            if not row.malformed and places and (malformed or any(_best(sums, at)[0][1].faults for at in places)):
                self.unchecked.append(row)
            else:
                self.kept.append((row, "is not the sum of the rows"))
        return None

    def _is_note(self, row: Row) -> bool:
        return not self._amounts(row) and not row.malformed

    def _top(self, end: int) -> Found | None:
        first = self.table.first_rows[0]
        if first.line + 1 >= end or not self._may_be_total(first):
            return None
        sums, rows, _ = self._sums([first], first.line, end)
        belief = self._belief(first, sums, rows, [first], counts=False)
        return Found.of("top", [first], min(belief, Belief.LIKELY)) if belief else None

    def _sums(self, stating: Sequence[Row], first: int, end: int) -> tuple[dict[Key, Sum], int, int]:
        """The sums of the rows between two lines, how many rows they are, and how many more are malformed."""
        width = len(self.table.headers)
        places = {at for row in stating for at in row.amounts if at < width}
        if any(row.malformed or len(row.fields) != width for row in stating):
            places.update(at for at in self.table.pattern.figures if at < width)
        sums = {(place, mark): Sum() for place in places for mark in MARKS}
        rows = malformed = 0
        for chunk in (without(each, [first], end) for each in self.chunks()):
            sums = {key: so_far + sum_of(chunk.rows, key, self.nulls) for key, so_far in sums.items()}
            rows, malformed = rows + len(chunk.rows), malformed + len(chunk.malformed)
        return sums, rows, malformed

    def _belief(self, row: Row, sums: dict[Key, Sum], rows: int, block: list[Row], *, counts: bool = True) -> Belief:
        pattern = self.table.pattern.without(*block)
        is_numbered = pattern.is_numbered or Pattern(self.table.first_rows).is_numbered
        stated = {key: each for key, each in figures(row.fields).items() if key[0] or not is_numbered}
        # A row with a field more or fewer has its figures in other places.
        is_shifted = row.malformed or len(row.fields) != len(self.table.headers)
        summed, equal, faults, terms = set(), {}, 0, 0
        for (place, mark), figure in stated.items():
            columns = {key[0] for key in sums} if is_shifted else [place]
            for key, total in (each for at in columns for each in _best(sums, at)):
                summed.update([place] if total.count else [])
                if key[1] == mark and total.count and figure.equals(total.total, total.count):
                    equal[place], faults = figure.digits, faults + total.faults
                    terms = max(terms, total.count)
        digits, words = sum(equal.values()), row.words
        is_apart = any(it == row and self.table.is_apart(above, it) for above, it in pairwise(self.table.first_rows))
        is_odd = is_apart or self.is_odd(row, *block)
        if label_of(row) and equal:
            is_plain = is_plainly_labelled(row)
            # An order from Total Wine may happen to equal those before it, but it has all of an order's fields.
            if not is_plain and len(words) > 1 and all(row.fields):
                self.kept.append((row, "is the sum of the rows, but is filled in like any other"))
                return Belief.NONE
            # Beside its sums, a totals row may hold an average or a count, but no other text.
            if len(equal) == len(summed) or (is_plain and len(words) == 1 and digits and rows > 1):
                return Belief.SURE
        if not equal:
            return self._as_count(row, rows, pattern) if counts else Belief.NONE
        weight = digits + min(terms, 6) - 2
        is_named = self._is_named(row) or (is_numbered and row.fields[0].isdecimal())
        # An average may stand beside the sums, but the fewer of them match, the less may be left to chance.
        least = 0 if len(equal) == len(summed) else _UNLIKELY
        least = _NO_CHANCE if faults or 2 * len(equal) < len(summed) else least
        if least > max(weight, 0) or (is_named and all(row.fields)):
            return Belief.NONE
        if self.told and not is_named:
            return Belief.LIKELY
        if not digits or (terms < 2 and words and ("code" in row.shapes or not pattern.words_for_figures(row))):
            return Belief.NONE
        if weight >= _NO_CHANCE or (is_odd and not is_named):
            return Belief.LIKELY
        # Beside one column of text a total lacks nothing. A row is often the sum of two others, but seldom of more.
        is_unlikely = weight >= _UNLIKELY or (terms > 2 and any(abs(_size(row.fields[at])) >= 10 for at in equal))
        return Belief(is_odd or (is_unlikely and (terms > 2 or self.is_wary)))

    def _as_count(self, row: Row, rows: int, pattern: Pattern) -> Belief:
        """A trailer like `T,2` counts the rows, perhaps with the header and itself."""
        stated = [each.lstrip("0") for each in row.fields if each.isdecimal()]
        is_odd = row.malformed or pattern.misplaced(row) or self._is_trailer(row)
        is_unlike = pattern.words_for_figures(row) or (len(pattern.rows) > 1 and pattern.unlike(row))
        is_a_code = row.shape(0) == "code" and rows < 2  # one row does not show that its column has no codes
        if len(stated) != 1 or row.filled > 2 or is_a_code or not (is_odd or (is_unlike and not pattern.names(row))):
            return Belief.NONE
        if stated[0] == str(rows) and row.shape(0) not in FIGURES:
            return Belief.LIKELY if not pattern.names(row) or self._is_trailer(row) else Belief.NONE
        is_its_own_number = row.filled == 2 and not row.malformed and row.fields[0].lstrip("0") == str(rows + 1)
        return Belief(not is_its_own_number and stated[0] in map(str, range(rows, rows + 3)) and not pattern.names(row))

    def _groups(self, last: Row, tail: Sequence[Row]) -> Found | None:
        """Subtotals stand below their groups or above them, and a grand total may stand at either end."""
        known = [*self.table.first_rows, *tail]
        # The last group may have no subtotal, as when it has one row.
        is_open = self.told == "groups" and not (self._may_be_total(last) or self._may_be_total(known[0]))
        inner = list(filter(self._may_be_total, known))[:1] if is_open else []
        if not (seeds := [row for row in inner or (last, known[0]) if self._may_be_subtotal(row, known)]):
            return None
        # The first rows are enough to tell that there are subtotals. Which lines they are matters once `totals` is set.
        end = last.line + 1 if self.told == "groups" else min(last.line + 1, _LINES_TO_SHOW_GROUPS)
        chunks = list(takewhile(size_of, (without(each, (), end) for each in self.chunks() if size_of(each))))
        marks = [self._marks(chunk.rows, seeds) for chunk in chunks]
        if (marked := sum(each.true_count for each in marks)) < 2:
            return None
        places = sorted({at for row in seeds for at in self._amounts(row) if at < len(self.table.headers)})
        for mark in MARKS:
            rows = [it for pair in zip(chunks, marks, strict=True) for it in self._amounts_by_line(*pair, places, mark)]
            for order in (rows, rows[1:] + rows[:1], rows[::-1], rows[-2::-1] + rows[-1:]):
                found = dict(subtotals(order))
                # A subtotal that is wrong spoils all later ones, so the last must be among those found.
                is_closed = len(found) == marked if inner else order[-1][0] in found
                if len(found) > 1 and (belief := self._in_groups(found, seeds, len(rows), marked, is_closed=is_closed)):
                    lines = sorted(found)
                    return Found("groups", lines, (rows_around(chunks, line, 0, 1)[0] for line in lines), belief)
        return None

    def _in_groups(self, found: dict[int, int], seeds: list[Row], rows: int, marked: int, *, is_closed: bool) -> Belief:
        """`found` has the digits of each line that is a sum. Of the `rows`, so many are `marked` like the seeds."""
        if self.told == "groups":
            return Belief.LIKELY if is_closed else Belief.NONE
        count, digits, is_labelled = len(found), sum(found.values()), any(map(label_of, seeds))
        is_blank = is_labelled or any(not all(row.fields) for row in seeds)
        is_bare = is_labelled or any(row.filled + 1 < self.table.pattern.filled for row in seeds)
        # Groups of one row only show that a value came twice.
        has_groups = rows > 2 * count or is_labelled
        are_all = count == marked and has_groups
        if (is_closed and digits >= _NO_CHANCE) or (are_all and (digits > count or is_blank)):
            return Belief.LIKELY
        least = _UNLIKELY * count if not is_closed else 0 if is_bare else _UNLIKELY + 1
        if not (are_all or (has_groups and digits >= least)):
            return Belief.NONE
        is_likely = is_closed and (rows > _LONG_GROUP * count or (is_bare and digits >= _UNLIKELY))
        return Belief.LIKELY if is_likely else Belief.POSSIBLE

    def _may_be_subtotal(self, row: Row, known: Sequence[Row]) -> bool:
        if len(row.words) > 2 or not self._amounts(row):
            return False
        if self.told or label_of(row):
            return True
        return not self._is_named(row) and (self._may_be_total(row) or row.filled < max(it.filled for it in known))

    def _marks(self, rows: pa.Table, seeds: list[Row]) -> pa.Array:
        """Which rows lack what a seed lacks, or have a label that ends as its label does."""
        pattern = self.table.pattern
        labels = [label[0] for label in map(label_of, seeds) if label]
        labels = labels or [row.fields[at] for row in seeds for at in row.words if not pattern.names(row)]
        marks = flags([False] * len(rows))
        for place in set(range(rows.num_columns)) - {at for row in seeds for at in self._amounts(row)}:
            values = words_in(rows.column(place))
            signs = [holds(pc.match_substring(values, each, ignore_case=True)) for each in map(_ending, labels)]
            if pattern.always(place) != "" and any(not row.shape(place) for row in seeds):
                signs.append(pc.invert(matches(values, r"(?s:.*\S.*)")))
            marks = reduce(pc.or_, signs, marks)
        return marks

    def _amounts_by_line(self, chunk: Chunk, marks: pa.Array, places: list[int], mark: str) -> Iterator[Amounts]:
        amounts = zip(*(numbers(chunk.rows, (at, mark), self.nulls)[0].to_pylist() for at in places), strict=True)
        return zip(lines_of(chunk).to_pylist(), marks.to_pylist(), amounts, strict=True)


def _ending(label: str) -> str:
    """What `Subtotal` and `Grand total` share, or 小计 and 合计."""
    return label.casefold()[-1 if label.lower() == label.upper() else -5 :]


def _best(sums: dict[Key, Sum], place: int) -> list[tuple[Key, Sum]]:
    """A column's sums under the marks that read the most of its values."""
    found = [((place, mark), sums[place, mark]) for mark in MARKS if (place, mark) in sums]
    return [each for each in found if each[1].faults == min(other.faults for _, other in found)]
