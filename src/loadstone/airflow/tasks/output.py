"""Sends what a task prints to its log, masked."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout

from loadstone.masking import mask


class _Lines(io.StringIO):
    def __init__(self, log: Callable[[str], object]) -> None:
        super().__init__()
        self._log, self._begun = log, ""

    def write(self, text: str) -> int:
        lines, ended, self._begun = (self._begun + text).rpartition("\n")
        for line in mask(lines).split("\n") if ended else ():
            self._log(line.rstrip())
        return len(text)

    def fileno(self) -> int:
        return 1

    def finish(self) -> None:
        if self._begun:
            self.write("\n")


@contextmanager
def logged_output(log: Callable[[str], object]) -> Iterator[None]:
    """Left to Airflow, printed lines come late and land in a folded group, standard error shows as errors, and the
    copy in the worker's own log is not masked."""
    stream = _Lines(log)
    try:
        with redirect_stdout(stream), redirect_stderr(stream):
            yield
    finally:
        stream.finish()
