"""Shows on a terminal how far a run or a backfill has come."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich import filesize
from rich.console import Console, Group
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from loadstone.cli.interrupts import heeding_ctrl_c
from loadstone.errors import counted
from loadstone.meter import Meter, Pass
from loadstone.windows import Window


@contextmanager
def progress(pipeline: str, windows: int = 1) -> Iterator[tuple[Callable[[Window, str], None], Meter]]:
    """Gives what a `Runner` reports to. After Ctrl-C no further step starts."""
    display = Display(pipeline, windows)
    with heeding_ctrl_c() as pressed, _on_a_terminal(display):

        def on_step(window: Window, step: str) -> None:
            if pressed.is_set():
                raise KeyboardInterrupt
            display.enter(window, step)

        yield on_step, display.meter


@contextmanager
def _on_a_terminal(display: "Display") -> Iterator[None]:
    if not sys.stderr.isatty():
        yield
        return
    # It has its own copy of standard error, which is redirected while users' code runs.
    with (
        os.fdopen(os.dup(sys.stderr.fileno()), "w", encoding="utf-8", errors="replace") as terminal,
        Live(display, console=Console(file=terminal, markup=False, highlight=False, emoji=False), transient=True),
    ):
        yield


class Display:
    def __init__(self, pipeline: str, windows: int) -> None:
        self.meter = Meter()
        self._pipeline, self._windows = pipeline, windows
        self._title, self._spinner = "starting", Spinner("dots")
        self._started = time.monotonic()
        self._begun: dict[Window, float] = {}

    def enter(self, window: Window, step: str) -> None:
        self._begun.setdefault(window, time.monotonic())
        self._title = f"{self._pipeline}, {window}: {step}"
        self.meter.begin()

    def __rich__(self) -> Group:
        now, reading = time.monotonic(), self.meter.current
        self._spinner.update(text=Text(f"{self._title}  {_clock(now - self._started)}"))
        lines = [_rows_done(reading, now)] if reading.rows else []
        lines += [self._windows_done(now)] if self._windows > 1 else []
        return Group(self._spinner, *(Text(f"  {line}") for line in lines))

    def _windows_done(self, now: float) -> str:
        starts = list(self._begun.values())
        done = max(len(starts) - 1, 0)
        told = f"{done:,} of {self._windows:,} windows done"
        if not done:
            return told
        each = (starts[-1] - starts[0]) / done
        return told + _left(each * (self._windows - done) - min(now - starts[-1], each))


def _rows_done(reading: Pass, now: float) -> str:
    told = (f"{reading.purpose}: " if reading.purpose else "") + counted(reading.rows, "row")
    total, done = reading.size, reading.bytes
    if not 0 < done <= total:
        return told
    seconds = (now - reading.started) * (total - done) / done
    return f"{told}, {filesize.decimal(done)} of {filesize.decimal(total)}{_left(seconds)}"


def _left(seconds: float) -> str:
    return f", about {_clock(seconds)} left" if seconds >= 1 else ""


def _clock(seconds: float) -> str:
    return str(timedelta(seconds=int(seconds)))
