"""Backs up the project's own airflow.db, and replaces it when it is damaged. This module imports no Airflow."""

import os
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from loadstone.airflow_home.home import Home
from loadstone.connections import EMBEDDED_WAREHOUSE, WAREHOUSE, variable_for
from loadstone.errors import Failed
from loadstone.frozen import frozen

_KEPT = 2
_TIME = "%Y%m%d-%H%M%S-%f"
_ENTERED_BY_USERS = ("connection", "variable")
_SIGNS_OF_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


class Damaged(Failed):
    """The file is no longer a sound database, as opposed to one that is busy or on a full disk."""


@frozen
class Saved:
    file: Path
    """The database, or the backup that stands in for it."""
    rows: list[dict[str, Any]]


def back_up(home: Home) -> None:
    """Works while Airflow runs. Raises Damaged instead of keeping a copy that is not sound."""
    folder = home.folder / "backups"
    folder.mkdir(exist_ok=True)
    name = f"{datetime.now(UTC):{_TIME}}"
    draft = folder / f"{name}.draft"
    try:
        with _opened(home.database) as database, closing(sqlite3.connect(draft)) as copy:
            database.backup(copy)
            copy.execute("pragma journal_mode = delete")
            _check(copy)
        draft.replace(folder / f"{name}.db")
    finally:
        draft.unlink(missing_ok=True)
    # A backup that was killed leaves its draft.
    for old in [*_backups(home)[_KEPT:], *(each for each in folder.glob("*.draft*") if each.name < name)]:
        old.unlink(missing_ok=True)


def damage(home: Home) -> str | None:
    """What is wrong with the database, if anything. One that has never been made is not damaged."""
    if not _backups(home) and is_unmade(home.database):
        return None
    try:
        with _opened(home.database) as database:
            _check(database)
    except Damaged as error:
        return error.problems[0].message
    return None


def set_aside(home: Home) -> Path:
    """Moves the database's files into a folder of their own, and gives it. No service may be running."""
    folder = home.folder / f"damaged-{datetime.now(UTC):{_TIME}}"
    folder.mkdir()
    for ending in ("-shm", "-wal", "-journal", ""):
        name = home.database.name + ending
        with suppress(FileNotFoundError):
            (home.folder / name).rename(folder / name)
    return folder


def restore(home: Home) -> datetime | None:
    """Puts the newest sound backup in the database's place, and gives its time."""
    for backup in _backups(home):
        with suppress(Damaged):
            with _opened(backup) as database:
                _check(database)
            shutil.copyfile(backup, home.folder / "restoring").replace(home.database)
            return datetime.strptime(backup.stem, _TIME).replace(tzinfo=UTC)
    return None


def saved_rows(home: Home, table: str, database: Path | None = None) -> Saved | None:
    """The rows of a small table, from a backup where the database cannot give them. None if they are lost."""
    database, backups = database or home.database, _backups(home)
    if not backups and is_unmade(database):
        return Saved(database, [])
    for file in (database, *backups):
        with suppress(Damaged), _opened(file) as opened:
            if _has_table(opened, table):
                opened.row_factory = sqlite3.Row
                return Saved(file, [dict(row) for row in opened.execute(f"select * from {table}")])
            if not backups:  # it is being set up
                return Saved(file, [])
    return None


def copy_saved_rows(home: Home, target: Path, source: Path | None = None) -> bool:
    """Gives a new database the project's connections and variables. False if the connections are lost."""
    found = {table: saved_rows(home, table, source) for table in _ENTERED_BY_USERS}
    with _opened(target) as database, database:
        for table, saved in found.items():
            for row in saved.rows if saved else ():
                columns = ", ".join(f'"{name}"' for name in row)
                database.execute(
                    f"insert into {table} ({columns}) values ({', '.join('?' * len(row))})", [*row.values()]
                )
    return found["connection"] is not None


def warehouse_was_elsewhere(home: Home) -> bool:
    """Whether pipelines have run with no sign of where to, so that a connection in Airflow must have named it."""
    project = home.project
    has_run = any(home.logs.glob("dag_id=*")) or any(project.state_folder.glob("store/*/runs"))
    return has_run and not (os.environ.get(variable_for(WAREHOUSE)) or (project.root / EMBEDDED_WAREHOUSE).exists())


def _backups(home: Home) -> list[Path]:
    """The newest first."""
    return sorted(home.folder.glob("backups/[0-9]*.db"), reverse=True)


def is_unmade(file: Path) -> bool:
    with suppress(Damaged), _opened(file) as database:
        return not _has_table(database, "alembic_version")
    return not file.exists()


def _has_table(database: sqlite3.Connection, name: str) -> bool:
    return database.execute("select 1 from sqlite_master where name = ?", [name]).fetchone() is not None


def _check(database: sqlite3.Connection) -> None:
    [(verdict,)] = database.execute("pragma integrity_check(1)")
    if verdict != "ok":
        raise Damaged(verdict.splitlines()[-1])
    if not _has_table(database, "alembic_version"):
        raise Damaged("it is empty")


@contextmanager
def _opened(file: Path) -> Iterator[sqlite3.Connection]:
    if not file.exists():
        raise Damaged("it is gone")
    try:
        with closing(sqlite3.connect(f"{file.as_uri()}?mode=rw", uri=True, timeout=30)) as database:
            yield database
    except (sqlite3.Error, UnicodeDecodeError) as error:
        # Bytes that are no text, where text should be, come with no code.
        code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT)
        if code & 0xFF in _SIGNS_OF_DAMAGE:
            raise Damaged(str(error)) from None
        raise Failed(f"Airflow's database cannot be used: {error}.", where=str(file)) from None
