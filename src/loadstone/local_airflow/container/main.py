"""What a container runs: `init`, `sync`, `watch`, or any of Airflow's commands with the project's settings."""

import gc
import os
import sys
import time
from importlib import import_module
from io import StringIO
from pathlib import Path

from loadstone.airflow_home import settings
from loadstone.errors import LoadstoneError
from loadstone.local_airflow import dag_files
from loadstone.local_airflow.command import become
from loadstone.local_airflow.container.settings import DOTENV
from loadstone.local_airflow.up import live_settings
from loadstone.local_airflow.up.watcher import Watcher
from loadstone.settings import load as load_settings
from loadstone.spec.project import Project

_PAUSE = 2


def main(command: str, *arguments: str) -> None:
    _check_user(command)
    project = Project.find()
    load_settings(stream=StringIO(os.environ.pop(DOTENV, "").lstrip("\ufeff")))
    os.environ.update(settings.EVERYWHERE | dict(os.environ))
    if command == "sync":
        dag_files.sync(project)
    elif command == "watch":
        _watch(project)
    elif command == "init":
        from loadstone.local_airflow.container.first_start import prepare

        prepare(*arguments)
    else:
        live_settings.follow(project.root / ".env")
        runs_tasks_itself = command == "scheduler" and os.environ.get("AIRFLOW__CORE__EXECUTOR") == "LocalExecutor"
        if command == "celery" or runs_tasks_itself:
            _warm_up()
        become(command, *arguments)


def _check_user(command: str) -> None:
    """Some engines show a mounted folder with another owner than it has on the host, so `deploy` may have missed it."""
    dotenv = Path(".env")
    is_shut_out = not os.access(".", os.X_OK) or (dotenv.exists() and not os.access(dotenv, os.R_OK))
    if is_shut_out or (command == "watch" and not os.access(".", os.W_OK)):
        owner = Path().stat().st_uid
        sys.exit(
            f"The container runs as user {os.getuid()}, who cannot read .env or write to the project's folder. "
            f"Put AIRFLOW_UID={owner} in .env, which is the folder's owner as containers see it, and start them again."
        )


def _warm_up() -> None:
    """Each task is forked from this process, and so need not import these again."""
    from loadstone.local_airflow.up.warm import warm_up

    for name in ("airflow.__main__", "s3fs", "loadstone.storage.s3", "loadstone.destinations.postgres"):
        import_module(name)
    warm_up()
    gc.freeze()


def _watch(project: Project) -> None:
    """By polling, since Docker Desktop does not pass on every change to a mounted folder."""
    watcher = Watcher(project, lambda problems: print(*problems, sep="\n", flush=True))
    while True:
        try:
            watcher.look()
        except (LoadstoneError, OSError) as error:
            print(error, flush=True)
        time.sleep(_PAUSE)
