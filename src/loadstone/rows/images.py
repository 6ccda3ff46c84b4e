"""Reads the files in which a load has saved rows for `undo`. Their columns are text, and are named c0, c1 and so on."""

import glob
from contextlib import suppress
from pathlib import Path

import duckdb

from loadstone.errors import Blocked, counted
from loadstone.rows import engine
from loadstone.rows.staged import Rows
from loadstone.sqltext import literal

CSV = ".csv"
"""The suffix of a few rows as PostgreSQL's COPY writes them, below a line to skip. Any other file is Parquet."""
_AS_COPY_WRITES = (
    "auto_detect = false, header = false, skip = 1, delim = ',', quote = '\"', escape = '\"', new_line = '\\n', "
    "allow_quoted_nulls = false, hive_partitioning = false"
)


def saved_rows(file: Path, width: int, count: int) -> Rows:
    columns = {f"c{index}": "VARCHAR" for index in range(width)}
    if file.suffix != CSV:
        return Rows(f"select * from {engine.parquet([file])}", columns, count, files=[file])
    types = ", ".join(f"{name}: 'VARCHAR'" for name in columns)
    reading = f"read_csv({literal(glob.escape(str(file)))}, columns = {{{types}}}, {_AS_COPY_WRITES})"
    with engine.session() as session, suppress(duckdb.InvalidInputException):
        # Unlike Parquet, CSV can still be read when its end is missing.
        if file.read_bytes().endswith(b"\n") and engine.value_of(session, f"select count(*) from {reading}") == count:
            return Rows(f"select * from {reading}", columns, count)
    message = f"The store's file {file.name} no longer has the {counted(count, 'row')} saved in it for `undo`."
    raise Blocked(message, hint="Put the file back from a backup of the store, or load the right rows again.")
