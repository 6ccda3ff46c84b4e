"""Keeps Airflow's logs from filling the disk."""

import os
import shutil
import time

from loadstone.airflow.home import Home
from loadstone.spec.project import Project

_LARGEST_SERVICE_LOG = 20_000_000


def trim_logs(home: Home) -> None:
    """A task's log lasts as long as its run's record. A service's log keeps one earlier part."""
    oldest = time.time() - max(Project(home.project.root).settings.keep.total_seconds(), 86_400)
    for folder in (*home.logs.glob("dag_id=*/run_id=*"), *home.logs.glob("dag_processor/20*")):
        if folder.stat().st_mtime < oldest and all(each.stat().st_mtime < oldest for each in folder.rglob("*")):
            shutil.rmtree(folder, ignore_errors=True)
    for log in home.logs.glob("*.log"):
        if log.stat().st_size > _LARGEST_SERVICE_LOG:
            shutil.copyfile(log, f"{log}.1")
            os.truncate(log, 0)
