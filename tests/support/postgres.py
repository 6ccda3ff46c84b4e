"""A throwaway PostgreSQL on loopback."""

import os
import shutil
import subprocess
import tempfile
import uuid
from contextlib import contextmanager
from pathlib import Path

import psycopg

from support.programs import free_port, require


class PostgresServer:
    def __init__(self, *, durable=False, parent=None, certificate=None):
        installed = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
        self._programs = Path(require("initdb", "postgresql", *installed)).parent
        # PostgreSQL refuses to run as root.
        self._user = "nobody" if os.geteuid() == 0 else None
        self._options = "" if durable else "-c fsync=off -c synchronous_commit=off -c full_page_writes=off"
        self.folder = Path(tempfile.mkdtemp(prefix="loadstone-postgres-", dir=parent))
        self.port = free_port()
        self._certificate = certificate

    def __enter__(self):
        if self._user:
            shutil.chown(self.folder, self._user)
        self._call("initdb", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--locale=C", "--no-sync")
        if self._certificate:
            self._options += " -c ssl=on"
            for file, name in ((self._certificate.path, "server.crt"), (self._certificate.key_path, "server.key")):
                shutil.copy(file, self.folder / name).chmod(0o600)
                shutil.chown(self.folder / name, self.folder.stat().st_uid)
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def start(self):
        options = f"-h 127.0.0.1 -p {self.port} -k '' -c max_prepared_transactions=4 {self._options}"
        self._call("pg_ctl", "-l", self.folder / "log", "-o", options, "-w", "start")

    def stop(self):
        self._call("pg_ctl", "-m", "immediate", "-w", "stop")

    def url(self, database="postgres"):
        return f"postgresql://postgres@127.0.0.1:{self.port}/{database}"

    @contextmanager
    def database(self):
        name = f"test_{uuid.uuid4().hex}"
        execute(self.url(), f"create database {name}")
        try:
            yield self.url(name)
        finally:
            execute(self.url(), f"drop database {name} with (force)")

    @contextmanager
    def standby(self):
        """A server that follows this one."""
        copy = PostgresServer()
        try:
            if self._user:
                shutil.chown(copy.folder, self._user)
            copy._call("pg_basebackup", "-d", self.url(), "--write-recovery-conf", "--checkpoint=fast", "--no-sync")
            copy.start()
            try:
                yield copy
            finally:
                copy.stop()
        finally:
            shutil.rmtree(copy.folder)

    def _call(self, program, *arguments):
        command = [self._programs / program, "-D", self.folder, *arguments]
        subprocess.run(command, user=self._user, cwd=self.folder, check=True, capture_output=True)


def execute(url, sql):
    """Act as the database's owner would."""
    with psycopg.connect(url, autocommit=True) as connection:
        result = connection.execute(sql)
        return result.fetchall() if result.description else None
