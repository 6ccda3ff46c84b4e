"""`loadstone airflow`."""

import os
import subprocess

import typer

from loadstone.cli.common import console

PASS_THROUGH = {"allow_extra_args": True, "ignore_unknown_options": True, "help_option_names": []}
_NEED_NO_DATABASE = {"--help", "-h", "version", "db", "config", "cheat-sheet", "providers", "plugins"}


def airflow(context: typer.Context) -> None:
    """Run Airflow's own command line, set up for this project, as in `loadstone airflow dags list`."""
    from loadstone.airflow_home.home import Home, require_posix
    from loadstone.spec.project import Project

    require_posix("airflow")
    from loadstone.airflow_home import backups
    from loadstone.local_airflow import dag_files, database
    from loadstone.report.terminal import print_problems

    home, arguments = Home(Project.find()), context.args or ["--help"]
    environment = home.environment()
    dag_files.sync(home.project)
    needs_database = arguments[0] not in _NEED_NO_DATABASE and "--help" not in arguments
    is_alone = not home.is_up()
    if needs_database and (damage := database.prepare(home, environment, may_replace=is_alone)):
        print_problems(console(errors=True), [damage], warning=True)
    if needs_database and is_alone and arguments[0] in ("connections", "variables") and home.uses_own_database:
        # `up` backs these up as they change.
        done = subprocess.run([*database.AIRFLOW, *arguments], env=environment, check=False)
        backups.back_up(home)
        raise typer.Exit(done.returncode)
    if needs_database and is_alone and arguments[0] in ("dags", "tasks", "backfill", "assets"):
        # These read the DAGs from the database, where only a running DAG processor would put them.
        subprocess.run([*database.AIRFLOW, "dags", "reserialize"], env=environment, capture_output=True, check=False)
    os.execve(database.AIRFLOW[0], [*database.AIRFLOW, *arguments], environment)
