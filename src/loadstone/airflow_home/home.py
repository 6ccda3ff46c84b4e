"""The project's own Airflow home: its database, logs and secrets. This module imports no Airflow."""

import base64
import json
import os
import secrets
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import IO

from loadstone.airflow_home import settings
from loadstone.errors import Invalid
from loadstone.frozen import frozen
from loadstone.spec.project import Project

USER = "admin"
DAGS = "dags"


def require_posix(command: str) -> None:
    if sys.platform == "win32":
        hint = "Use `loadstone deploy compose` with Docker Desktop, or WSL. `loadstone run` works here as it is."
        raise Invalid(f"`loadstone {command}` needs Airflow, which does not run on Windows.", hint=hint)


def new_keys() -> dict[str, str]:
    return {
        settings.FERNET_KEY: base64.urlsafe_b64encode(secrets.token_bytes(32)).decode(),
        settings.JWT_SECRET: secrets.token_urlsafe(64),
        settings.API_SECRET: secrets.token_urlsafe(32),
    }


def _with_our_driver(url: str) -> dict[str, str]:
    """The settings for a database. For PostgreSQL, Airflow would ask for two drivers that are not installed."""
    scheme, _, rest = url.partition("://")
    if scheme == "sqlite":
        return {settings.DATABASE: settings.with_our_dialect(url)}
    if scheme not in ("postgres", "postgresql", "postgresql+psycopg"):
        return {}
    for_async = f"{settings.DATABASE}_ASYNC"
    return {
        settings.DATABASE: f"postgresql+psycopg://{rest}",
        for_async: os.environ.get(for_async, f"postgresql+psycopg_async://{rest}"),
    }


@frozen
class Home:
    project: Project

    @property
    def folder(self) -> Path:
        return self.project.state_folder / "airflow"

    @property
    def database(self) -> Path:
        return self.folder / "airflow.db"

    @property
    def uses_own_database(self) -> bool:
        """Whether Airflow's data is in `database`, and not in one that the user has named and looks after."""
        named = {os.environ.get(settings.DATABASE + way) for way in ("", "_CMD", "_SECRET")}
        return named <= {None, "", settings.with_our_dialect(f"sqlite:///{self.database}")}

    @property
    def logs(self) -> Path:
        return self.folder / "logs"

    @property
    def passwords_file(self) -> Path:
        return self.folder / "passwords.json"

    def claim(self) -> IO[str] | None:
        """The lock that `up` holds while it runs, or None if it is taken. Closing the file releases it."""
        import fcntl

        self.keys()
        lock = (self.folder / "up.lock").open("a+")
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            lock.close()
            return None
        return lock

    def is_up(self) -> bool:
        if lock := self.claim():
            lock.close()
        return lock is None

    def password(self) -> str:
        return self._kept(self.passwords_file, lambda: {USER: secrets.token_urlsafe(15)})[USER]

    def keys(self) -> dict[str, str]:
        """Made once. Without the same Fernet key, the connections in the database could not be read again."""
        return self._kept(self.folder / "keys.json", new_keys)

    def environment(self) -> dict[str, str]:
        """This process's environment, set up for Airflow. A setting that the user has made wins."""
        self.password()
        ours = {
            **settings.EVERYWHERE,
            **settings.ON_ONE_MACHINE,
            **self.keys(),
            "AIRFLOW__API__INSTANCE_NAME": self.project.root.name.replace("%", "%%"),
            "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE": str(self.passwords_file),
        }
        places = {
            "AIRFLOW_HOME": str(self.folder),
            "AIRFLOW_CONFIG": str(self.folder / "airflow.cfg"),
            "AIRFLOW__CORE__DAGS_FOLDER": str(self.project.root / DAGS),
            settings.PROJECT: str(self.project.root),
        }
        url = f"sqlite:///{self.database}" if self.uses_own_database else os.environ.get(settings.DATABASE, "")
        return ours | dict(os.environ) | places | _with_our_driver(url)

    def _kept(self, path: Path, make: Callable[[], dict[str, str]]) -> dict[str, str]:
        """Only the owner can read the file, and of two commands that race to make it, one wins."""
        if not path.exists():
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            (self.folder / ".gitignore").write_text("*\n")
            with NamedTemporaryFile("w", dir=self.folder) as draft, suppress(FileExistsError):
                json.dump(make(), draft)
                draft.flush()
                os.link(draft.name, path)
        found: dict[str, str] = json.loads(path.read_text())
        return found
