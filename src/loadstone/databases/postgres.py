"""Connects to PostgreSQL and begins a transaction, for the `query` source and the destination."""

from typing import Any

import psycopg

from loadstone.connections import Connection
from loadstone.errors import CannotConnect
from loadstone.sqltext import literal

_WITHOUT_VALUES = ("08", "0A", "25", "28", "2B", "3D", "3F", "40", "42", "53", "55", "57", "58")
"""The classes of SQLSTATE for connections, transactions, rights, names, syntax and resources."""


def connect(connection: Connection) -> psycopg.Connection[Any]:
    """A session that sends no statement of its own, so that it also suits a transaction pooler. Raises Failed."""
    known = {option.keyword.decode() for option in psycopg.pq.Conninfo.get_defaults()}
    connection.refuse_other_tls_extras(known)
    settings: dict[str, Any] = {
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
    try:
        return psycopg.connect(autocommit=True, prepare_threshold=None, **settings)
    except psycopg.Error as error:
        message = f"Cannot connect to `{connection.id}`: {' '.join(str(error).split())}"
        raise CannotConnect(message, hint="Check that the server is up, and the connection's host and login.") from None


def begin(timezone: str, *, read_only: bool) -> str:
    """SQL that begins a transaction in which no setting of the server's changes how values are spelt.

    A reader gets one snapshot. A writer must see what was committed while it waited for its lock.
    """
    level = "repeatable read read only" if read_only else "read committed"
    return (
        f"begin isolation level {level}; set local timezone = {literal(timezone)};"
        "set local standard_conforming_strings = on; set local extra_float_digits = 3;"
        "set local datestyle = 'ISO'; set local intervalstyle = 'postgres'"
    )


def gist_of(error: psycopg.Error) -> str:
    """What can be said of an error without a value. It is empty for the kinds whose message quotes none."""
    if not error.sqlstate or error.sqlstate[:2] in _WITHOUT_VALUES:
        return ""
    return " ".join(filter(None, [type(error).__name__, error.diag.constraint_name or error.diag.column_name]))
