"""Masks what users' code prints, and sends it to standard error. Standard output is kept for `--json`."""

import io
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from threading import Thread
from typing import Any

from loadstone.hiding import is_hiding, withheld
from loadstone.masking import mask

_STANDARD_STREAMS = (1, 2)
_WAIT_FOR_LAST_LINES = 2


class _MaskedLines(io.RawIOBase):
    """It waits for each line's end, as half a secret would not be recognised."""

    def __init__(self, send: Callable[[str], object]) -> None:
        super().__init__()
        self._send, self._begun = send, b""

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return 2

    def write(self, data: Any) -> int:
        self._begun += bytes(data)
        self._send_first(max(self._begun.rfind(b"\n"), self._begun.rfind(b"\r")) + 1)
        return len(data)

    def finish(self) -> None:
        self._send_first(len(self._begun))

    def _send_first(self, size: int) -> None:
        lines, self._begun = self._begun[:size], self._begun[size:]
        if lines:
            self._send(_shown(lines))


@contextmanager
def masked_prints() -> Iterator[None]:
    lines = _MaskedLines(sys.stderr.write)
    stream = io.TextIOWrapper(lines, "utf-8", "backslashreplace", newline="", write_through=True)  # type: ignore[type-var]
    try:
        with redirect_stdout(stream), redirect_stderr(stream):
            yield
    finally:
        lines.finish()


@contextmanager
def masked_programs() -> Iterator[None]:
    """For what does not pass through `sys.stdout`: programs that the code starts, and older loggers."""
    _flush()
    saved = [*map(os.dup, _STANDARD_STREAMS)]
    reading, writing = os.pipe()
    relay = Thread(target=_relay, args=(reading, os.dup(2)), daemon=True)
    relay.start()
    try:
        for number in _STANDARD_STREAMS:
            os.dup2(writing, number)
        yield
    finally:
        _flush()
        for number, original in zip(_STANDARD_STREAMS, saved, strict=True):
            os.dup2(original, number)
            os.close(original)
        os.close(writing)
        relay.join(_WAIT_FOR_LAST_LINES)  # a program that was left running keeps the pipe open


def _relay(reading: int, target: int) -> None:
    with os.fdopen(reading, "rb") as source, os.fdopen(target, "wb", buffering=0) as errors:
        for line in source:
            with suppress(OSError):
                errors.write(_shown(line).encode())


def _shown(lines: bytes) -> str:
    text = mask(lines.decode(errors="replace"))
    return f"{withheld(text, 'The code has printed')}\n" if is_hiding() else text


def _flush() -> None:
    sys.stdout.flush()
    sys.stderr.flush()
