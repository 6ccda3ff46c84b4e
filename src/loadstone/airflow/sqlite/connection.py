"""A SQLite connection whose writers take turns, and which a forked process leaves alone."""

import fcntl
import os
import sqlite3
import time
from typing import Any
from weakref import WeakSet

LONGEST_WAIT = 60
_PAUSE = 0.002
_open: "WeakSet[Connection]" = WeakSet()
_inherited: "list[Connection]" = []
"""Open in the parent at the fork. They are kept here for good, since freeing one would close it."""


class Connection(sqlite3.Connection):
    """SQLite's own wait for the write lock is not fair: a busy scheduler takes it again before a waiter wakes up.

    So a writer first takes a lock file, and keeps it until its commit has returned.
    """

    def __init__(self, database: str, *arguments: Any, **options: Any) -> None:
        if _inherited:
            # SQLite would take the parent's locks for this process's own, and so write with none.
            raise sqlite3.OperationalError("this process was forked while it was using the database")
        super().__init__(database, *arguments, **options)
        self._path = database
        self._turn: int | None = None
        _open.add(self)

    def begin_writing(self) -> None:
        """Starts a transaction that holds the write lock, unless one is open."""
        if self.in_transaction:
            return
        if self._turn is None:
            deadline = time.monotonic() + LONGEST_WAIT
            # Whoever holds the first lock is next in line, so the last writer cannot go again before it.
            place = _lock(f"{self._path}-next", deadline)
            try:
                self._turn = _lock(f"{self._path}-writer", deadline)
            finally:
                _unlock(place)
        self.execute("begin immediate")

    def commit(self) -> None:
        if self not in _inherited:
            super().commit()
            self._end_turn()

    def rollback(self) -> None:
        if self not in _inherited:
            try:
                super().rollback()
            finally:
                self._end_turn()

    def close(self) -> None:
        if self not in _inherited:
            super().close()
            self._end_turn()
            _open.discard(self)

    def _end_turn(self) -> None:
        turn, self._turn = self._turn, None
        if turn is not None:
            _unlock(turn)


def _lock(path: str, deadline: float) -> int:
    file = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        while time.monotonic() < deadline:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return file
            except BlockingIOError:
                time.sleep(_PAUSE)
        raise sqlite3.OperationalError(f"database is locked: another writer has held it for {LONGEST_WAIT} s")
    except BaseException:
        os.close(file)
        raise


def _unlock(file: int) -> None:
    fcntl.flock(file, fcntl.LOCK_UN)  # closing alone would leave it locked while a forked process has it open
    os.close(file)


def _disown_after_fork() -> None:
    for connection in _open:
        _inherited.append(connection)
        if connection._turn is not None:
            os.close(connection._turn)  # or the lock would outlive a parent that is killed
    _open.clear()


os.register_at_fork(after_in_child=_disown_after_fork)
