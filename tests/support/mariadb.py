"""A throwaway MariaDB on loopback."""

import os
import subprocess
import tempfile
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import pymysql
import pytest
from pymysql.constants import CLIENT

from support.programs import free_port, require, wait_until

PASSWORD = "dummy/pass word"


class MariaDb:
    """It knows the zone Europe/London by name, and no other: a server as it is installed knows none."""

    def __init__(self, port):
        self.port = port

    def execute(self, sql, database=None):
        """Act as the server's owner would."""
        options = {"user": "root", "database": database, "autocommit": True, "client_flag": CLIENT.MULTI_STATEMENTS}
        with pymysql.connect(host="127.0.0.1", port=self.port, ssl_disabled=True, **options) as session:
            cursor = session.cursor()
            cursor.execute(sql)
            rows = cursor.fetchall()
            while cursor.nextset():
                rows = cursor.fetchall()
            return rows

    def answers(self):
        with suppress(pymysql.OperationalError):
            return self.execute("select 1")

    def database(self):
        """The name of an empty database, and a connection to it."""
        name = f"test_{uuid.uuid4().hex}"
        self.execute(f"create database {name} character set utf8mb4")
        fields = {"host": "127.0.0.1", "port": self.port, "login": "reader", "password": PASSWORD, "schema": name}
        return name, {"conn_type": "mysql", **fields}


@contextmanager
def running_mariadb():
    programs = ("mariadb-install-db", "mariadbd", "mariadb-tzinfo-to-sql")
    install, daemon, zones = (require(name, "mariadb-server") for name in programs)
    server = MariaDb(free_port())
    with tempfile.TemporaryDirectory(prefix="loadstone-mariadb-") as folder:
        shared = ["--no-defaults", f"--datadir={folder}/data", "--innodb-log-file-size=8M", "--skip-name-resolve"]
        shared += ["--innodb-flush-method=nosync", *(["--user=root"] if os.geteuid() == 0 else [])]
        first_time = ["--auth-root-authentication-method=normal", "--skip-test-db"]
        subprocess.run([install, *shared, *first_time], check=True, capture_output=True)
        address = ["--bind-address=127.0.0.1", f"--port={server.port}", f"--socket={folder}/socket"]
        log = Path(folder, "log")
        with subprocess.Popen([daemon, *shared, *address, f"--log-error={log}"], stderr=subprocess.DEVNULL) as process:
            try:
                wait_until(lambda: process.poll() is not None or server.answers(), "MariaDB")
                assert process.poll() is None, log.read_text()
                server.execute(f"create user reader identified by '{PASSWORD}'; grant all on *.* to reader")
                london = [zones, "--skip-write-binlog", "/usr/share/zoneinfo/Europe/London", "Europe/London"]
                server.execute(subprocess.run(london, check=True, capture_output=True, text=True).stdout, "mysql")
                yield server
            finally:
                process.kill()


@pytest.fixture(scope="session")
def mariadb_server():
    with running_mariadb() as server:
        yield server
