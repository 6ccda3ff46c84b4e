"""Finds a connection outside a task. As a process of its own, it prints the one that it is asked for."""

import sys

from airflow import settings
from airflow.configuration import ensure_secrets_loaded
from airflow.secrets.metastore import MetastoreBackend
from sqlalchemy import inspect

from loadstone.airflow.secrets_backends import connection_in
from loadstone.connections import Connection, parse_connection


def find(name: str) -> Connection | None:
    text = as_json(name)
    return parse_connection(name, text) if text else None


def as_json(name: str) -> str | None:
    """Airflow's own search takes a backend that fails for one that lacks the name, which would redirect a load."""
    for backend in ensure_secrets_loaded():
        if isinstance(backend, MetastoreBackend) and not inspect(settings.get_engine()).has_table("connection"):
            continue
        if found := connection_in(backend, name):
            return found
    return None


if __name__ == "__main__":
    try:
        print(f"\n{as_json(sys.argv[1]) or 'null'}")
    except Exception as error:
        sys.exit(f"{type(error).__name__}: {str(error).splitlines()[0]}")
