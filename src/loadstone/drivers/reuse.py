"""Lets one transaction after another use the same session, as logging in takes longer than most of them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Protocol, TypeVar


class _Closable(Protocol):
    def close(self) -> None: ...


Session = TypeVar("Session", bound=_Closable)
_idle: ContextVar[dict[str, Any] | None] = ContextVar("idle sessions", default=None)


@contextmanager
def reusing_sessions() -> Iterator[None]:
    """Sessions stay open until the outermost such block ends."""
    if _idle.get() is not None:
        yield
        return
    idle: dict[str, _Closable] = {}
    token = _idle.set(idle)
    try:
        yield
    finally:
        _idle.reset(token)
        for session in idle.values():
            session.close()


@contextmanager
def borrowed(login: str, connect: Callable[[], Session], is_alive: Callable[[Session], bool]) -> Iterator[Session]:
    """A session that is given back only if the block ends well."""
    idle = _idle.get()
    session = idle.pop(login, None) if idle else None
    try:
        if session is not None and not is_alive(session):
            session.close()
            session = None
        session = session or connect()
        yield session
        if idle is not None and idle.setdefault(login, session) is session:
            session = None
    finally:
        if session is not None:
            session.close()
