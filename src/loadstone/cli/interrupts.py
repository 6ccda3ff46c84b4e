"""Lets Ctrl-C stop a run that is inside DuckDB, where Python's own handler is late or is turned into an error."""

import signal
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Event, Thread

from loadstone.rows import engine


@contextmanager
def heeding_ctrl_c() -> Iterator[Event]:
    """Gives an event that is set once Ctrl-C was pressed."""
    pressed, (heard, told) = Event(), socket.socketpair()

    def listen() -> None:
        with heard:
            while numbers := heard.recv(64):
                if signal.SIGINT in numbers:
                    pressed.set()
                    engine.interrupt_all()

    told.setblocking(False)
    Thread(target=listen, daemon=True).start()
    before = signal.set_wakeup_fd(told.fileno())
    try:
        yield pressed
    finally:
        signal.set_wakeup_fd(before)
        told.close()
