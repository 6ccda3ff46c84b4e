"""Masks what a task prints. Airflow masks a task's own log, but not the copy in its worker's."""

import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout

from loadstone.masking import mask


class _Masking(io.TextIOWrapper):
    def write(self, text: str) -> int:
        super().write(mask(text))
        return len(text)


@contextmanager
def masked_output() -> Iterator[None]:
    """Users' code prints to standard error, which Airflow would show as errors, so all goes to standard output."""
    sys.stdout.flush()
    stream = _Masking(io.FileIO(1, "w", closefd=False), "utf-8", "backslashreplace", line_buffering=True)
    try:
        with redirect_stdout(stream), redirect_stderr(stream):
            yield
    finally:
        stream.flush()  # it stays open, as a user's log handler may have kept it
