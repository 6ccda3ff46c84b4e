"""Destinations commit planned changes together with their ledger. The steps and `loadstone sql` open them here.

Each is registered as an entry point (docs/extending.md), and is imported only when a pipeline uses it.
"""

from pathlib import Path

from loadstone.connections import Connections
from loadstone.errors import Invalid
from loadstone.plugins import DESTINATIONS, registered
from loadstone.ports.publishing import Warehouse


def open_destination(name: str, connections: Connections, root: Path, timezone: str) -> Warehouse:
    """The destination behind the connection `name`. Raises Invalid if none is installed for the connection's type."""
    connection, installed = connections[name], registered(DESTINATIONS)
    if connection.kind not in installed:
        message = f"The connection `{name}` is of type {connection.conn_type}, which cannot take tables."
        raise Invalid(message, hint=f"Use one of: {', '.join(sorted(installed))}.")
    destination: Warehouse = installed[connection.kind].load()(connection, connections, root, timezone)
    return destination
