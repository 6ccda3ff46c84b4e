"""The private DuckDB session in which rows are typed, transformed and checked."""

import atexit
import glob
import json
import math
import os
import re
import sys
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from decimal import Decimal
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir
from threading import Thread
from typing import Any

import duckdb

from loadstone.hiding import withheld
from loadstone.masking import mask, masked_start
from loadstone.rows.quotients import PLACES, QUOTIENT
from loadstone.sqltext import literal, quote

Session = duckdb.DuckDBPyConnection
Connect = Callable[[str], AbstractContextManager[Session]]
"""Opens a session in a time zone."""
MEMORY_SETTING = "LOADSTONE_MEMORY_LIMIT"
_MOST_CORES = 8
_LONGEST_SHOWN = 200
_OF_THE_QUERY = (duckdb.ParserException, duckdb.BinderException, duckdb.CatalogException, duckdb.IOException)
"""The errors that quote no rows."""
_open: dict[Session, str] = {}
"""With the name of its database."""
_idle: list[tuple[Session, str]] = []
"""Instances with their limits. They are used again, as starting one costs more than all the queries of a small run."""
_threads: ContextVar[int | None] = ContextVar("threads", default=None)
_starting: list[Thread] = []
_columns_by_schema: dict[bytes, dict[str, str]] = {}


@contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    if parent:
        parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix="loadstone-", dir=parent, ignore_cleanup_errors=True) as folder:
        yield Path(folder)


@contextmanager
def session(timezone: str = "UTC", file: Path | None = None, *, read_only: bool = False) -> Iterator[Session]:
    """A session on an empty database of its own, or on a file, which is let go at the end."""
    name = file.name.partition(".")[0] if file else "scratch"
    with database(name, file, read_only=read_only) as connect, connect(timezone) as opened:
        yield opened


@contextmanager
def reading(timezone: str = "UTC") -> Iterator[Session]:
    """A session that is quicker to open, as it has no database of its own. It may create only temporary things."""
    with _lent_instance() as instance, _connected(instance, "memory", timezone) as opened:
        yield opened


@contextmanager
def database(
    name: str, file: Path | None = None, *, read_only: bool = False, threads: int | None = None
) -> Iterator[Connect]:
    """Holds a database for one session after another. Without a file it is in memory."""
    name = f"{name}_db" if name.lower() in ("", "memory", "main", "temp", "system") else name
    options = f"type duckdb{', read_only' if read_only else ''}"
    with _lent_instance(threads) as instance:
        instance.execute(f"attach {literal(str(file or ':memory:'))} as {quote(name)} ({options})")
        yield partial(_connected, instance, name)
        instance.execute(f"detach {quote(name)}")


def database_of(opened: Session) -> str:
    return _open[opened]


@cache
def cores() -> int:
    """How many to keep busy. DuckDB knows a container's limit, but not the cores that this process is bound to."""
    instance, limits = _free_instance()
    [(allowed,)] = instance.execute("select current_setting('threads')").fetchall()
    _idle.append((instance, limits))
    return int(min(allowed, len(os.sched_getaffinity(0)) if sys.platform == "linux" else allowed, _MOST_CORES))


@contextmanager
def _lent_instance(threads: int | None = None) -> Iterator[Session]:
    memory = os.environ.get(MEMORY_SETTING, f"{256 * max(cores(), 2)}MB")  # DuckDB needs a share for each thread
    limits = f"set memory_limit = {literal(memory)}; set threads = {threads or _threads.get() or cores()}"
    instance, its_limits = _free_instance()
    try:
        if its_limits != limits:
            instance.execute(limits)
        yield instance
    except BaseException:
        instance.close()
        raise
    _idle.append((instance, limits))


@contextmanager
def _connected(instance: Session, name: str, timezone: str) -> Iterator[Session]:
    with instance.cursor() as opened:
        opened.execute(
            f"use {quote(name)}; set session timezone = {literal(timezone)}; set enable_progress_bar = false"
        )
        _open[opened] = name
        try:
            yield opened
        finally:
            del _open[opened]


@contextmanager
def one_thread(opened: Session) -> Iterator[None]:
    """For many statements on few rows, where waking a second thread costs more than it does."""
    opened.execute("set threads = 1")
    yield
    opened.execute(f"set threads = {_threads.get() or cores()}")


@contextmanager
def single_threaded() -> Iterator[None]:
    """Likewise, for all sessions that are opened in the block."""
    token = _threads.set(1)
    try:
        yield
    finally:
        _threads.reset(token)


def start_early() -> None:
    """Starts an instance on another core, while this one goes on importing."""
    if not _idle:
        thread = Thread(target=lambda: _idle.append((new_instance(), "")))
        thread.start()
        _starting.append(thread)


def _free_instance() -> tuple[Session, str]:
    _await_start()
    with suppress(IndexError):
        return _idle.pop()
    return new_instance(), ""


def _await_start() -> None:
    while _starting:
        _starting.pop().join()


def new_instance() -> Session:
    """It downloads nothing, and spills to disk past its memory limit."""
    settings: dict[str, Any] = {
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "enable_external_file_cache": False,
        "python_enable_replacements": False,
        # DuckDB makes this folder when it first spills, and removes it when it closes.
        "temp_directory": str(Path(gettempdir()) / f"loadstone-spill-{uuid.uuid4().hex}"),
    }
    return duckdb.connect(":memory:", config=settings)


def interrupt_all() -> None:
    """Stop the queries that other threads are waiting for."""
    for opened in list(_open):
        with suppress(duckdb.ConnectionException):  # it has just been closed
            opened.interrupt()


def is_interruption(error: Exception) -> bool:
    """Whether it is what DuckDB makes of `interrupt_all`, or of Ctrl-C."""
    return isinstance(error, duckdb.InterruptException) or str(error) == "Query interrupted"


def _close_idle() -> None:
    _await_start()
    while _idle:
        _idle.pop()[0].close()


atexit.register(_close_idle)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_close_idle)  # an instance's threads do not survive a fork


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
    relation = session.sql(sql)
    return dict(zip(relation.columns, map(str, relation.types), strict=True))


def columns_in(file: Path) -> dict[str, str]:
    """Those of a Parquet file that Arrow has written. DuckDB is asked only once for all files of a backfill."""
    from pyarrow.parquet import read_schema

    schema = read_schema(file).serialize().to_pybytes()
    if (columns := _columns_by_schema.get(schema)) is None:
        with reading() as opened:
            columns = columns_of(opened, f"from {parquet([file])}")
        _columns_by_schema[schema] = columns
    return dict(columns)


def sample(session: Session, sql: str, limit: int) -> list[dict[str, Any]]:
    """The first rows of a query, for a person to read."""
    result = session.execute(f"select * from ({sql}) limit {limit}")
    return shown_rows([column[0] for column in result.description], result.fetchall())


def shown_rows(names: Sequence[str], rows: Sequence[Sequence[Any]]) -> list[dict[str, Any]]:
    return [{name: shown(value, masked=True) for name, value in zip(names, row, strict=True)} for row in rows]


def shown(value: Any, *, masked: bool = False) -> Any:
    """A value as JSON can hold it. Decimals are text, so that no digit is lost. Long text is cut."""
    hide: Callable[[str], str] = mask if masked else str
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
        return value if (text := hide(str(value))) == str(value) else text
    if isinstance(value, Decimal):
        return hide(format(value, "f"))
    text = json.dumps(value, default=str, ensure_ascii=False) if isinstance(value, dict | list) else str(value)
    if masked:
        return masked_start(text, _LONGEST_SHOWN)
    return text if len(text) <= _LONGEST_SHOWN else text[:_LONGEST_SHOWN] + "…"


def cause(error: Exception) -> str:
    """DuckDB's message without its excerpt of our SQL around the user's."""
    is_in_commit = isinstance(error, duckdb.TransactionException) and "failed to pin block" in str(error)
    if isinstance(error, duckdb.OutOfMemoryException) or is_in_commit:
        return f"{str(error).splitlines()[0]}. Allow more memory, as with {MEMORY_SETTING}=4GB."
    said = " ".join(str(error).partition("\nLINE ")[0].split())
    if isinstance(error, duckdb.DataError) and QUOTIENT in said and "string" not in said:
        return f"{said.rstrip('.!')}. Exact division ends at {38 - PLACES} whole digits: cast larger to double."
    if isinstance(error, _OF_THE_QUERY):
        return said
    column = isinstance(error, duckdb.ConversionException) and re.search(r" when casting from source column \w+$", said)
    kind = f"{said.partition(':')[0]}{column[0] if column else ''}" if isinstance(error, duckdb.Error) else ""
    return withheld(said, kind)
