"""A child process of `up`, which takes all that it has started along when it ends."""

import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil


class Child:
    def __init__(self, work: Callable[[], object], log: Path) -> None:
        """A fork shares the Airflow that is already imported, which saves seconds and memory. macOS cannot do it."""
        context = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
        self._process = context.Process(target=_run, args=(work, log, os.getpid()))  # type: ignore[attr-defined]
        self._is_stopped = False
        self._process.start()

    @property
    def has_ended(self) -> bool:
        # Its sentinel would stay open in the workers that outlive it, but its exit code does not wait for them.
        return self._is_stopped or self._process.exitcode is not None

    def stop(self) -> None:
        """Kills it at once. A load is one transaction, and the next scheduler starts the cut tasks again."""
        if not self._is_stopped:  # later, its id may be another process's
            self._process.kill()
            _kill_session(self._process.pid)
            self._process.join()
            self._process.close()
            self._is_stopped = True


def _run(work: Callable[[], object], log: Path, parent: int) -> None:
    os.setsid()
    for each in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(each, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    log.parent.mkdir(exist_ok=True)
    with log.open("ab") as file, Path(os.devnull).open("rb") as nothing:
        os.dup2(nothing.fileno(), 0)
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    threading.Thread(target=_end_with, args=[parent], daemon=True).start()
    work()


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
