"""How long a database's lock is waited for."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from loadstone.errors import Invalid

WAIT_SETTING = "LOADSTONE_LOCK_WAIT"
_DEFAULT_SECONDS = 120
_LONGEST_SECONDS = 2_000_000  # PostgreSQL takes no more
_at_most: ContextVar[float] = ContextVar("at_most", default=_LONGEST_SECONDS)


def patience() -> float:
    """In seconds. Raises Invalid if the setting is no number."""
    written = os.environ.get(WAIT_SETTING) or str(_DEFAULT_SECONDS)
    if not written.strip().replace(".", "", 1).isdecimal():
        raise Invalid(f"{WAIT_SETTING} is `{written}`, which is no number of seconds.", hint="Write it as 600.")
    return min(float(written), _at_most.get())


@contextmanager
def waiting_at_most(seconds: float) -> Iterator[None]:
    """For a look at the ledger that a person is waiting for."""
    token = _at_most.set(seconds)
    try:
        yield
    finally:
        _at_most.reset(token)
