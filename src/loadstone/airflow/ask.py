"""Finds a connection outside a task. As a process of its own, it prints the one that it is asked for."""

import sys

from airflow import settings
from airflow.configuration import ensure_secrets_loaded
from airflow.secrets.metastore import MetastoreBackend
from sqlalchemy import inspect

from loadstone.connections import Connection, parse_connection


def find(name: str) -> Connection | None:
    text = _as_json(name)
    return parse_connection(name, text) if text else None


def _as_json(name: str) -> str | None:
    """Airflow's own search takes a backend that fails for one that lacks the name, which would redirect a load."""
    for backend in ensure_secrets_loaded():
        if isinstance(backend, MetastoreBackend) and not inspect(settings.get_engine()).has_table("connection"):
            continue
        if found := backend.get_connection(conn_id=name):
            return str(found.as_json())
    return None


if __name__ == "__main__":
    try:
        print(f"\n{_as_json(sys.argv[1]) or 'null'}")
    except Exception as error:
        sys.exit(f"{type(error).__name__}: {str(error).splitlines()[0]}")
