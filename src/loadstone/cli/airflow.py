"""`loadstone airflow`."""

import os
import subprocess

import typer

PASS_THROUGH = {"allow_extra_args": True, "ignore_unknown_options": True, "help_option_names": []}
_NEED_NO_DATABASE = {"--help", "-h", "version", "db", "config", "cheat-sheet", "providers", "plugins"}


def airflow(context: typer.Context) -> None:
    """Run Airflow's own command line, set up for this project, as in `loadstone airflow dags list`."""
    from loadstone.airflow.home import Home, require_posix
    from loadstone.spec.project import Project

    require_posix("airflow")
    from loadstone.airflow import dag_files, database

    home, arguments = Home(Project.find()), context.args or ["--help"]
    environment = home.environment()
    dag_files.sync(home.project)
    if arguments[0] not in _NEED_NO_DATABASE and "--help" not in arguments:
        database.migrate(home, environment)
    if arguments[0] in ("dags", "tasks", "backfill", "assets") and "--help" not in arguments and not home.is_up():
        # These read the DAGs from the database, where only a running DAG processor would put them.
        subprocess.run([*database.AIRFLOW, "dags", "reserialize"], env=environment, capture_output=True, check=False)
    os.execve(database.AIRFLOW[0], [*database.AIRFLOW, *arguments], environment)
