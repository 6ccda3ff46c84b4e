"""Reads CSV and its kin for `read_file`. Arrow splits the fields, once `quotes` has found where records end."""

import csv as python_csv
import io
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from loadstone.errors import Blocked, counted
from loadstone.frozen import frozen
from loadstone.ports.reading import Chunk, Malformed
from loadstone.rows.arrays import flags, integers, texts, whole
from loadstone.rows.threads import worked_ahead
from loadstone.sources.formats.csv_shape import LONGEST_RECORD, CsvShape, sniff
from loadstone.sources.formats.grid import data_rows, rows_equal_to
from loadstone.sources.formats.quotes import Quoting, Records, regular_lines
from loadstone.sources.formats.text import line_count, utf8_blocks, whole_lines
from loadstone.spec.source import ParsedSource

_LINE_END = re.compile(rb"\r\n?|\n")
_SMALL = 4096
_BLOCKS_AT_ONCE = 4


def read_delimited(stream: IO[bytes], spec: ParsedSource) -> Iterator[Chunk]:
    """The rows of CSV or TSV, as text. If there is a header, there is at least one chunk."""
    blocks = whole_lines(utf8_blocks(stream, spec.encoding), LONGEST_RECORD)
    head = b"".join(islice(blocks, 2))
    shape = sniff(head.decode(), spec)
    if shape is None:
        if next(blocks, None):
            raise Blocked("The file starts with megabytes of blank rows.", hint="Remove them.")
        if not spec.allow_empty:
            raise Blocked("The file has no header and no rows.", hint="Ask for it again, or set `allow_empty: true`.")
        return
    reader = _Reader(shape, spec)
    line = 1
    if header := shape.header:
        ends = [0, *(each.end() for each in islice(_LINE_END.finditer(head), header.last_line))]
        reader.records(head[ends[header.line - 1] : ends[-1]], header.line, final=True)
        line, head = header.last_line + 1, head[ends[-1] :]
    yield from worked_ahead(lambda stretch: reader.chunk(*stretch), reader.stretches(head, blocks, line))


@frozen
class _Reader:
    shape: CsvShape
    spec: ParsedSource

    def records(self, data: bytes, line: int, *, final: bool) -> Records:
        if self.spec.quotes == "none" or b'"' not in data:
            return Records(data, len(data))
        quoting = Quoting(self.shape.separator.encode(), self.shape.fields, self.spec.quotes == "multiline")
        return quoting.records(data, line, final=final)

    def stretches(self, head: bytes, blocks: Iterator[bytes], line: int) -> Iterator[tuple[Records, bytes, int, int]]:
        """Whole records, which can be split apart from all others: the arguments of `chunk`."""
        pending = b""
        later = iter(lambda: b"".join(islice(blocks, 1 if pending else _BLOCKS_AT_ONCE)), b"")
        for block in chain([head], later):
            pending += block
            if len(pending) >= _SMALL and (count := regular_lines(pending, self.shape.separator.encode())):
                records = Records(pending, len(pending))
            else:
                records = self.records(pending, line, final=False)
                count = line_count(pending, 0, records.used)
            yield records, pending, line, count
            line, pending = line + count, pending[records.used :]
            if len(pending) > LONGEST_RECORD:
                message = f"The quote that opens on line {line:,} is not closed within {LONGEST_RECORD >> 20} MB."
                raise Blocked(message, hint="Close or remove that quote. No record may be longer.")
        self.records(pending, line, final=True)

    def chunk(self, records: Records, original: bytes, first_line: int, line_total: int) -> Chunk:
        shape, width = self.shape, len(self.shape.headers)
        columns, uneven = self._split(records.data, shape.fields)
        lines = first_line
        malformed: list[Malformed] = []
        if len(columns[0]) != line_total or records.broken or shape.fields > width:
            columns, lines, malformed = self._sort_out(columns, uneven, records, original, first_line)
        rows, last = pa.Table.from_arrays(_padded(columns, width), shape.headers), shape.layout.plain_until
        if last and isinstance(lines, int) and last.line + 1 == first_line + line_total:
            return Chunk(rows, lines, (), shape.layout)
        return data_rows(Chunk(rows, lines, malformed, replace(shape.layout, plain_until=None)))

    def _split(self, data: bytes, fields: int) -> tuple[list[pa.Array], dict[int, tuple[int, str]]]:
        """The records that have this many fields; and the count and text of the others, by their index."""
        if len(data) < _SMALL and self.spec.quotes != "none":
            # Starting Arrow's reader takes longer than all else that a file of a few rows needs.
            rows = list(python_csv.reader(io.StringIO(data.decode(), newline=""), delimiter=self.shape.separator))
            if rows and all(len(row) == fields for row in rows):
                cells = texts([*chain.from_iterable(zip(*rows, strict=True))])
                return [cells.slice(start, len(rows)) for start in range(0, len(cells), len(rows))], {}
        uneven: dict[int, tuple[int, str]] = {}

        def note(row: csv.InvalidRow) -> str:
            uneven[row.number - 1] = (row.actual_columns, row.text)
            return "skip"

        names = [str(place) for place in range(fields)]
        table = csv.read_csv(
            pa.BufferReader(data or b"\n"),
            csv.ReadOptions(use_threads=False, block_size=len(data) + 2, column_names=names),
            csv.ParseOptions(
                delimiter=self.shape.separator,
                quote_char=self.spec.quotes != "none" and '"',
                newlines_in_values=True,
                invalid_row_handler=note,
            ),
            csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
        )
        return [whole(column) for column in table.columns], uneven

    def _sort_out(
        self, columns: list[pa.Array], uneven: dict[int, tuple[int, str]], records: Records, original: bytes, first: int
    ) -> tuple[list[pa.Array], pa.Array, list[Malformed]]:
        """Gives each record its line, and sets aside those that do not have the header's fields."""
        shape, width = self.shape, len(self.shape.headers)
        written = original[: records.used].splitlines()
        starts = [line for line, text in enumerate(written) if text and line not in records.continued]
        faults = dict.fromkeys(records.broken, "has a quote inside a quoted value that is not doubled")
        groups = {shape.fields: (columns, [line for index, line in enumerate(starts) if index not in uneven])}
        padded: dict[int, list[int]] = {}
        for index, (count, text) in uneven.items():
            if not text.replace(shape.separator, "").replace('""', "").strip():
                continue
            # Where rows end with a separator, one that is a field short has just as many as the header.
            short = count == width < shape.fields and text.rstrip().endswith(shape.separator)
            if shape.fewest_fields <= count <= shape.most_fields and not short:
                padded.setdefault(count, []).append(index)
            else:
                faults.setdefault(starts[index], _uneven(count - (shape.fields - width if short else 0), width))
        for count, indexes in padded.items():
            data = "".join(uneven[index][1] + "\n" for index in indexes).encode()
            groups[count] = (self._split(data, count)[0], [starts[index] for index in indexes])
        tables = []
        for count, (fields, lines) in groups.items():
            if count > width:
                empty = rows_equal_to(fields[width:], [""] * (count - width))
                fits = [False] * len(lines) if empty is None else empty.to_pylist()
                faults |= {line: _uneven(count, width) for line, fit in zip(lines, fits, strict=True) if not fit}
            arrays = [*_padded(fields, width), integers(lines)]
            table = pa.Table.from_arrays(arrays, names=[*map(str, range(width)), "line"])
            tables.append(table.filter(flags(line not in faults for line in lines)) if faults else table)
        table = pa.concat_tables(tables)
        if padded:
            table = table.take(pc.sort_indices(table["line"]))
        *columns, numbers = (whole(column) for column in table.columns)
        malformed = [Malformed(first + line, _text_at(written, line, records), faults[line]) for line in sorted(faults)]
        return columns, pc.add(numbers, integers([first])[0]), malformed


def _padded(columns: list[pa.Array], width: int) -> list[pa.Array]:
    return [*columns[:width], *(pa.nulls(len(columns[0]), pa.string()) for _ in range(len(columns), width))]


def _uneven(count: int, width: int) -> str:
    return f"has {counted(count, 'field')}, but the header has {width:,}"


def _text_at(written: list[bytes], line: int, records: Records) -> str:
    end = line + 1
    while end in records.continued:
        end += 1
    return b"\n".join(written[line:end]).decode()
