"""The chores that keep `up` fit for weeks: it trims the logs, prunes the database and backs it up."""

import os
import shutil
import time
from collections.abc import Callable

from loadstone.airflow_home import backups
from loadstone.airflow_home.home import Home
from loadstone.errors import Invalid, Problem
from loadstone.local_airflow.up.pruning import prune
from loadstone.spec.project import Project
from loadstone.workspace.run import plainly

_LARGEST_SERVICE_LOG = 20_000_000


def do_chores(home: Home) -> list[Problem]:
    """Each is tried, whatever became of the others."""
    chores: dict[str, Callable[[], None]] = {
        "logs could not be trimmed": lambda: _trim_logs(home),
        "database could not be pruned": lambda: prune(Project(home.project.root).settings.keep),
    }
    if home.uses_own_database:
        chores["database could not be backed up"] = lambda: backups.back_up(home)
    problems = []
    for failure, chore in chores.items():
        try:
            chore()
        except (Invalid, backups.Damaged):
            continue  # broken settings and a damaged database have alerts of their own
        except Exception as error:
            problems.append(Problem(f"Airflow's {failure}: {plainly(error)}"))
    return problems


def _trim_logs(home: Home) -> None:
    """A service's log keeps one earlier part. A task's log lasts as long as its run."""
    for log in home.logs.glob("*.log"):
        if log.stat().st_size > _LARGEST_SERVICE_LOG:
            try:
                shutil.copyfile(log, f"{log}.1")
            finally:  # on a full disk, the room counts for more than the lines
                os.truncate(log, 0)
    oldest = time.time() - max(Project(home.project.root).settings.keep.total_seconds(), 86_400)
    for folder in (*home.logs.glob("dag_id=*/run_id=*"), *home.logs.glob("dag_processor/20*")):
        if folder.stat().st_mtime < oldest and all(each.stat().st_mtime < oldest for each in folder.rglob("*")):
            shutil.rmtree(folder, ignore_errors=True)
