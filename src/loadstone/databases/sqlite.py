"""Opens a SQLite file, for the `query` source."""

import sqlite3
from pathlib import Path

_LOCK_WAIT_SECONDS = 60


def connect(file: Path) -> sqlite3.Connection:
    """With no right to write. The thread that reads the rows need not be the one that closes it."""
    return sqlite3.connect(f"{file.as_uri()}?mode=ro", uri=True, timeout=_LOCK_WAIT_SECONDS, check_same_thread=False)
