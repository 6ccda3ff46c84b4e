"""The output of a COPY from PostgreSQL, straight from libpq: psycopg's `copy` costs much more for each row."""

import selectors
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import psycopg
from psycopg import pq

from loadstone.errors import Failed

if TYPE_CHECKING:
    import pyarrow as pa

_BLOCK_BYTES = 4 * 2**20
_SKIPPED_LINE = b"-\n"
"""It keeps Arrow from taking the first value's first character for a byte order mark."""


@dataclass
class CopyOut:
    session: psycopg.Connection[Any]
    count: int = 0
    """How many rows the server says it has sent, once all blocks were taken."""

    def tables(self, query: str, schema: "pa.Schema") -> Iterator["pa.Table"]:
        return self.parsed(self.csv_blocks(query), schema)

    def csv_blocks(self, query: str) -> Iterator[bytearray]:
        """Each starts with a line to skip."""
        return self.blocks(f"copy ({query}) to stdout (format csv)", _SKIPPED_LINE)

    def parsed(self, blocks: Iterable[bytearray], schema: "pa.Schema") -> Iterator["pa.Table"]:
        """At least one. Raises Failed unless they have all rows that the server has sent."""
        read = 0
        for block in blocks:
            yield (table := _split(block, schema))
            read += table.num_rows
        if read != self.count:
            raise Failed(f"PostgreSQL sent {self.count:,} rows, but {read:,} were read.")

    def blocks(self, statement: str, start: bytes = b"") -> Iterator[bytearray]:
        """At least one. Each has whole rows, after `start`. Only the last is smaller than some megabytes."""
        link = self.session.pgconn
        with selectors.DefaultSelector() as incoming:
            incoming.register(self.session.fileno(), selectors.EVENT_READ)
            link.send_query(statement.encode())
            self._result(pq.ExecStatus.COPY_OUT, incoming)
            next_row, block, size = link.get_copy_data, bytearray(start), 0
            while size >= 0:
                size, row = next_row(1)
                if size > 0:
                    block += row
                    continue
                if size < 0 or len(block) > _BLOCK_BYTES:
                    yield block
                    block = bytearray(start)
                if size == 0:
                    self._receive(incoming)
            self.count = self._result(pq.ExecStatus.COMMAND_OK, incoming).command_tuples or 0
            self._next_result(incoming)

    def _result(self, wanted: pq.ExecStatus, incoming: selectors.BaseSelector) -> pq.abc.PGresult:
        result = self._next_result(incoming)
        if result is None:
            raise psycopg.OperationalError("the server gave no answer")
        if result.status != wanted:
            self._next_result(incoming)
            raise psycopg.errors.error_from_result(result)
        return result

    def _next_result(self, incoming: selectors.BaseSelector) -> pq.abc.PGresult | None:
        """Until this has given None, libpq takes no other statement."""
        link = self.session.pgconn
        while link.flush() or link.is_busy():
            self._receive(incoming)
        return link.get_result()

    def _receive(self, incoming: selectors.BaseSelector) -> None:
        """Waits in Python, where a signal or a task's timeout can interrupt."""
        incoming.select(timeout=0.1)
        self.session.pgconn.consume_input()


def _split(block: bytearray, schema: "pa.Schema") -> "pa.Table":
    import pyarrow as pa
    from pyarrow import csv

    if block == _SKIPPED_LINE:
        return schema.empty_table()
    return csv.read_csv(
        pa.py_buffer(block),
        csv.ReadOptions(column_names=schema.names, skip_rows=1, block_size=len(block) + 1, use_threads=False),
        csv.ParseOptions(newlines_in_values=True, ignore_empty_lines=False),
        csv.ConvertOptions(
            column_types=schema,
            null_values=[""],
            true_values=["t"],
            false_values=["f"],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        ),
    )
