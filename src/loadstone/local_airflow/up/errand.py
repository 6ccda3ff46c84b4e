"""Work that may be slow or hang, done in a child process so that `up` goes on watching meanwhile."""

import multiprocessing
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Generic, TypeVar

from loadstone.errors import Failed
from loadstone.local_airflow.up.child import Child

T = TypeVar("T")
_LONGEST = 900


@dataclass
class Errand(Generic[T]):
    name: str
    log: Path
    _running: tuple[Child, Connection, float] | None = None

    @property
    def is_running(self) -> bool:
        return self._running is not None

    def start(self, work: Callable[[], T]) -> None:
        answers, end = multiprocessing.Pipe(duplex=False)
        with end:
            self._running = Child(partial(_answer, work, end), self.log), answers, time.monotonic() + _LONGEST

    def result(self) -> T | None:
        """What the work has returned, once. Raises Failed if it has crashed or is out of time."""
        if not self._running:
            return None
        _, answers, deadline = self._running
        if not answers.poll() and time.monotonic() < deadline:
            return None
        try:
            if answers.poll():
                found: T = answers.recv()
                return found
        except EOFError:
            pass
        finally:
            self.stop()
        raise Failed(f"{self.name} did not finish.", hint=f"Its log is {self.log}.")

    def stop(self) -> None:
        if self._running:
            child, answers, _ = self._running
            child.stop()
            answers.close()
            self._running = None


def _answer(work: Callable[[], object], end: Connection) -> None:
    end.send(work())
