"""Destinations commit planned changes together with their ledger. Each is imported only when a pipeline uses it."""

from importlib import import_module
from pathlib import Path

from loadstone.connections import Connections
from loadstone.errors import Invalid
from loadstone.ports.publishing import Warehouse

MODULES = {
    "duckdb": "duckdb",
    "postgres": "postgres",
    "bigquery": "bigquery",
    "google_cloud_platform": "bigquery",
    "redshift": "redshift",
}
"""The module of each connection type. Naming one here enrols it in the conformance suite."""


def open_destination(name: str, connections: Connections, root: Path, timezone: str) -> Warehouse:
    connection = connections[name]
    if connection.kind not in MODULES:
        message = f"The connection `{name}` is of type {connection.conn_type}, which cannot take tables."
        raise Invalid(message, hint=f"Use one of: {', '.join(MODULES)}.")
    module = import_module(f"{__name__}.{MODULES[connection.kind]}")
    destination: Warehouse = module.open_destination(connection, connections, root, timezone)
    return destination
