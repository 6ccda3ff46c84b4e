"""Files on disk, in buckets and on SFTP servers, behind one small face."""

import os
from pathlib import Path

from loadstone.connections import Connections
from loadstone.storage.local import LocalFiles
from loadstone.storage.location import FileInfo, Files, Location

__all__ = ["FileInfo", "Files", "Location", "locate"]


def locate(address: str, root: Path, connections: Connections, connection: str | None = None) -> Location:
    """Where an address points. A relative path starts at `root`."""
    return Location(LocalFiles(root), os.path.normpath(Path(address).expanduser()).replace(os.sep, "/"))
