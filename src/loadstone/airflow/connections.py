"""Finds, for a command, the connections that only Airflow has. This module imports no Airflow."""

import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from functools import cache
from pathlib import Path

from loadstone.airflow import settings
from loadstone.airflow.home import Home
from loadstone.connections import Connection, Lookup, parse_connection
from loadstone.errors import Failed
from loadstone.masking import mask
from loadstone.spec.project import Project

_ELSEWHERE = (settings.DATABASE, "AIRFLOW__SECRETS__BACKEND")
_FIELDS = ("conn_type", "host", "port", "login", "password", "schema", "extra")


def lookup(project: Project) -> Lookup:
    """Asks the Airflow that the environment names, if any, and then the project's own database."""
    home, environment = Home(project), dict(os.environ)
    named_home = environment.get("AIRFLOW_HOME")
    has_outside_airflow = bool(named_home) and Path(named_home or "").expanduser().resolve() != home.folder
    is_configured = any(environment.get(name + way) for name in _ELSEWHERE for way in ("", "_CMD", "_SECRET"))
    if is_configured and not has_outside_airflow:
        environment = home.environment()

    @cache
    def find(name: str) -> Connection | None:
        found = _ask_airflow(name, environment) if has_outside_airflow or is_configured else None
        return found or (None if settings.DATABASE in environment else _read_embedded(home, name))

    return find


def _read_embedded(home: Home, name: str) -> Connection | None:
    """Reads the row directly, since importing Airflow would take longer than a small run."""
    if not home.database.exists():
        return None
    query = f"select is_encrypted, is_extra_encrypted, {', '.join(_FIELDS)} from connection where conn_id = ?"
    try:
        with closing(sqlite3.connect(home.database, timeout=30)) as database:
            is_ready = database.execute("select 1 from sqlite_master where name = 'connection'").fetchone()
            row = is_ready and database.execute(query, [name]).fetchone()
    except sqlite3.Error as error:
        raise Failed(f"Airflow's database cannot be read: {error}.", where=str(home.database)) from None
    if not row:
        return None
    fields = dict(zip(_FIELDS, row[2:], strict=True))
    for field, is_encrypted in zip(("password", "extra"), row, strict=False):
        if is_encrypted and fields[field]:
            fields[field] = _decrypt(home, name, fields[field])
    return parse_connection(name, json.dumps(fields))


def _decrypt(home: Home, name: str, token: str) -> str:
    from cryptography.fernet import Fernet, InvalidToken, MultiFernet

    keys = os.environ.get(settings.FERNET_KEY) or home.keys()[settings.FERNET_KEY]
    try:
        return MultiFernet([Fernet(key) for key in keys.split(",")]).decrypt(token).decode()
    except (InvalidToken, ValueError):
        hint = "Restore the Fernet key that it was saved with, or delete the connection and add it again."
        raise Failed(f"The connection `{name}` in Airflow's database cannot be decrypted.", hint=hint) from None


def _ask_airflow(name: str, environment: dict[str, str]) -> Connection | None:
    command = [sys.executable, "-P", "-m", "loadstone.airflow.ask", name]
    asked = subprocess.run(command, env=environment, capture_output=True, encoding="utf-8", check=False)
    if asked.returncode:
        cause = mask(asked.stderr.strip().rpartition("\n")[2])
        hint = "Check AIRFLOW_HOME and the AIRFLOW__ settings, or define the connection in .env."
        raise Failed(f"Airflow could not be asked for the connection `{name}`: {cause}", hint=hint)
    answer = asked.stdout.strip().rpartition("\n")[2]
    return None if answer == "null" else parse_connection(name, answer)
