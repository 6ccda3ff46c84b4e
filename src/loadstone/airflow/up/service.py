"""One of Airflow's services, as a child process."""

import multiprocessing
import os
import signal
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from multiprocessing.process import BaseProcess
from pathlib import Path

import psutil

_LONGEST_PAUSE = 60
"""The seconds between two starts double up to this, so that a service that cannot run does not spin."""


@dataclass
class Service:
    name: str
    command: list[str]
    log: Path
    _process: BaseProcess | None = None
    _started: float = 0
    _pause: float = 0

    @property
    def is_started(self) -> bool:
        return self._process is not None

    @property
    def has_died(self) -> bool:
        # Its sentinel would stay open in the workers that outlive it, but its exit code does not wait for them.
        return self._process is not None and self._process.exitcode is not None

    @property
    def may_restart(self) -> bool:
        return time.monotonic() - self._started > self._pause

    def start(self) -> None:
        """A fork shares the Airflow that is already imported, which saves seconds and memory. macOS cannot do it."""
        context = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
        self._process = context.Process(target=_serve, args=(self.command, self.log, os.getpid()))  # type: ignore[attr-defined]
        ran_well = not self._pause or time.monotonic() - self._started > 2 * _LONGEST_PAUSE
        self._started, self._pause = time.monotonic(), 2 if ran_well else min(2 * self._pause, _LONGEST_PAUSE)
        self._process.start()

    def stop(self) -> None:
        """Kills it at once. A load is one transaction, and the next scheduler starts the cut tasks again."""
        if self._process and self._process.pid:
            if not self.has_died:
                self._process.kill()
            _kill_session(self._process.pid)
            self._process.join()


def _serve(command: list[str], log: Path, parent: int) -> None:
    os.setsid()
    for each in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(each, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with log.open("ab") as file, Path(os.devnull).open("rb") as nothing:
        os.dup2(nothing.fileno(), 0)
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    threading.Thread(target=_end_with, args=[parent], daemon=True).start()
    if sys.platform == "linux":
        multiprocessing.set_start_method("fork", force=True)
    sys.argv = ["airflow", *command]
    import_module("airflow.__main__").main()


def _end_with(parent: int) -> None:
    """Leaves nothing behind even when `up` itself is killed."""
    while os.getppid() == parent:
        time.sleep(0.5)
    _kill_session(os.getpid())
    os._exit(1)


def _kill_session(leader: int) -> None:
    """Workers, tasks and their commands stay in the service's session, also when they have lost their parent."""
    while members := [each for each in psutil.process_iter() if _is_live_member(each, leader)]:
        for member in list(members):
            with suppress(psutil.Error):
                members += member.children(recursive=True)  # a task may have given its command a session of its own
        # All stand still first. A worker that saw its task die would report it as failed, and it would not run again.
        for action in (psutil.Process.suspend, psutil.Process.kill):
            for member in members:
                with suppress(psutil.Error):
                    action(member)
        time.sleep(0.01)


def _is_live_member(process: psutil.Process, leader: int) -> bool:
    try:
        is_member = process.pid != os.getpid() and os.getsid(process.pid) == leader
        return is_member and process.uids().real == os.getuid() and process.status() != psutil.STATUS_ZOMBIE
    except (OSError, psutil.Error):
        return False
