"""Finds the separator, the header and the width of a CSV file from its first lines, for `delimited`."""

import csv
import re
from collections import Counter
from dataclasses import replace
from itertools import chain
from statistics import median_high, mode

from loadstone.errors import Blocked
from loadstone.frozen import frozen
from loadstone.ports.reading import Layout
from loadstone.rows.shapes import FIGURES, Pattern, Row
from loadstone.sources.formats.grid import SAMPLED_ROWS, check_width, declared_header, find_header, likely_header
from loadstone.spec.source import ParsedSource

LONGEST_RECORD = 16 << 20
NO_SEPARATOR = "\x1f"
"""Splits nothing in a file of one column."""
_SEPARATORS = "\t;,|"
_LINE = re.compile(r"[^\r\n]*+(?:\r\n?|\n)|.+")
_BARE_FIGURES = re.compile(r"[ -:]+")
_SEP_LINE = re.compile(r'"?sep=(.)"?[,;\t ]*(?=[\r\n])', re.IGNORECASE)


@frozen
class CsvShape:
    separator: str
    headers: list[str]
    fields: int
    """How many fields most rows have. Those beyond the headers are empty."""
    fewest_fields: int
    """Fewer than the headers, if the file's rows leave off their empty last fields."""
    most_fields: int
    """How many fields a row may have, if those beyond the headers are empty."""
    header: Row | None
    layout: Layout


def sniff(head: str, spec: ParsedSource) -> CsvShape | None:
    """The shape of a file that starts with these lines, unless they are all blank."""
    csv.field_size_limit(max(csv.field_size_limit(), 2 * LONGEST_RECORD))
    told = _SEP_LINE.match(head)
    if told:
        head = head[told.end() :]
    given = spec.delimiter or (told and told[1]) or (spec.format == "tsv" and "\t" in head and "\t")
    separator, rows = (given, _rows(head, given, spec)) if given else _best_split(head, spec)
    if not rows:
        return None
    found, layout = find_header(rows, spec)
    header = found or rows[0]
    body = [row for row in rows if row.line > header.last_line]
    _check_header(header, separator, spec)
    if len(header.fields) == 1 and not given and separator != NO_SEPARATOR:
        separator, body, layout = NO_SEPARATOR, [], replace(layout, first_rows=())
    layout = replace(
        layout,
        separator=None if separator == NO_SEPARATOR else separator,
        plain_until=_last_if_plain(header, body) if found else None,
    )
    if not found or layout.plain_until:
        headers = found.fields if found else [""] * mode(len(row.fields) for row in rows)
        check_width(width := len(headers))
        return CsvShape(separator, headers, width, width, width, found, layout)
    width = header.extent
    # A separator behind the header starts a column only if the rows keep to it.
    if width < len(header.fields) and all(len(row.fields) <= len(header.fields) for row in body):
        width = max([width, *(row.extent for row in body if len(row.fields) == len(header.fields))])
    fewest = _fewest_fields(body, width)
    fitting = (row for row in body if fewest <= len(row.fields) <= width or row.extent <= width < len(row.fields))
    counts = Counter(len(row.fields) for row in fitting)
    fields = min(counts, key=lambda count: (-counts[count], count != len(header.fields), count), default=width)
    check_width(fields)
    return CsvShape(separator, header.fields[:width], fields, fewest, max(fields, len(header.fields)), header, layout)


def _last_if_plain(header: Row, body: list[Row]) -> Row | None:
    fields = [row.fields for row in body]
    if not body or body[-1].line != header.last_line + len(body) or header.fields in fields:
        return None
    if {*map(len, fields)} != {len(header.fields)} or not all(map(all, fields)):
        return None
    figures = (each for each, shape in zip(zip(*fields, strict=True), body[0].shapes, strict=True) if shape in FIGURES)
    return body[-1] if _BARE_FIGURES.fullmatch("".join(chain.from_iterable(figures))) else None


def _fewest_fields(body: list[Row], width: int) -> int:
    """Where most rows are short, that is how the file is written. A row that is shorter than all others is cut off."""
    every = sorted(len(row.fields) for row in body if row.filled > 1)
    if not every or median_high(every) >= width:
        return width
    is_short = median_high(len(row.fields) for row in Pattern.below_header(body).rows) < width
    return max(2, every[1 if len(every) > 1 else 0]) if is_short else width


def _rows(head: str, separator: str, spec: ParsedSource) -> list[Row]:
    quote = None if spec.quotes == "none" else '"'
    lines = map(re.Match.group, _LINE.finditer(head))
    reader = csv.reader(lines, delimiter=separator, quotechar=quote, skipinitialspace=separator != " ")
    rows: list[Row] = []
    line = 1
    for fields in reader:
        if any(trimmed := list(map(str.strip, fields))):
            rows.append(Row(line, trimmed, reader.line_num))
        line = reader.line_num + 1
        if len(rows) >= SAMPLED_ROWS and line > (spec.header_row or 0):
            break
    return rows


def _best_split(head: str, spec: ParsedSource) -> tuple[str, list[Row]]:
    splits = {}
    for separator in (each for each in _SEPARATORS if each in head):
        splits[separator] = rows = _rows(head, separator, spec)
        if len(spec.columns) > 1 and declared_header(rows[:1], spec) == 0 and rows[0].filled > 1:
            return separator, rows
    if not splits:
        return NO_SEPARATOR, _rows(head, NO_SEPARATOR, spec)
    best = max(splits, key=lambda separator: _merit(splits[separator], separator, spec))
    return best, splits[best]


def _merit(rows: list[Row], separator: str, spec: ParsedSource) -> tuple[float, ...]:
    """The right separator finds the contract's columns, splits the header, and gives the most rows as many fields."""
    if not rows:
        return True, True, 1
    declared = declared_header(rows, spec)
    told = [index for index, row in enumerate(rows) if spec.header_row in (row.line, 0)]
    index = told[0] if told else likely_header(rows, Pattern.of_first_table(rows)) if declared is None else declared
    header, width = rows[index], len(rows[index].fields)
    even = sum(row.extent <= width and header.extent <= len(row.fields) for row in rows[index:])
    # A wrong separator leaves the right one inside the fields.
    clean = not any(each in name for name in header.fields for each in _SEPARATORS)
    # Headers and values hold commas far more often than tabs or semicolons.
    return declared is not None, width > 1, round(even / len(rows), 1), clean, even, separator in "\t;", width


def _check_header(header: Row, separator: str, spec: ParsedSource) -> None:
    if any("\0" in name for name in header.fields):
        hint = "If it is UTF-16 text, set `encoding: utf-16-le`."
        raise Blocked("The header holds NUL characters, so this is no CSV file.", hint=hint)
    inner = [line for name in header.fields for line in name.splitlines()[1:]]
    if spec.quotes == "checked" and sum(separator in line for line in inner) > max(1, len(inner) / 2):
        message = f"A quote in the header on line {header.line} is not closed before the rows below it."
        raise Blocked(message, hint="Close or remove that quote. If it is really one header, set `quotes: multiline`.")
