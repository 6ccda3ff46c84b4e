"""What must be there before the services start. Doing it again changes nothing that a user has set since."""

import json
import os
import sys

import psycopg
from airflow.__main__ import main as airflow
from airflow.configuration import conf
from airflow.models.connection import Connection
from airflow.utils.session import create_session
from psycopg import sql
from sqlalchemy import URL, make_url, select

from loadstone.airflow_home.home import USER
from loadstone.connections import WAREHOUSE
from loadstone.local_airflow.container.settings import ADMIN_PASSWORD, WAREHOUSE_PASSWORD


def prepare(mail_catcher: str | None = None) -> None:
    """The connections go into Airflow's database, which is asked last, so those of the project win."""
    _airflow("db", "migrate")
    person = ["--firstname", "Airflow", "--lastname", "Admin", "--email", f"{USER}@localhost"]
    _airflow("users", "create", "-u", USER, "--role", "Admin", *person, "--password", os.environ[ADMIN_PASSWORD])
    connections = [_make_warehouse(make_url(conf.get("database", "sql_alchemy_conn")))]
    if mail_catcher:
        host, _, port = mail_catcher.partition(":")
        extra = {"disable_ssl": True, "disable_tls": True, "from_email": "loadstone@example.com"}
        connections.append(Connection("smtp_default", "smtp", host=host, port=int(port), extra=json.dumps(extra)))
    with create_session() as session:
        present = set(session.scalars(select(Connection.conn_id)))
        session.add_all(each for each in connections if each.conn_id not in present)


def _airflow(*arguments: str) -> None:
    sys.argv = ["airflow", *arguments]
    airflow()


def _make_warehouse(server: URL) -> Connection:
    """A database beside Airflow's, with an owner who may not enter that one."""
    name, password = sql.Identifier(WAREHOUSE), os.environ[WAREHOUSE_PASSWORD]
    address = server.set(drivername="postgresql").render_as_string(hide_password=False)
    with psycopg.connect(address, autocommit=True) as database:
        if not database.execute("select from pg_roles where rolname = %s", [WAREHOUSE]).rowcount:
            database.execute(sql.SQL("create role {} login password {}").format(name, password))
        if not database.execute("select from pg_database where datname = %s", [WAREHOUSE]).rowcount:
            database.execute(sql.SQL("grant {} to current_user").format(name))  # on RDS nobody is a superuser
            database.execute(sql.SQL("create database {0} owner {0}").format(name))
        database.execute(sql.SQL("revoke all on database {} from public").format(sql.Identifier(database.info.dbname)))
    return Connection(
        WAREHOUSE,
        "postgres",
        host=server.host,
        port=server.port,
        login=WAREHOUSE,
        password=password,
        schema=WAREHOUSE,
        extra=json.dumps(dict(server.query)),
    )
