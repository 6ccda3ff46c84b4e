"""Opens a DuckDB file, for the `query` source and the destination. A writer has it alone, so others wait."""

import random
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import duckdb

from loadstone.databases.waiting import patience
from loadstone.errors import Failed
from loadstone.rows import engine


@contextmanager
def connect(file: Path, timezone: str, *, read_only: bool) -> Iterator[engine.Session]:
    """Raises Failed if the file cannot be opened, or is still held by another program after the wait."""
    with ExitStack() as held:
        yield _when_free(file, lambda: held.enter_context(engine.session(timezone, file, read_only=read_only)))


def _when_free(file: Path, enter: Callable[[], engine.Session]) -> engine.Session:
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
            time.sleep(random.uniform(0.02, 0.15))
