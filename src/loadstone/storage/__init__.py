"""Files on disk, in buckets and on SFTP servers. File sources, file outputs and the store start at `locate`."""

import os
import re
from importlib import import_module
from pathlib import Path

from loadstone.connections import Connections
from loadstone.errors import Invalid
from loadstone.storage.local import LocalFiles
from loadstone.storage.location import FileInfo, FileSystem, Location

__all__ = ["FileInfo", "FileSystem", "Location", "locate"]

_MODULES = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs", "sftp": "sftp"}


def locate(address: str, root: Path, connections: Connections, connection: str | None = None) -> Location:
    """Where an address points. A relative path starts at `root`. Nothing is connected to until it is used."""
    url = re.fullmatch(r"([A-Za-z][A-Za-z0-9+.-]+)://(.*)", address, re.DOTALL)
    if not url:
        return Location(LocalFiles(root), os.path.normpath(Path(address).expanduser()).replace(os.sep, "/"))
    scheme = url[1].lower()
    if scheme not in _MODULES:
        hint = "Use a path, or an address that starts with s3://, gs:// or sftp://. To read a URL, use `http:`."
        raise Invalid(f"Files cannot be reached by {scheme}://.", hint=hint)
    location: Location = import_module(f"{__name__}.{_MODULES[scheme]}").locate(url[2], connections, connection)
    return location
