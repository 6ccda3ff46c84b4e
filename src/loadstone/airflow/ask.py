"""Prints one connection of the Airflow that the environment names. It runs as a process of its own."""

import sys

from airflow import settings
from airflow.configuration import ensure_secrets_loaded
from airflow.secrets.metastore import MetastoreBackend
from sqlalchemy import inspect


def answer(name: str) -> str:
    """Airflow's own search takes a backend that fails for one that lacks the name, which would redirect a load."""
    for backend in ensure_secrets_loaded():
        if isinstance(backend, MetastoreBackend) and not inspect(settings.get_engine()).has_table("connection"):
            continue
        if found := backend.get_connection(conn_id=name):
            return str(found.as_json())
    return "null"


if __name__ == "__main__":
    try:
        print(f"\n{answer(sys.argv[1])}")
    except Exception as error:
        sys.exit(f"{type(error).__name__}: {str(error).splitlines()[0]}")
