"""Reads a small file's columns for `binary_copy` without DuckDB, whose query is a fifth of a small load."""

from collections.abc import Sequence
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from loadstone.rows.arrays import integer, text, whole
from loadstone.rows.batches import BATCH_BYTES, open_parquet, row_bytes
from loadstone.rows.staged import Rows

_MOST_ROWS = 8192
_AS_THEY_ARE = {"integer": pa.int32(), "bigint": pa.int64(), "double precision": pa.float64(), "text": pa.string()}
_SINCE_2000 = {
    ("date", pa.date32()): (pa.int32(), 10_957),
    ("timestamp without time zone", pa.timestamp("us")): (pa.int64(), 946_684_800_000_000),
    ("timestamp with time zone", pa.timestamp("us", "UTC")): (pa.int64(), 946_684_800_000_000),
}
"""The integers that Arrow counts in, and where PostgreSQL's count starts."""


def few_rows(rows: Rows, types: Sequence[str]) -> pa.RecordBatch | None:
    """One piece for each column, as the query gives it. None if the rows are many, or need that query."""
    if rows.constants is None or len(rows.files) != 1 or not 0 < rows.count <= _MOST_ROWS:
        return None
    # Arrow cannot open all nesting that DuckDB writes, and may name a column otherwise.
    with suppress(OSError, KeyError), open_parquet(rows.files[0]) as file:
        if row_bytes(file) * rows.count > BATCH_BYTES:
            return None
        table = file.read(use_threads=False)
        constants = {name: pa.repeat(text(value), len(table)) for name, value in rows.constants.items()}
        columns = (constants[name] if name in constants else whole(table[name]) for name in rows.columns)
        pieces = [*map(_piece, columns, types)]
        if all(it is not None for it in pieces):
            return pa.RecordBatch.from_arrays(pieces, [*rows.columns])
    return None


def _piece(values: pa.Array, kind: str) -> pa.Array | None:
    own = values.type
    if own == _AS_THEY_ARE.get(kind) or (pa.types.is_decimal128(own) and kind.startswith("numeric")):
        return values
    if (kind, own) == ("boolean", pa.bool_()):
        return values.cast(pa.int8())
    if (kind, own) not in _SINCE_2000:
        return None
    counter, start = _SINCE_2000[kind, own]
    counts = values.view(counter)
    if any(abs(it or 0) >> (counter.bit_width - 2) for it in pc.min_max(counts).as_py().values()):
        return None  # it may be infinite
    return pc.subtract(counts, integer(start).cast(counter))
