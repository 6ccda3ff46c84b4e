"""Workbooks: xlsx, xls and ods. Each cell keeps its own type, whatever its display format."""

import re
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from decimal import Decimal
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

import fastexcel
import pyarrow as pa
import pyarrow.compute as pc

from loadstone.errors import Blocked, suggest
from loadstone.ports.arrays import counting, each_distinct, holds, integer, matches, octets, only, texts
from loadstone.ports.cells import Kind, cells
from loadstone.ports.reading import Chunk, Layout
from loadstone.sources.formats.grid import SAMPLED_ROWS, EmptySheet, Row, check_width, data_rows, find_header
from loadstone.sources.formats.workbook_checks import check_sheet
from loadstone.spec.sources import FileSource

_ERRORS = {"Div0": "#DIV/0!", "NA": "#N/A", "Name": "#NAME?", "Null": "#NULL!", "Num": "#NUM!", "Ref": "#REF!"}
_MOMENT = r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d(\.\d+)?"
_DAY_ZERO = datetime.fromisoformat("1899-12-31")


def read_sheet(path: Path, spec: FileSource) -> Iterator[Chunk]:
    try:
        workbook = fastexcel.read_excel(path.read_bytes())
        name = _chosen(workbook.sheet_names, spec.sheet)
        if zipfile.is_zipfile(path):
            check_sheet(path, name)
        columns = _columns(workbook, name)
    except (fastexcel.FastExcelError, zipfile.BadZipFile, zlib.error, ParseError, EOFError) as error:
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


def _columns(workbook: fastexcel.ExcelReader, name: str) -> list[pa.Array]:
    """fastexcel gives a column one type, so a cell's own type shows in which of the types take it."""

    def loaded(kind: Any) -> Any:
        return workbook.load_sheet(name, header_row=None, skip_rows=0, dtypes=kind)

    sheet = loaded("string")
    check_width(sheet.width)
    if not sheet.width:
        return []
    strings, failures = sheet.to_arrow_with_errors()
    errors: dict[int, dict[int, str]] = defaultdict(dict)
    for failure in failures.errors if failures else ():
        code = re.search(r"Error\((\w+)\)", failure.detail)
        errors[failure.offset_position[1]][failure.offset_position[0]] = _ERRORS.get(code[1] if code else "", "#VALUE!")
    floats, truths = loaded("float").to_arrow(), loaded("boolean").to_arrow()
    spans = loaded("duration").to_arrow() if any(matches(each, _MOMENT).true_count for each in strings) else None
    return [
        _cells(
            strings.column(place),
            only(pc.is_valid(truths.column(place)), floats.column(place)),
            pa.nulls(len(strings)) if spans is None else spans.column(place),
            errors[place],
        )
        for place in range(strings.num_columns)
    ]


def _cells(strings: pa.Array, floats: pa.Array, spans: pa.Array, errors: dict[int, str]) -> pa.Array:
    is_boolean = pc.and_(pc.is_valid(floats), matches(strings, "true|false"))
    shortest = only(pc.invert(is_boolean), floats).cast(pa.string())
    short = matches(shortest, r"[-\d.]{1,12}")
    numbers = pc.if_else(short, shortest, each_distinct(only(pc.invert(short), shortest), without_noise))
    moments = each_distinct(only(pc.is_valid(spans), strings), _moment)
    faults = texts([errors.get(row) for row in range(len(strings))]) if errors else pa.nulls(len(strings), pa.string())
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


def _moment(text: str) -> str:
    """A time of day or a duration is stored as a moment in the first days of the calendar."""
    if re.match(r"1899-12-31|1900-01-\d\d (?!00:00:00)", text):
        return f"{(datetime.fromisoformat(text[:13]) - _DAY_ZERO).total_seconds() // 3600:02.0f}{text[13:]}"
    return text.removesuffix(" 00:00:00")
