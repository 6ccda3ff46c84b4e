"""Filters the totals rows at the end of a file, before `bundles` gathers its rows."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from decimal import Context, Decimal

import pyarrow as pa
import pyarrow.compute as pc

from loadstone.contract.converted import Converted, in_groups
from loadstone.contract.numbers import COMMA, POINT, read_numbers
from loadstone.contract.raw import cleaned, raw
from loadstone.contract.replay import Replay
from loadstone.errors import Problem
from loadstone.ports.reading import Chunk, Malformed
from loadstone.rows.arrays import counting, flags, integer, whole
from loadstone.rows.cells import CELLS, Kind, is_kind
from loadstone.spec.columns import Column

_WORDS = (
    r"(?:grand |overall |net |sub[- ]?)?(?:totals?|sum)|summe|gesamt(?:summe|ergebnis)?|insgesamt"
    r"|total g[ée]n[ée]ral|somme|totale|(?:eind)?totaal"
    r"|totalt|summa|suma|razem|celkem|итого|всего|合計|合计|总计|합계"
)
_LABEL = re.compile(rf"\W*(?:{_WORDS})\b(?P<more>.*)|.*\btotals?\W*", re.IGNORECASE)
_NO_WORD = re.compile(r"-*|[-\d\s.,]+%")
_FOOTER_ROWS = 10
_MOST_NOTES = 3
_ANY_NUMBER = Column(type="decimal", precision=38, scale=18)
_WIDE = Context(prec=80)


@dataclass(frozen=True)
class _Candidate:
    place: int
    line: int
    fields: tuple[str, ...]
    label: str
    plainly: bool
    """Whether the label says nothing but that this is a total."""


class Totals:
    """Gives the chunks of each part without its totals rows."""

    def __init__(self, replay: Replay, nulls: list[str]) -> None:
        self._replay, self._nulls = replay, nulls
        self._verdicts: dict[int, dict[_Candidate, bool | None]] = {}
        self.filtered: dict[int, int] = {}
        """How many totals rows were filtered from each part."""
        self.warnings: list[Problem] = []

    def chunks(self, index: int) -> Iterator[Chunk]:
        last = None
        for chunk in self._replay.chunks(index):
            if chunk.layout is None or not len(chunk.rows):
                yield chunk
                continue
            if last:
                yield last
            last = chunk
        if last:
            candidates, notes = _footer(last)
            yield self._judged(index, last, candidates, notes) if candidates else last

    def _judged(self, index: int, chunk: Chunk, candidates: list[_Candidate], notes: list[int]) -> Chunk:
        if index not in self._verdicts:
            self._verdicts[index] = self._verdicts_on(index, chunk, candidates)
            for each in (each for each in candidates if each.plainly and self._verdicts[index][each] is False):
                self._warn(index, each, "is not the sum of the rows")
        verdicts = self._verdicts[index]
        filtered = [each.place for each in candidates if verdicts[each]]
        filtered += notes if filtered else []
        self.filtered[index] = len(filtered)
        doubtful = [each for each in candidates if verdicts[each] is None and each.plainly]
        if not (dropped := {*filtered, *(each.place for each in doubtful)}):
            return chunk
        keep = flags(place not in dropped for place in range(len(chunk.rows)))
        reason = "is labelled a total, but rows above it cannot be summed"
        malformed = [*chunk.malformed, *(Malformed(each.line, ",".join(each.fields), reason) for each in doubtful)]
        return replace(chunk, rows=chunk.rows.filter(keep), lines=lines_of(chunk).filter(keep), malformed=malformed)

    def _warn(self, index: int, candidate: _Candidate, finding: str) -> None:
        message = f"Line {candidate.line:,} is labelled `{candidate.label}`. It {finding}."
        hint = "It is read as a row. If it is none, leave it out with `where`."
        self.warnings.append(Problem(message, hint, self._replay.parts[index].name))

    def _verdicts_on(self, index: int, chunk: Chunk, candidates: list[_Candidate]) -> dict[_Candidate, bool | None]:
        """The last row may sum all above it. If not, several totals may each sum the rows above them all."""
        *others, last = candidates
        verdict = self._is_total(index, chunk, last, last.line)
        if others and not verdict:
            together = {each: self._is_total(index, chunk, each, others[0].line) for each in candidates}
            if any(together.values()):
                return together
        return dict.fromkeys(others, False) | {last: verdict}

    def _is_total(self, index: int, last: Chunk, candidate: _Candidate, end: int) -> bool | None:
        """Whether it sums the rows above the line `end`. None if bad rows keep that from being known."""
        row = last.rows.slice(candidate.place, 1)
        places = [place for place in range(row.num_columns) if candidate.fields[place] != candidate.label]
        stated = {(place, mark): self._sum(row, place, mark) for place in places for mark in (POINT, COMMA)}
        stated = {key: found for key, found in stated.items() if found.count}
        sums = dict.fromkeys(stated, _Sum())
        rows = malformed = 0
        for chunk in self._replay.chunks(index):
            above = chunk.rows.filter(pc.less(lines_of(chunk), integer(end)))
            sums = {key: so_far + self._sum(above, *key) for key, so_far in sums.items()}
            rows += len(above)
            malformed += sum(each.line < end for each in chunk.malformed)
        summed = {place for (place, _), found in sums.items() if found.count}
        equal = {key[0] for key, found in sums.items() if found.count and found.equals(stated[key].total)}
        unsure = {place for place in summed if all(sums[key].faults for key in sums if key[0] == place)}
        # Beside its sums, a totals row may hold an average or a count, but no other text.
        words = [each for place, each in enumerate(candidate.fields) if not any(key[0] == place for key in stated)]
        bare = sum(not _NO_WORD.fullmatch(each) for each in words) == 1
        # An order from Total Wine may happen to equal those before it, but it has all of an order's fields.
        if not candidate.plainly and not bare and all(candidate.fields):
            if equal and equal == summed:
                self._warn(index, candidate, "is the sum of the rows, but is filled in like any other")
            return False
        telling = any(stated[key].total for key in stated if key[0] in equal)
        if equal and (equal == summed or (candidate.plainly and bare and telling and rows > 1)):
            return True
        return None if summed and (malformed or unsure - equal) else False

    def _sum(self, rows: pa.Table, place: int, mark: str) -> "_Sum":
        given = raw(whole(rows.column(place)))
        values = cleaned(given.text, self._nulls)
        own = flags([False] * len(values)) if given.kinds is None else is_kind(given.kinds, Kind.NUMBER)

        def reader(by: str) -> Callable[[pa.Array], Converted]:
            return lambda some: read_numbers(some, _ANY_NUMBER, by)

        numbers = in_groups(values, [(own, reader(POINT)), (pc.invert(own), reader(mark))]).values
        total = pc.sum(numbers.cast(pa.decimal256(76, 18))).as_py() or Decimal()
        return _Sum(total, len(numbers) - numbers.null_count, numbers.null_count - values.null_count)


@dataclass(frozen=True)
class _Sum:
    total: Decimal = Decimal()
    count: int = 0
    faults: int = 0

    def __add__(self, other: "_Sum") -> "_Sum":
        return _Sum(_WIDE.add(self.total, other.total), self.count + other.count, self.faults + other.faults)

    def equals(self, stated: Decimal) -> bool:
        """A total that a program summed in floats has their noise."""
        return abs(self.total - stated) <= abs(stated).scaleb(-12)


def lines_of(chunk: Chunk) -> pa.Array:
    return counting(chunk.lines, len(chunk.rows)) if isinstance(chunk.lines, int) else chunk.lines.cast(pa.int64())


def _footer(chunk: Chunk) -> tuple[list[_Candidate], list[int]]:
    """The last rows that are labelled totals, and the places of the notes that a blank row sets apart below them."""
    start = max(0, len(chunk.rows) - _FOOTER_ROWS)
    tails = [_texts(column[start:]) for column in chunk.rows.columns]
    candidates: list[_Candidate] = []
    below: list[tuple[int, str]] = []
    for place, row in reversed(list(enumerate(zip(*tails, strict=True), start))):
        fields = tuple((each or "").strip() for each in row)
        if len(fields) - fields.count("") < 2 and not candidates and len(below) < _MOST_NOTES:
            below.append((place, "".join(fields)))
            continue
        label = next(filter(None, (_LABEL.fullmatch(each) for each in fields if len(each) < 60)), None)
        if label is None:
            break
        plainly = label["more"] is not None and not re.search(r"^[^:]*\w", label["more"])
        candidates.insert(0, _Candidate(place, lines_of(chunk)[place].as_py(), fields, label[0], plainly))
    if not candidates or not below or lines_of(chunk)[below[-1][0]].as_py() == candidates[-1].line + 1:
        return candidates, []
    return candidates, [place for place, words in below if re.search(r"[^\W\d]{2}.* ", words)]


def _texts(column: pa.ChunkedArray) -> Iterable[str | None]:
    values: list[str | None] = (whole(column).field(0) if column.type == CELLS else column).to_pylist()
    return values
