"""Brings the project's metadata database up to date. This module imports no Airflow."""

import fcntl
import hashlib
import subprocess
import sys
from importlib.metadata import version

from loadstone.airflow import settings
from loadstone.airflow.home import Home
from loadstone.errors import Failed
from loadstone.masking import mask

AIRFLOW = [sys.executable, "-P", "-m", "airflow"]


def migrate(home: Home, environment: dict[str, str]) -> None:
    """Skipped when this version of Airflow has done it before, since it takes seconds."""
    url, stamp = environment.get(settings.DATABASE), home.folder / "migrated"
    wanted = hashlib.sha256(f"{version('apache-airflow-core')} {url}".encode()).hexdigest()
    with stamp.open("a+") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        if stamp.read_text() == wanted and (url or home.database.exists()):
            return
        command = [*AIRFLOW, "db", "migrate"]
        done = subprocess.run(command, env=environment, capture_output=True, encoding="utf-8", check=False)
        if done.returncode:
            lines = [line for line in done.stderr.splitlines() if "Error" in line] or done.stderr.splitlines()
            hint = f"Check {settings.DATABASE}." if url else f"It is {home.database}."
            raise Failed(f"Airflow's database could not be set up: {mask(' '.join(lines[-1:]))}", hint=hint)
        stamp.write_text(wanted)
