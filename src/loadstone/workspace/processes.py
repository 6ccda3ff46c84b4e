"""Tells a run that was killed from one that goes on. A killed run cannot write that down itself."""

import os
import platform
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

from loadstone.errors import Failed, Problem
from loadstone.records import Process, RunRecord, Status

_CLOCK_TICK = timedelta(seconds=2)
"""The system knows when a process began only to about a second."""


def this_process() -> Process:
    return Process(machine=_this_machine(), id=os.getpid())


def as_it_ended(record: RunRecord, age: timedelta, longest: timedelta) -> RunRecord:
    """The record, as failed if its run can no longer end. Where its process cannot be seen, its age decides."""
    if record.status is not Status.RUNNING:
        return record
    if record.process and record.process.machine == _this_machine():
        if _is_alive(record, record.process.id):
            return record
        message = "The run was killed before it could tell why. The machine may have run out of memory, or shut down."
    elif age > longest:
        message = "The run never ended. It was probably killed."
    else:
        return record
    problem = Problem(message, "Each table and file is whole.")
    return record.model_copy(update={"status": Status.FAILED, "exit_code": Failed.exit_code, "problems": [problem]})


def _this_machine() -> str:
    """Containers may share a host's name, and still number their processes on their own."""
    with suppress(OSError):
        return f"{platform.node()} {Path('/proc/self/ns/pid').readlink()}"
    return platform.node()


def _is_alive(record: RunRecord, process_id: int) -> bool:
    """A process that began after the run has only been given the same id."""
    import psutil

    try:
        process = psutil.Process(process_id)
        began_before = process.create_time() < (record.started + _CLOCK_TICK).timestamp()
        return began_before and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
    except psutil.AccessDenied:
        return True
