"""Gets Airflow's database ready: sound, and up to date. This module imports no Airflow."""

import fcntl
import hashlib
import subprocess
import sys
from importlib.metadata import version

from loadstone.airflow_home import backups, settings
from loadstone.airflow_home.home import Home
from loadstone.connections import WAREHOUSE, variable_for
from loadstone.errors import Failed, Problem
from loadstone.masking import mask

AIRFLOW = [sys.executable, "-P", "-m", "airflow"]


def prepare(home: Home, environment: dict[str, str], *, may_replace: bool = True) -> Problem | None:
    """Tells what was done about a damaged one. `may_replace` must be false while services are using it."""
    with (home.folder / "migrated").open("a+") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if may_replace and home.uses_own_database and (damage := backups.damage(home)):
            return _replace(home, environment, damage)
        _migrate(home, environment)
    return None


def _replace(home: Home, environment: dict[str, str], damage: str) -> Problem:
    folder = backups.set_aside(home)
    backed_up = backups.restore(home)
    _migrate(home, environment, again=True)
    if backed_up:
        outcome = (
            f"Its backup of {backed_up:%Y-%m-%d %H:%M} UTC is used. Scheduled runs since then are repeated, and load "
            "nothing twice. Start again any run by hand that had not ended."
        )
    elif backups.copy_saved_rows(home, home.database, folder / home.database.name):
        outcome = "It had no backup, so Airflow starts with no history. The connections were saved."
    else:
        outcome = "It had no backup, so Airflow starts with no history. Enter its connections again."
        if backups.warehouse_was_elsewhere(home):
            # With no connection of that name, the next load would go to the embedded warehouse.
            note = f"This connection was lost. Fill it in again, or put {variable_for(WAREHOUSE)} in .env."
            _airflow(environment, "connections", "add", WAREHOUSE, "--conn-type", "generic", "--conn-description", note)
    return Problem(f"Airflow's database was damaged ({damage}), and is set aside in {folder}.", outcome)


def _migrate(home: Home, environment: dict[str, str], *, again: bool = False) -> None:
    """Skipped when this version of Airflow has done it before, since it takes seconds."""
    url, stamp = environment.get(settings.DATABASE), home.folder / "migrated"
    wanted = hashlib.sha256(f"{version('apache-airflow-core')} {url}".encode()).hexdigest()
    is_new = home.uses_own_database and backups.is_unmade(home.database)
    if again or is_new or stamp.read_text() != wanted:
        stamp.write_text("")
        _airflow(environment, "db", "migrate")
        stamp.write_text(wanted)


def _airflow(environment: dict[str, str], *arguments: str) -> None:
    done = subprocess.run([*AIRFLOW, *arguments], env=environment, capture_output=True, encoding="utf-8", check=False)
    if done.returncode:
        lines = [line for line in done.stderr.splitlines() if "Error" in line] or done.stderr.splitlines()
        hint = f"Check the database that {settings.DATABASE} names, or else the one in {environment['AIRFLOW_HOME']}."
        raise Failed(f"Airflow's database could not be set up: {mask(' '.join(lines[-1:]))}", hint=hint)
