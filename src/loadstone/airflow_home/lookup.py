"""Finds, for a command, the connections that only Airflow has. This module imports no Airflow."""

import os
import subprocess
import sys
from functools import cache
from pathlib import Path

from loadstone.airflow_home import backups, settings
from loadstone.airflow_home.home import Home
from loadstone.connections import WAREHOUSE, Connection, Lookup, parse_connection, variable_for
from loadstone.errors import Failed
from loadstone.masking import mask
from loadstone.spec.project import Project

_SECRETS_BACKEND = "AIRFLOW__SECRETS__BACKEND"


def lookup(project: Project) -> Lookup:
    """Asks the Airflow that the environment names, if any, and then the project's own database."""
    home, environment = Home(project), dict(os.environ)
    named_home = environment.get("AIRFLOW_HOME")
    has_outside_airflow = bool(named_home) and Path(named_home or "").expanduser().resolve() != home.folder
    has_backend = any(environment.get(_SECRETS_BACKEND + way) for way in ("", "_CMD", "_SECRET"))
    uses_own_database = home.uses_own_database
    is_configured = has_backend or not uses_own_database
    if is_configured and not has_outside_airflow:
        environment = home.environment()

    @cache
    def find(name: str) -> Connection | None:
        found = _ask_airflow(name, environment) if has_outside_airflow or is_configured else None
        return found or (_ask_own_database(home, name) if uses_own_database else None)

    return find


def _ask_own_database(home: Home, name: str) -> Connection | None:
    """Airflow is asked only for a name that is there, since importing it takes longer than a small run."""
    saved = backups.saved_rows(home, "connection")
    if saved is None and name == WAREHOUSE and backups.warehouse_was_elsewhere(home):
        message = f"Airflow's database is damaged and has no backup, so the connection `{name}` is lost."
        raise Failed(message, hint=f"Put {variable_for(name)}=... in .env.", where=str(home.database))
    if not saved or name not in (row["conn_id"] for row in saved.rows):
        return None
    return _ask_airflow(name, home.environment() | {settings.DATABASE: f"sqlite:///{saved.file}"})


def _ask_airflow(name: str, environment: dict[str, str]) -> Connection | None:
    command = [sys.executable, "-P", "-m", "loadstone.airflow.ask", name]
    asked = subprocess.run(command, env=environment, capture_output=True, encoding="utf-8", check=False)
    if asked.returncode:
        cause = mask(asked.stderr.strip().rpartition("\n")[2])
        hint = "Check AIRFLOW_HOME, the AIRFLOW__ settings and the Fernet key, or define the connection in .env."
        raise Failed(f"Airflow could not be asked for the connection `{name}`: {cause}", hint=hint)
    answer = asked.stdout.strip().rpartition("\n")[2]
    return None if answer == "null" else parse_connection(name, answer)
