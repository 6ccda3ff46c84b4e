"""Staged rows in COPY's binary format, which spares the server all parsing. For `PostgresLink`.

A row is its number of fields, then each field's length (-1 for null) and bytes. Numbers start with their highest byte.
"""

import math
import struct
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, groupby, islice
from typing import Any, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from loadstone.destinations.postgres.few_rows import few_rows
from loadstone.rows import engine
from loadstone.rows.arrays import bytes_of, integer, text
from loadstone.rows.batches import batch_rows, row_bytes_in
from loadstone.rows.staged import Rows
from loadstone.rows.threads import worked_ahead
from loadstone.sqltext import quote

_BATCH_ROWS = 8192
_HEADER, _TRAILER = b"PGCOPY\n\xff\r\n\0" + bytes(8), b"\xff\xff"
_NEGATIVE, _BASE = 0x4000, 10_000

Piece: TypeAlias = "bytes | pa.Array"
"""Bytes that all rows have, or each row's own number or bytes."""


def _since_2000(count: str, kind: str, bits: int) -> str:
    """PostgreSQL's infinities are the ends of the range."""
    end = f"case when {{0}} > '2000-01-01' then {2 ** (bits - 1) - 1} else {-(2 ** (bits - 1))} end"
    return f"cast(case when isfinite({{0}}) then {count} when {{0}} is not null then {end} end as {kind})"


# The floor keeps DuckDB from overflowing, and leaves it to PostgreSQL to refuse the value.
_MICROSECONDS = _since_2000("greatest(epoch_us({0}), -9000000000000000000) - 946684800000000", "bigint", 64)
_PIECES = {
    "boolean": ["cast({0} as tinyint)"],
    "smallint": ["cast({0} as smallint)"],
    "integer": ["cast({0} as integer)"],
    "bigint": ["cast({0} as bigint)"],
    "numeric(20,0)": ["cast({0} as decimal(20, 0))"],
    "date": [_since_2000("{0} - date '2000-01-01'", "integer", 32)],
    "time without time zone": ["epoch_us({0})"],
    "time with time zone": ["epoch_us(cast({0} as time))", "cast(-date_part('timezone', {0}) as integer)"],
    "timestamp without time zone": [_MICROSECONDS],
    "timestamp with time zone": [_MICROSECONDS],
    "interval": [
        "(hour({0}) * 60 + minute({0})) * 60000000 + microsecond({0})",
        "cast(day({0}) as integer)",
        "cast(year({0}) * 12 + month({0}) as integer)",
    ],
    "uuid": ["unhex(replace(cast({0} as varchar), '-', ''))"],
    "jsonb": ["chr(1) || cast({0} as varchar)"],
    "text": ["cast({0} as varchar)"],
}
"""For each of PostgreSQL's types, DuckDB's SQL for the numbers and bytes of a value, unless it is one as it is."""


def copy_data(rows: Rows, types: Sequence[str]) -> Iterator[bytes | memoryview]:
    """`types` are PostgreSQL's, one for each column."""
    yield _HEADER
    if (batch := few_rows(rows, types)) is not None:
        yield _rows([1] * len(types), batch)
    else:
        yield from _queried(rows, types)
    yield _TRAILER


def _queried(rows: Rows, types: Sequence[str]) -> Iterator[memoryview]:
    pieces = [
        [piece.format(quote(name)) for piece in _PIECES.get(kind, ["{0}"])]
        for name, kind in zip(rows.columns, types, strict=True)
    ]
    select = ", ".join(f"{piece} as _loadstone_{at}" for at, piece in enumerate(it for each in pieces for it in each))
    with engine.reading() as session:
        query = session.sql(f"select {select} from ({rows.sql})")
        batches: Any = query.to_arrow_reader(batch_rows(row_bytes_in(rows.files), _BATCH_ROWS))
        yield from worked_ahead(partial(_rows, [*map(len, pieces)]), batches)


def _rows(piece_counts: Sequence[int], batch: pa.RecordBatch) -> memoryview:
    columns, count = iter(batch.columns), len(batch)
    pieces: list[Piece] = [_shorts(len(piece_counts))]
    for own in ([*islice(columns, it)] for it in piece_counts):
        field = [piece for values in own for piece in _pieces_of(values)]
        if all(map(_is_fixed, field)) and not own[0].null_count:
            pieces += [sum(map(_width, field)).to_bytes(4), *field]
        else:
            value = _joined(field, count, "emit_null")
            pieces += [pc.coalesce(pc.binary_length(value), integer(-1).cast(pa.int32())), value]
    return memoryview(bytes_of(_joined(pieces, count, "replace")))


def _pieces_of(values: pa.Array) -> list[Piece]:
    if pa.types.is_decimal(values.type):
        return _numeric(values)
    return [values.view(pa.binary()) if values.type == pa.string() else values]


def _numeric(values: pa.Array) -> list[Piece]:
    """How many digits, the first one's weight, the sign, the scale, and digits to the base 10,000."""
    scale = values.type.scale
    padding = -scale % 4
    units = values.view(pa.decimal128(values.type.precision, 0))
    try:
        units = units.cast(pa.int64())
        digits = _digits_by_division(pc.multiply_checked(pc.abs_checked(units), integer(10**padding)))
    except pa.ArrowInvalid:
        digits = _digits_by_text(pc.ascii_ltrim(units.cast(pa.string()), "-"), padding)
    signs = pc.if_else(pc.less(pc.sign(units), integer(0)), integer(_NEGATIVE), integer(0))
    weight = len(digits) - 1 - (scale + padding) // 4
    return [_shorts(len(digits), weight), signs.cast(pa.int16()), _shorts(scale), *digits]


def _digits_by_division(numbers: pa.Array) -> list[pa.Array]:
    if (pc.max(numbers).as_py() or 0) < _BASE:
        return [numbers.cast(pa.int16())]
    higher = pc.divide(numbers, integer(_BASE))
    return [*_digits_by_division(higher), pc.subtract(numbers, pc.multiply(higher, integer(_BASE))).cast(pa.int16())]


def _digits_by_text(spelt: pa.Array, padding: int) -> list[pa.Array]:
    """For numbers of more than 64 bits."""
    spelt = pc.binary_join_element_wise(spelt, text("0" * padding), text(""))
    size = 4 * math.ceil(pc.max(pc.binary_length(spelt)).as_py() / 4)
    spelt = pc.ascii_lpad(spelt, size, "0").view(pa.binary())
    return [pc.binary_slice(spelt, at, at + 4).cast(pa.int16()) for at in range(0, size, 4)]


def _shorts(*numbers: int) -> bytes:
    return struct.pack(f">{len(numbers)}h", *numbers)


def _is_fixed(piece: Piece) -> bool:
    return isinstance(piece, bytes) or piece.type != pa.binary()


def _width(piece: Piece) -> int:
    return len(piece) if isinstance(piece, bytes) else int(piece.type.byte_width)


def _joined(pieces: Sequence[Piece], count: int, nulls: str) -> pa.Array:
    """Arrow's join is slow for each piece of each row, so neighbours of fixed widths become one piece first."""
    runs = ([_packed([*run], count)] if is_fixed else run for is_fixed, run in groupby(pieces, _is_fixed))
    first, *others = chain.from_iterable(runs)
    if not others:
        return first
    return pc.binary_join_element_wise(first, *others, text("").cast(pa.binary()), null_handling=nulls)


def _packed(pieces: Sequence[Piece], count: int) -> pa.Array:
    """One value for each row. Each byte of a number is copied into all rows at once, to its place in COPY's order."""
    row = b"".join(it if isinstance(it, bytes) else bytes(_width(it)) for it in pieces)
    rows, end, validity = bytearray(row) * count, 0, None
    for piece in pieces:
        end += (width := _width(piece))
        if not isinstance(piece, bytes):
            data = bytearray(piece.buffers()[1][width * piece.offset : width * (piece.offset + count)])
            for place in range(width):
                rows[end - 1 - place :: len(row)] = data[place::width]
            if piece.null_count:  # `is_valid` could share the piece's bitmap, and so its offset
                validity = pc.invert(piece.is_null()).buffers()[1]
    return pa.Array.from_buffers(pa.binary(len(row)), count, [validity, pa.py_buffer(rows)]).cast(pa.binary())
