"""Opens a DuckDB file, for the `query` source and the destination. A writer has it alone, so others wait."""

import random
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import duckdb

from loadstone.databases.waiting import patience
from loadstone.errors import Failed
from loadstone.rows import engine

Opened = TypeVar("Opened")
_SECONDS_BETWEEN_TRIES = (0.02, 0.15)
_LONGEST_LEASE = 3
"""In seconds."""
_WORTH_THREADS = 8 << 20
"""In a file of fewer bytes, waking a second thread costs a statement more than it saves."""


@contextmanager
def connect(file: Path, timezone: str, *, read_only: bool) -> Iterator[engine.Session]:
    """Raises Failed if the file cannot be opened, or is still held by another program after the wait."""
    with ExitStack() as held:
        yield _when_free(file, lambda: held.enter_context(engine.session(timezone, file, read_only=read_only)))


class Lease:
    """Keeps a file open from one session to the next, as opening and closing it is much of a small load.

    Every few seconds it lets go, for long enough that all who wait for the file have a try.
    """

    def __init__(self, file: Path) -> None:
        self._file, self._held, self._in_session = file, ExitStack(), ExitStack()
        self._connect: engine.Connect | None = None
        self._session: engine.Session | None = None
        self._until = 0.0

    def renew(self) -> bool:
        """Tells whether the file was opened anew, so that others may have changed it."""
        if self._connect and time.monotonic() < self._until:
            return False
        if self._connect:
            self.end()
            time.sleep(max(_SECONDS_BETWEEN_TRIES))
        file, name = self._file, self._file.name.partition(".")[0]
        threads = 1 if file.stat().st_size < _WORTH_THREADS else None
        self._connect = _when_free(file, lambda: self._held.enter_context(engine.database(name, file, threads=threads)))
        self._until = time.monotonic() + _LONGEST_LEASE
        return True

    @contextmanager
    def session(self, timezone: str) -> Iterator[engine.Session]:
        """The same each time, until `end_session` or an error. So the caller must end its own transaction."""
        assert self._connect, "it must be renewed first"
        self._session = self._session or self._in_session.enter_context(self._connect(timezone))
        try:
            yield self._session
        except BaseException:
            self.end_session()
            raise

    def end_session(self) -> None:
        self._session = None
        self._in_session.close()

    def end(self) -> None:
        self._connect = None
        self.end_session()
        with suppress(duckdb.Error):  # if the checkpoint fails, the commits are still in the log
            self._held.close()


def _when_free(file: Path, enter: Callable[[], Opened]) -> Opened:
    seconds = patience()
    deadline = time.monotonic() + seconds
    while True:
        try:
            return enter()
        except (duckdb.IOException, duckdb.ResourceInUseException) as error:
            cause = engine.cause(error).partition(" See also")[0]
            if not any(sign in cause for sign in ("Could not set lock", "already open", "used by another process")):
                raise Failed(f"{file} cannot be opened: {cause}") from error
            if time.monotonic() > deadline:
                hint = "Close that program. For a warehouse that others read while it loads, use PostgreSQL."
                raise Failed(f"{file.name} is still in use after {seconds:g} s. {cause}", hint=hint) from error
            time.sleep(random.uniform(*_SECONDS_BETWEEN_TRIES))
