"""Finds the header of a table, and the rows that are no data, for the readers of CSV and of sheets."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from statistics import median_low

import pyarrow as pa
import pyarrow.compute as pc

from loadstone.errors import Blocked
from loadstone.rows.arrays import holds, text, trimmed
from loadstone.rows.headers import MOST_COLUMNS, header_key, nth, snake_case
from loadstone.spec.source import ParsedSource

SAMPLED_ROWS = 200
_MOST_DETAILS = 12
_NUMBER = re.compile(r"[-+($€£¥ ]*\d[\d.,' ]*[-)%€ ]*")
_DATE = re.compile(r"\d{1,4}([-/.])\w{1,3}\1\d{2,4}\b.*")
_NO_VALUE = re.compile(r"#?[Nn]/[Aa]|NaN|NULL|-+|\\N")
_YEAR = re.compile(r"(19|20)\d\d")
_COLUMN_NAME = re.compile(
    r"(?!not?_)(\w+_)?(id|no|nr|number|code|date|day|time|year|qty|quantity|count|units|amount|price|cost|value|total"
    r"|balance|sales|revenue|rate|score|weight|size|age|name|city|country|email|status|description|item|product|customer"
    r"|datum|menge|betrag|preis|montant|importe|fecha)"
)
_TITLE = re.compile(
    r"(?i)\b(report|export(ed)?|generated|printed|prepared|statement|summary|list|period|confidential|bericht)\b|:$"
)


class EmptySheet(Blocked):
    sheets: list[str]
    """The names of all sheets in the workbook."""


@dataclass(frozen=True)
class Row:
    """A row that is not blank."""

    line: int
    fields: list[str]
    """Without the space around them."""
    last_line: int

    @property
    def filled(self) -> int:
        return len(self.fields) - self.fields.count("")

    @property
    def extent(self) -> int:
        return next(count for count in range(len(self.fields), 0, -1) if self.fields[count - 1])

    def shape(self, place: int) -> str:
        value = self.fields[place] if place < len(self.fields) else ""
        return "date" if _DATE.fullmatch(value) else "number" if _NUMBER.fullmatch(value) else value and "text"


def declared_header(rows: Sequence[Row], spec: ParsedSource) -> int | None:
    """The first row that names every column that the contract needs."""
    needed = [_keys(column.from_ or name) for name, column in spec.columns.items() if column.default is None]
    needed = [keys for keys in needed if keys]
    for index, row in enumerate(rows if needed else ()):
        present = set(map(header_key, row.fields))
        if not any(present.isdisjoint(keys) for keys in needed):
            return index
    return None


@lru_cache(maxsize=MOST_COLUMNS)
def _keys(wanted: str) -> set[str]:
    """The headers that a column may be found under. One that is known by its place needs none."""
    if re.fullmatch(r"column_\d+", wanted):
        return set()
    return {header_key(each) for each in (wanted, nth(wanted)[0], wanted.partition(".")[0])}


def find_header(rows: Sequence[Row], spec: ParsedSource) -> int:
    """The index of the header among a grid's first rows."""
    if spec.header_row is not None:
        found = [index for index, row in enumerate(rows) if spec.header_row in (row.line, 0)]
        if not found:
            raise Blocked(f"Row {spec.header_row} is empty, so it holds no headers.", hint="Check `header_row`.")
        return found[0]
    if (index := declared_header(rows, spec)) is not None:
        # A line of details like `Amount,100` can name all of a short contract.
        if rows[index].filled > len(spec.columns) and any(
            rows[index].shape(place) in ("number", "date") for place in range(len(rows[index].fields))
        ):
            likely = likely_header(rows)
            index = likely if likely > index and declared_header([rows[likely]], spec) == 0 else index
        _refuse_data_above(rows, index)
        return index
    index = likely_header(rows)
    if not spec.columns:
        index = _below_wide_titles(rows, index)
    if not spec.columns and is_data(rows[index], _typed_columns(rows[index + 1 :])):
        hint = f"Set `header_row: 0` if there is no header, or else its row, as in `header_row: {rows[index].line}`."
        raise Blocked(f"Row {rows[index].line} looks like data, not like headers.", hint=hint)
    return index


def _below_wide_titles(rows: Sequence[Row], first: int) -> int:
    """Titles that are as wide as the table have its header's shape. Only their words tell them apart."""
    typed = _typed_columns(rows[len(rows) // 2 :])
    typed = typed or (_typed_columns(rows[-2:]) if len(rows) < _MOST_DETAILS else {})
    width = max(2, median_low(row.extent for row in rows[first:]))
    for index in range(first + 1, min(first + _MOST_DETAILS, len(rows) - 1)):
        row, above, below = rows[index], rows[first:index], rows[index + 1 :]
        if not row.filled == row.extent == len(set(row.fields) - {""}) >= width or not _is_labels(row):
            continue
        if any(value and value == other for each in (*above, *below) for value, other in _pairs(row, each)):
            continue
        if not typed:
            phrases = all(_is_title(each) and " " in "".join(each.fields) for each in above)
            if phrases and not _column_names(above[0]) and _column_names(row) == row.filled:
                return index
        elif all(row.shape(place) == "text" for place in typed) and any(below[0].shape(at) != "text" for at in typed):
            return index if _stands_over_the_data(row, above, typed) else first
    return first


def _pairs(row: Row, other: Row) -> Iterable[tuple[str, str]]:
    return zip(row.fields, other.fields, strict=False)


def _stands_over_the_data(row: Row, above: Sequence[Row], typed: dict[int, str]) -> bool:
    """Whether labels right above the data are its header, and not a row of units or of odd values."""
    top, named = above[0], _column_names(row, typed)
    titled, labels = _is_title(top), _is_labels(top)
    # Details like `Account,123` look like data. Below a row of labels, or in a wide table, they may be.
    data_above = any(is_data(each, typed) and (each.filled > 2 or (labels and not _is_title(each))) for each in above)
    if _column_names(top, typed) and (len(above) > 1 or not titled):
        return False
    if labels and not (titled and named) and any(not _is_labels(each) or each.filled < row.filled for each in above):
        return False
    if (named or (titled and len(typed) > 1)) and not data_above:
        return True
    if len(typed) > 1 or titled or not labels:
        hint = f"Set `header_row: {top.line}` or `header_row: {row.line}`."
        raise Blocked(f"Either row {top.line} or row {row.line} may hold the headers.", hint=hint)
    return False


def _is_title(row: Row) -> bool:
    """`Sales report` is a title, and `List price` is not."""
    worded = (each for each in row.fields if _TITLE.search(each))
    return any(each.endswith(":") or not _COLUMN_NAME.fullmatch(snake_case(each[:60])) for each in worded)


def _column_names(row: Row, places: Iterable[int] | None = None) -> int:
    """How many of a row's fields are everyday names of columns."""
    fields = row.fields if places is None else [row.fields[place] for place in places if place < len(row.fields)]
    return sum(bool(_COLUMN_NAME.fullmatch(snake_case(each))) for each in fields if len(each) < 30)


def _refuse_data_above(rows: Sequence[Row], header: int) -> None:
    """Where two exports were joined, the first may have another header. Its rows are no titles."""
    if header < 2 or rows[header].filled < 3:
        return
    typed = _typed_columns(rows[header + 1 :])
    if above := [row for row in rows[:header] if row.filled >= rows[header].filled and is_data(row, typed)]:
        message = f"The header is in row {rows[header].line}, but row {above[0].line} above it looks like data."
        raise Blocked(message, hint=f"To leave out all above it, set `header_row: {rows[header].line}`.")


def likely_header(rows: Sequence[Row]) -> int:
    """The first row that spans the table and holds labels, unless it is a title with a header below it."""
    body = rows[len(rows) // 2 :]
    typed = _typed_columns(body)
    filled = median_low(row.filled for row in body)
    edge = next((index for index, row in enumerate(rows) if is_data(row, typed)), len(rows))
    spanning = [index for index, row in enumerate(rows[:edge]) if _spans(row, filled, typed)]
    labelled = [index for index in spanning if _is_labels(rows[index])]
    gaps = [index for index in range(1, len(rows)) if rows[index].line > rows[index - 1].last_line + 1]
    if not labelled and spanning and typed:
        return spanning[0]
    if not labelled:
        # A detail like `Exported,2026-04-01` can look like data, but a gap sets it apart from the header.
        later = (index for index in gaps if index < _MOST_DETAILS and _spans(rows[index], filled, typed))
        return next((index for index in later if _is_labels(rows[index])), 0)
    double_spaced = len(gaps) == len(rows) - 1 > 2
    top = rows[labelled[0]]
    named = _column_names(top, typed) and not _is_title(top)
    behind_a_gap = [
        index
        for index in labelled
        if index in gaps and (_column_names(rows[index], typed) or not (named or double_spaced))
    ]
    if (
        typed
        and behind_a_gap
        and all(rows[behind_a_gap[-1]].shape(place) for place in typed if place or len(typed) == 1)
    ):
        return behind_a_gap[-1]
    first = next((index for index in labelled if not rows[index].fields[0].startswith("# ")), labelled[0])
    above = rows[first - 1]
    # In a table of text alone, labels right above a longer row may be a header that is too short.
    if not typed and first and above.filled > 1 and _is_labels(above) and above.last_line + 1 == rows[first].line:
        return first if above.fields[0].startswith("# ") else first - 1
    return first


def _spans(row: Row, filled: int, typed: dict[int, str]) -> bool:
    """A header may lack a few names, as over a row index. A row of group names lacks many."""
    if row.filled < min(filled, 2) and not (row.extent == 2 and typed):
        return False
    if not typed and row.extent >= filled:
        return True
    return row.filled >= filled - (not row.fields[0]) or row.filled > 0.75 * filled


def _is_labels(row: Row) -> bool:
    if any(map(_NO_VALUE.fullmatch, row.fields)):
        return False
    shapes = [row.shape(place) for place, value in enumerate(row.fields) if value and not _YEAR.fullmatch(value)]
    return shapes.count("text") > 0.75 * len(shapes)


def _typed_columns(body: Sequence[Row]) -> dict[int, str]:
    """The columns that mostly hold numbers or dates."""
    typed = {}
    sample = body[-20:]
    for place in range(max((len(row.fields) for row in sample), default=0)):
        shapes = Counter(filter(None, (row.shape(place) for row in sample)))
        for shape in ("number", "date"):
            if 2 * shapes[shape] > len(sample):
                typed[place] = shape
    return typed


def is_data(row: Row, typed: dict[int, str]) -> bool:
    """Whether a row has numbers and dates where the table has them. Years may be headers."""
    alike = [row.fields[place] for place, shape in typed.items() if row.shape(place) == shape]
    return 2 * len(alike) > len(typed) and not all(map(_YEAR.fullmatch, alike))


def check_width(columns: int) -> None:
    if columns > MOST_COLUMNS:
        message = f"The table has {columns:,} columns, and the limit is {MOST_COLUMNS:,}."
        raise Blocked(message, hint="Check the separator, or save it with fewer columns.")


def rows_equal_to(columns: Sequence[pa.Array], values: Sequence[str]) -> pa.Array | None:
    """Which rows hold just these values, if any do. Most tables are ruled out by their first column."""
    mask = None
    for column, value in zip(columns, values, strict=True):
        bare = pc.utf8_trim(column, ' \t"\ufeff') if value and mask is not None else trimmed(column)
        if value:
            same = holds(pc.ends_with(bare, value) if mask is None else pc.equal(bare, text(value)))
        else:
            same = pc.invert(holds(pc.not_equal(bare, text(""))))
        mask = same if mask is None else pc.and_(mask, same)
        if not mask.true_count:
            return None
    return mask


def data_rows(columns: Sequence[pa.Array], headers: Sequence[str]) -> tuple[pa.Array | None, int]:
    """Which rows are neither blank nor a copy of the header, unless all are; and how many copies there are."""
    blank = rows_equal_to(columns, [""] * len(columns))
    copies = rows_equal_to(columns, headers) if len(headers) - headers.count("") > 1 else None
    if copies is None:
        return (None if blank is None else pc.invert(blank)), 0
    return pc.invert(copies if blank is None else pc.or_(blank, copies)), copies.true_count
