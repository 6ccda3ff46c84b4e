"""Keeps `personal` and `hash` values out of text that others wrote, such as a database's error.

Such text can quote a value in any spelling, so it is not searched, but left out while those values are at hand.
"""

from collections.abc import Iterator
from contextlib import contextmanager

HIDDEN = "(hidden)"
"""Stands in a row for a personal value."""
_WITHHELD = "(hidden, as it may hold personal values)"
_blocks: list[None] = []
"""One for each open `hiding`. It is not kept by thread, since a step has several."""


@contextmanager
def hiding(wanted: bool) -> Iterator[None]:
    if not wanted:
        yield
        return
    _blocks.append(None)
    try:
        yield
    finally:
        _blocks.pop()


def is_hiding() -> bool:
    return bool(_blocks)


def withheld(text: str, gist: str = "") -> str:
    """Text that may quote data. Within `hiding` it gives way to its `gist`, which is sure to quote none."""
    return f"{gist} {_WITHHELD}".lstrip() if _blocks and text else text
