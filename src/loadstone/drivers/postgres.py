"""Connects to PostgreSQL."""

from contextlib import AbstractContextManager
from typing import Any

import psycopg

from loadstone.connections import Connection
from loadstone.drivers.reuse import borrowed
from loadstone.errors import Failed


def connect(connection: Connection) -> psycopg.Connection[Any]:
    """A session that sends no statement of its own, so that it also suits a transaction pooler."""
    try:
        return psycopg.connect(autocommit=True, prepare_threshold=None, **_settings(connection))
    except psycopg.Error as error:
        message = f"Cannot connect to `{connection.id}`: {' '.join(str(error).split())}"
        raise Failed(message, hint="Check that the server is up, and the connection's host and login.") from None


def _settings(connection: Connection) -> dict[str, Any]:
    known = {option.keyword.decode() for option in psycopg.pq.Conninfo.get_defaults()}
    return {
        "host": connection.host,
        "port": connection.port,
        "user": connection.login,
        "password": connection.password,
        "dbname": connection.schema,
        "connect_timeout": 30,
        "keepalives_idle": 60,
        "application_name": "loadstone",
        **{key: value for key, value in connection.extra.items() if key in known},
        "client_encoding": "utf8",
    }


def reusable(connection: Connection) -> AbstractContextManager[psycopg.Connection[Any]]:
    """A session that an earlier transaction has left, or else a new one."""
    return borrowed(repr(_settings(connection)), lambda: connect(connection), _answers)


def _answers(session: psycopg.Connection[Any]) -> bool:
    try:
        session.execute("select 1")
    except psycopg.Error:
        return False
    return True
