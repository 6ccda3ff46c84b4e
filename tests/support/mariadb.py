"""A throwaway MariaDB on loopback, or with `--services` a MySQL."""

import os
import re
import subprocess
import tempfile
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import pymysql
import pytest
from pymysql.constants import CLIENT

from support.programs import free_port, require, service, wait_until
from support.standins import serving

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

    def prepare(self):
        self.execute(f"create user reader identified by '{PASSWORD}'; grant all on *.* to reader")
        zones = require("mariadb-tzinfo-to-sql", "mariadb-server")
        london = [zones, "--skip-write-binlog", "/usr/share/zoneinfo/Europe/London", "Europe/London"]
        printed = subprocess.run(london, check=True, capture_output=True, text=True).stdout
        # Only the statements that MySQL knows too.
        self.execute("".join(re.findall(r"^(?:INSERT INTO|SET @time_zone_id)[^;]*;", printed, re.M)), "mysql")

    def database(self):
        """The name of an empty database, and a connection to it."""
        name = f"test_{uuid.uuid4().hex}"
        self.execute(f"create database {name} character set utf8mb4")
        fields = {"host": "127.0.0.1", "port": self.port, "login": "reader", "password": PASSWORD, "schema": name}
        return name, {"conn_type": "mysql", **fields}


def _tls_options(certificate):
    """The certificate also vouches for a client that shows it."""
    return [f"--ssl-ca={certificate.path}", f"--ssl-cert={certificate.path}", f"--ssl-key={certificate.key_path}"]


@contextmanager
def running_mariadb(certificate=None):
    install, daemon = (require(name, "mariadb-server") for name in ("mariadb-install-db", "mariadbd"))
    server = MariaDb(free_port())
    with tempfile.TemporaryDirectory(prefix="loadstone-mariadb-") as folder:
        shared = ["--no-defaults", f"--datadir={folder}/data", "--innodb-log-file-size=8M", "--skip-name-resolve"]
        shared += ["--innodb-flush-method=nosync", *(["--user=root"] if os.geteuid() == 0 else [])]
        first_time = ["--auth-root-authentication-method=normal", "--skip-test-db"]
        subprocess.run([install, *shared, *first_time], check=True, capture_output=True)
        address = ["--bind-address=127.0.0.1", f"--port={server.port}", f"--socket={folder}/socket"]
        address += _tls_options(certificate) if certificate else []
        log = Path(folder, "log")
        with subprocess.Popen([daemon, *shared, *address, f"--log-error={log}"], stderr=subprocess.DEVNULL) as process:
            try:
                wait_until(lambda: process.poll() is not None or server.answers(), "MariaDB")
                assert process.poll() is None, log.read_text()
                server.prepare()
                yield server
            finally:
                process.kill()


@contextmanager
def running_mysql(services, certificate=None):
    server = MariaDb(free_port())
    with tempfile.TemporaryDirectory(prefix="loadstone-mysql-") as folder:
        daemon = [*service(services, "mysqld"), "--no-defaults", f"--datadir={folder}/data", "--user=root"]
        daemon += ["--innodb-use-native-aio=off", "--innodb-flush-method=nosync", "--skip-log-bin"]
        subprocess.run([*daemon, "--initialize-insecure"], check=True, capture_output=True)
        address = ["--bind-address=127.0.0.1", f"--port={server.port}", f"--socket={folder}/socket", "--mysqlx=off"]
        tls = _tls_options(certificate) if certificate else ["--tls-version="]
        with serving([*daemon, *address, *tls], server.port):
            wait_until(server.answers, "MySQL")
            server.prepare()
            yield server


def running_server(config, certificate=None):
    services = config.getoption("services")
    return running_mysql(services, certificate) if services else running_mariadb(certificate)


@pytest.fixture(scope="session")
def mariadb_server(pytestconfig):
    with running_server(pytestconfig) as server:
        yield server
