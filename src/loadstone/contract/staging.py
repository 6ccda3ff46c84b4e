"""Writes the rows that `row_pass` accepts as Parquet that is quick to write and quick to load."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from loadstone.rows.batches import BATCH_BYTES, WIDE_ROW
from loadstone.rows.staged import GROUP_ROWS

_MOST_BYTES = 48 << 20


class Staging:
    def __init__(self, path: Path, schema: pa.Schema) -> None:
        self._path = path
        self._waiting = pa.Table.from_batches([], schema)
        self._writer: pq.ParquetWriter | None = None
        self._sent_to_disk = 0

    def add(self, rows: pa.Table) -> None:
        self._waiting = pa.concat_tables([self._waiting, rows])
        count, size = len(self._waiting), self._waiting.nbytes
        most = BATCH_BYTES if size > WIDE_ROW * count else _MOST_BYTES
        if due := count if size > most else count - count % GROUP_ROWS:
            self._write(due)
            self._send_to_disk()

    def __enter__(self) -> "Staging":
        return self

    def __exit__(self, failure: object, *details: object) -> None:
        try:
            if not failure and (len(self._waiting) or not self._writer):
                self._write(len(self._waiting))
        finally:
            if self._writer:
                self._writer.close()

    def _write(self, count: int) -> None:
        rows, self._waiting = self._waiting[:count], self._waiting[count:]
        self._writer = self._writer or pq.ParquetWriter(self._path, rows.schema, **_options(rows))
        self._writer.write_table(rows, GROUP_ROWS)

    def _send_to_disk(self) -> None:
        """The store waits until the file is on disk. On this advice Linux starts to write, and keeps the new pages."""
        if hasattr(os, "posix_fadvise"):
            with suppress(OSError), self._path.open("rb", buffering=0) as file:
                os.posix_fadvise(file.fileno(), self._sent_to_disk, 0, os.POSIX_FADV_DONTNEED)
                self._sent_to_disk = file.seek(0, os.SEEK_END)


def _options(sample: pa.Table) -> dict[str, Any]:
    """Integers are stored as differences. Compression costs as much as all checks, so it is used only for much text."""
    counts = [field.name for field in sample.schema if _is_a_count(field.type)]
    return {
        "compression": "none" if 2 * sample.select(counts).nbytes > sample.nbytes else "snappy",
        "column_encoding": dict.fromkeys(counts, "DELTA_BINARY_PACKED"),
        "use_dictionary": False,
        "write_statistics": False,
        "store_decimal_as_integer": True,
        "store_schema": False,
        "write_batch_size": 8192,
    }


def _is_a_count(kind: pa.DataType) -> bool:
    """Whether Parquet keeps it as an integer."""
    types = pa.types
    return (
        kind in (pa.int32(), pa.int64(), pa.date32())
        or types.is_timestamp(kind)
        or (types.is_decimal(kind) and kind.precision <= 18)
    )
