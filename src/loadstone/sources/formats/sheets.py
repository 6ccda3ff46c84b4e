"""Reads xlsx, xls and ods for `read_file`. Each cell keeps its own type, whatever its display format."""

import re
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError
from xml.parsers.expat import ExpatError

import fastexcel
import pyarrow as pa
import pyarrow.compute as pc

from loadstone.errors import Blocked, suggest
from loadstone.ports.reading import Chunk, Layout
from loadstone.rows.arrays import counting, each_distinct, holds, integer, matches, octets, only, texts
from loadstone.rows.cells import Kind, cells
from loadstone.sources.formats.grid import SAMPLED_ROWS, EmptySheet, Row, check_width, data_rows, find_header
from loadstone.sources.formats.workbook_checks import check_sheet, check_workbook
from loadstone.spec.source import ParsedSource

_ERRORS = {"Div0": "#DIV/0!", "NA": "#N/A", "Name": "#NAME?", "Null": "#NULL!", "Num": "#NUM!", "Ref": "#REF!"}
_MOMENT = r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d(\.\d+)?"
_ISO_MOMENT = r"\d{4}-\d\d-\d\d(T\d\d:\d\d:\d\d(\.\d+)?)?"
_ISO_DURATION = re.compile(r'DurationIso\("(-?)P(?:(\d+)D)?T?(?:(\d+)H)?(?:(\d+)M)?(?:([\d.]+)S)?"')
_ODS_ERROR = r"#(DIV/0!|N/A|NAME\?|NULL!|NUM!|REF!|VALUE!)|Err:5\d\d"
_DAY = 86_400_000
_LONGEST_DURATION = 1000 * _DAY


def read_sheet(path: Path, spec: ParsedSource) -> Iterator[Chunk]:
    try:
        is_ods = check_workbook(path) == "ods"
        workbook = fastexcel.read_excel(path.read_bytes())
        name = _chosen(workbook.sheet_names, spec.sheet)
        if zipfile.is_zipfile(path):
            check_sheet(path, name)
        columns = _columns(workbook, name, is_ods=is_ods)
    except (fastexcel.FastExcelError, zipfile.BadZipFile, zlib.error, ParseError, ExpatError, EOFError) as error:
        message = f"The workbook is cut off, damaged or locked by a password ({str(error).splitlines()[0]})."
        raise Blocked(message, hint="Ask for the file again.") from None
    words = [column.field(0) for column in columns]
    filled, _ = data_rows(words, [""] * len(words)) if words else (None, 0)
    lines = counting(1, len(words[0]) if words else 0)
    table = pa.Table.from_arrays([lines, *columns], names=[str(place) for place in range(len(columns) + 1)])
    table = table if filled is None else table.filter(filled)
    if not len(table):
        if spec.allow_empty:
            return
        hint = f"Choose another with `sheet`: {', '.join(workbook.sheet_names)}. Or set `allow_empty: true`."
        empty = EmptySheet(f"The sheet `{name}` is empty.", hint=hint)
        empty.sheets = workbook.sheet_names
        raise empty
    rows = _first_rows(table, SAMPLED_ROWS + (spec.header_row or 0))
    index = find_header(rows, spec) if spec.header_row != 0 else -1
    headers, header_line = (rows[index].fields, rows[index].line) if index >= 0 else ([""] * len(columns), 0)
    body = table.slice(index + 1)
    if len(body):
        keep, copies = data_rows([each.combine_chunks().field(0) for each in body.columns[1:]], headers)
        body = body if keep is None else body.filter(keep)
    else:
        copies = 0
    layout = Layout(None, max(index, 0), header_line, (name, *(each for each in workbook.sheet_names if each != name)))
    yield Chunk(body.remove_column(0).rename_columns(headers), body.column(0).combine_chunks(), (), layout, copies)


def _chosen(names: list[str], wanted: str | int | None) -> str:
    if str(wanted) in names:
        return str(wanted)
    if alike := [name for name in names if name.strip().casefold() == str(wanted).strip().casefold()]:
        return alike[0]
    number = 1 if wanted is None else wanted
    if isinstance(number, int) and 1 <= number <= len(names):
        return names[number - 1]
    raise Blocked(f"The workbook has no sheet `{number}`.", hint=f"Check `sheet`. {suggest(str(number), names)}")


def _first_rows(table: pa.Table, count: int) -> list[Row]:
    lines, *columns = (column.combine_chunks() for column in table.slice(0, count).columns)
    values = zip(*(column.field(0).to_pylist() for column in columns), strict=True)
    return [
        Row(line, [(each or "").strip() for each in row], line)
        for line, row in zip(lines.to_pylist(), values, strict=True)
    ]


def _columns(workbook: fastexcel.ExcelReader, name: str, *, is_ods: bool) -> list[pa.Array]:
    """fastexcel gives a column one type, so a cell's own type shows in which of the types take it."""

    def loaded(kind: Any) -> Any:
        return workbook.load_sheet(name, header_row=None, skip_rows=0, dtypes=kind)

    def behind(pattern: str, kind: str) -> list[pa.Array]:
        """The cells under another type, if the text of any shows that it may have it."""
        needed = any(matches(each, pattern).true_count for each in strings)
        return list(loaded(kind).to_arrow() if needed else [pa.nulls(len(strings))] * strings.num_columns)

    sheet = loaded("string")
    check_width(sheet.width)
    if not sheet.width:
        return []
    strings, failures = sheet.to_arrow_with_errors()
    failed: dict[int, dict[int, str]] = defaultdict(dict)
    for failure in failures.errors if failures else ():
        failed[failure.offset_position[1]][failure.offset_position[0]] = failure.detail
    floats, truths = loaded("float").to_arrow(), loaded("boolean").to_arrow()
    spans, days = behind(_MOMENT, "duration"), behind(_ISO_MOMENT, "date")
    columns = []
    for place, words in enumerate(strings):
        details = texts([failed[place].get(row) for row in range(len(words))]) if place in failed else None
        details = pa.nulls(len(words), pa.string()) if details is None else details
        moments = pc.coalesce(_moments(words, spans[place], days[place]), each_distinct(details, _iso_duration))
        faults = each_distinct(only(moments.is_null(), details), _error)
        if is_ods:
            faults = pc.coalesce(faults, only(matches(words, _ODS_ERROR), words))
        columns.append(_cells(words, only(pc.is_valid(truths[place]), floats[place]), moments, faults))
    return columns


def _cells(strings: pa.Array, floats: pa.Array, moments: pa.Array, faults: pa.Array) -> pa.Array:
    is_boolean = pc.and_(pc.is_valid(floats), matches(strings, "true|false"))
    shortest = only(pc.invert(is_boolean), floats).cast(pa.string())
    short = matches(shortest, r"[-\d.]{1,12}")
    numbers = pc.if_else(short, shortest, each_distinct(only(pc.invert(short), shortest), without_noise))
    kinds = octets(bytes([Kind.TEXT]) * len(strings))
    for kind, mask in (
        (Kind.BOOLEAN, is_boolean),
        (Kind.NUMBER, pc.is_valid(numbers)),
        (Kind.LONG_NUMBER, holds(pc.greater_equal(pc.abs(floats), integer(10**15)))),
        (Kind.DATE, matches(moments, r"\d{4}-\d\d-\d\d")),
        (Kind.TIMESTAMP, matches(moments, _MOMENT)),
        (Kind.SHEET_ERROR, pc.is_valid(faults)),
    ):
        kinds = pc.if_else(mask, octets([kind])[0], kinds)
    return cells(pc.coalesce(faults, numbers, moments, strings), kinds)


def without_noise(shortest: str) -> str:
    """A stored number as it was meant: 0.1 + 0.2 is 0.3, and 1/3 keeps the 15 digits that a spreadsheet has."""
    number, digits = float(shortest), len(Decimal(shortest).normalize().as_tuple().digits)
    if number.is_integer():
        return format(Decimal(shortest), "f")
    # A difference carries the noise of its larger terms, which reaches above its own 15th digit.
    noisy = digits > 12 and abs(number - round(number, 7)) < 1e-11
    return format(Decimal(f"{round(number, 7) + 0.0 if noisy else number:.15g}"), "f")


def _moments(strings: pa.Array, spans: pa.Array, days: pa.Array) -> pa.Array:
    """The text of date and time cells. xlsx and xls store a count of days, and ods stores ISO 8601."""
    own = pc.or_(pc.is_valid(spans), pc.and_(pc.is_valid(days), matches(strings, _ISO_MOMENT)))
    moments = each_distinct(only(own, strings), lambda each: each.replace("T", " ").removesuffix(" 00:00:00"))
    if spans.null_count == len(spans):
        return moments
    # A duration is stored as a moment in the calendar's first days. Whole days alone are dates, like 1900-01-01.
    millis = spans.view(pa.int64())
    short = pc.max(pc.abs(millis)).as_py() < _LONGEST_DURATION
    timed = short and any(each % _DAY or not each for each in pc.unique(millis.drop_null()).to_pylist())
    durations = millis if timed else only(pc.less(pc.abs(millis), integer(_DAY)), millis)
    return pc.coalesce(each_distinct(durations.cast(pa.string()), lambda each: _clock(int(each))), moments)


def _iso_duration(failure: str) -> str | None:
    """fastexcel gives an ods time cell under no type that holds all of them, but quotes it in its failure."""
    if not (found := _ISO_DURATION.search(failure)):
        return None
    days, hours, minutes, seconds = (float(each or 0) for each in found.groups()[1:])
    millis = round((((days * 24 + hours) * 60 + minutes) * 60 + seconds) * 1000)
    return _clock(-millis if found[1] else millis)


def _clock(millis: int) -> str:
    seconds, fraction = divmod(abs(millis), 1000)
    clock = f"{'-' * (millis < 0)}{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
    return f"{clock}.{fraction:03}" if fraction else clock


def _error(failure: str) -> str:
    code = re.search(r"Error\((\w+)\)", failure)
    return _ERRORS.get(code[1] if code else "", "#VALUE!")
