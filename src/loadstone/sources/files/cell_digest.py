"""A digest of a file's cells, taken from its chunks while they are loaded. It is the same however the file was saved.

Digests are stored in the ledger, so a change to what goes into them makes a file that is saved again look new.
"""

import hashlib
import zlib
from collections import defaultdict
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from loadstone.ports.reading import Chunk
from loadstone.rows.arrays import bytes_of, text, texts, whole
from loadstone.rows.cells import CELLS

_FIRST_ROWS = 1024
"""These go through SHA-256. That would slow a large file down, so its other rows go through a CRC for each column."""
_TYPES = pa.types
_JOINING = pc.JoinOptions(null_handling="replace")
_JOIN = pc.get_function("binary_join_element_wise")


class CellDigest:
    """Nothing in it depends on where one chunk ends and the next begins."""

    def __init__(self) -> None:
        self._first_rows, self._rest = hashlib.sha256(), hashlib.sha256()
        self._sums: dict[tuple[int, int], int] = defaultdict(int)
        self._headers: list[str] | None = None
        self.count = 0

    def add(self, chunk: Chunk) -> None:
        rows = chunk.rows
        if (headers := rows.column_names) != self._headers:
            self._headers = headers
            self._rest.update(repr((self.count, headers)).encode())
        for each in chunk.malformed:
            self.beside(each.text.encode(errors="backslashreplace"))
        if (count := len(rows)) and headers:
            first = max(0, _FIRST_ROWS - self.count)
            if first:
                is_csv = chunk.layout is not None and not chunk.layout.sheets
                self._add_rows(rows if count <= first else rows[:first], is_text=is_csv)
            if count > first:
                self._add_columns(rows[first:].columns)
            if chunk.layout and chunk.layout.sheets:
                self._add_units(rows)
        self.count += count

    def beside(self, content: bytes) -> None:
        """Adds something that the file holds besides its rows."""
        self._rest.update(hashlib.sha256(content).digest())

    def hexdigest(self) -> str:
        sums = f"{self.count} {sorted(self._sums.items())}".encode()
        return "cells:" + hashlib.sha256(self._first_rows.digest() + self._rest.digest() + sums).hexdigest()[:32]

    def _add_rows(self, rows: pa.Table, *, is_text: bool) -> None:
        """All columns are joined in one call, which counts where there are thousands of small files."""
        columns = rows.columns if is_text else [pa.chunked_array([_as_text(whole(each))]) for each in rows.columns]
        for joined in _JOIN.call([*columns, text("\x1e"), text("\x1f")], _JOINING).chunks:
            self._first_rows.update(bytes_of(joined))

    def _add_units(self, sheet: pa.Table) -> None:
        """A currency may be in a cell's format alone. A sheet comes as one chunk."""
        for place, column in enumerate(sheet.columns):
            if column.type == CELLS and (units := whole(column).field(2)).null_count < len(units):
                self.beside(b"".join([b"%d" % place, *_aspects(units)]))

    def _add_columns(self, columns: list[pa.ChunkedArray]) -> None:
        for place, column in enumerate(columns):
            for values in column.chunks:
                for aspect, data in enumerate(_aspects(values)):
                    self._sums[place, aspect] = zlib.crc32(data, self._sums[place, aspect])


def _as_text(values: pa.Array) -> pa.Array:
    if values.type == CELLS:
        return values.field(0)
    try:
        return values.cast(pa.string())
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid):  # nested values, or bytes that are no text
        return texts([_described(each) for each in values])


def _described(value: pa.Scalar) -> str:
    try:
        return repr(value.as_py())
    except (ValueError, OverflowError):  # such as a date that Python does not have
        return repr(value)


def _aspects(values: pa.Array) -> Iterator[pa.Buffer]:
    """Buffers that together hold just these values, and that can be continued by those of the next chunk."""
    kind = values.type
    if kind in (CELLS, pa.string()):
        values = values.field(0) if kind == CELLS else values
        values = values.fill_null(text("")) if values.null_count else values
        yield _fixed(pc.binary_length(values))
        yield bytes_of(values)
    elif _TYPES.is_dictionary(kind):
        yield from _aspects(values.dictionary_decode())
    elif isinstance(kind, pa.BaseExtensionType):
        yield from _aspects(values.storage)
    elif _TYPES.is_large_string(kind) or _TYPES.is_string_view(kind):
        yield from _aspects(values.cast(pa.string()))
    elif _TYPES.is_binary(kind) or _TYPES.is_large_binary(kind) or _TYPES.is_binary_view(kind):
        yield from _aspects(values.cast(pa.binary()).view(pa.string()))
    elif _TYPES.is_map(kind):
        yield from _aspects(values.cast(pa.list_(pa.struct([kind.key_field, kind.item_field]))))
    elif not _TYPES.is_null(kind):
        yield _fixed(values.is_null())
        if _TYPES.is_struct(kind):
            for field in values.flatten():
                yield from _aspects(field)
        elif _TYPES.is_nested(kind):
            yield _fixed(pc.list_value_length(values).drop_null())
            yield from _aspects(values.flatten())
        else:
            yield _fixed(values.drop_null() if values.null_count else values)


def _fixed(values: pa.Array) -> pa.Buffer:
    """The bytes of values of one width."""
    if not len(values):
        return pa.py_buffer(b"")
    values = values.cast(pa.uint8()) if _TYPES.is_boolean(values.type) else values
    width = values.type.byte_width
    return values.buffers()[1].slice(values.offset * width, len(values) * width)
