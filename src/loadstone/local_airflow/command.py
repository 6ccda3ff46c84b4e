"""Runs one of Airflow's commands in this process, alike for `up` and for a container."""

import sys
from importlib import import_module


def become(command: str, *arguments: str) -> None:
    """Airflow reads its settings when it is imported, so they must be in the environment by now."""
    airflow = import_module("airflow.__main__")
    if command == "scheduler":
        from loadstone.local_airflow.idling import let_scheduler_idle

        let_scheduler_idle()
    sys.argv = ["airflow", command, *arguments]
    airflow.main()
