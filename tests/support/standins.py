"""Starts the programs that stand in for cloud services. Each has an environment of its own."""

import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from support.programs import listens, wait_until

OFFLINE = {"AWS_EC2_METADATA_DISABLED": "true", "NO_GCE_CHECK": "true", "DO_NOT_TRACK": "1"}


def standin(name, program):
    """The path of a stand-in's program. Without it the test is skipped, with how to make it."""
    path = Path(sys.prefix) / "standins" / name / "bin" / program
    return path if path.exists() else pytest.skip(f"the {name} stand-in is missing: run `make standins`")


@contextmanager
def serving(command, port):
    with tempfile.TemporaryDirectory(prefix="loadstone-standin-") as folder:
        log = Path(folder) / "log"
        with log.open("w") as output:
            process = subprocess.Popen(
                list(map(str, command)), cwd=folder, env=os.environ | OFFLINE, stdout=output, stderr=output
            )
        try:
            wait_until(lambda: process.poll() is not None or listens(port), command[0])
            assert process.poll() is None, log.read_text()
            yield
        finally:
            process.kill()
            process.wait()
