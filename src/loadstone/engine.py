"""The private DuckDB session in which rows are typed, transformed and checked."""

import glob
import json
import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import duckdb

from loadstone.sqltext import literal

Session = duckdb.DuckDBPyConnection
MEMORY_SETTING = "LOADSTONE_MEMORY_LIMIT"
_THREADS = min(os.cpu_count() or 1, 8)
_DEFAULT_MEMORY = f"{256 * max(_THREADS, 2)}MB"  # DuckDB needs a share for each thread
_LONGEST_SHOWN = 200


def connect(database: Path | str, timezone: str, spill_to: Path, *, read_only: bool = False) -> Session:
    """A session that downloads nothing, and spills to disk past its memory limit."""
    offline: dict[str, Any] = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    session = duckdb.connect(str(database), read_only=read_only, config=offline | {"threads": _THREADS})
    memory = os.environ.get(MEMORY_SETTING, _DEFAULT_MEMORY)
    session.execute(
        f"set timezone = {literal(timezone)}; set memory_limit = {literal(memory)}; set enable_progress_bar = false;"
        f"set temp_directory = {literal(str(spill_to))}"
    )
    return session


@contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    if parent:
        parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix="loadstone-", dir=parent, ignore_cleanup_errors=True) as folder:
        yield Path(folder)


@contextmanager
def session(timezone: str = "UTC") -> Iterator[Session]:
    with scratch_folder() as folder, connect(":memory:", timezone, folder) as opened:
        yield opened


def parquet(files: Sequence[Path]) -> str:
    """SQL that reads exactly these files, whatever their folders are called."""
    paths = ", ".join(literal(glob.escape(str(file))) for file in files)
    return f"read_parquet([{paths}], hive_partitioning = false)"


def value_of(session: Session, sql: str) -> Any:
    """The first value of a query's first row."""
    row = session.execute(sql).fetchone()
    return row[0] if row else None


def columns_of(session: Session, sql: str) -> dict[str, str]:
    """The names and DuckDB types of a query's columns."""
    return {name: kind for name, kind, *_ in session.execute(f"describe {sql}").fetchall()}


def sample(session: Session, sql: str, limit: int) -> list[dict[str, Any]]:
    """The first rows of a query, for a person to read."""
    result = session.execute(f"select * from ({sql}) limit {limit}")
    return shown_rows([column[0] for column in result.description], result.fetchall())


def shown_rows(names: Sequence[str], rows: Sequence[Sequence[Any]]) -> list[dict[str, Any]]:
    return [{name: shown(value) for name, value in zip(names, row, strict=True)} for row in rows]


def shown(value: Any) -> Any:
    """A value as JSON can hold it. Decimals are text, so that no digit is lost, and long text is cut."""
    if value is None or isinstance(value, bool | int) or (isinstance(value, float) and math.isfinite(value)):
        return value
    if isinstance(value, Decimal):
        return format(value, "f")
    text = json.dumps(value, default=str, ensure_ascii=False) if isinstance(value, dict | list) else str(value)
    return text if len(text) <= _LONGEST_SHOWN else text[:_LONGEST_SHOWN] + "…"


def cause(error: Exception) -> str:
    """DuckDB's message without its excerpt of our SQL around the user's."""
    if isinstance(error, duckdb.OutOfMemoryException):
        return f"{str(error).splitlines()[0]}. Allow more memory, as with {MEMORY_SETTING}=4GB."
    return " ".join(str(error).partition("\nLINE ")[0].split())
