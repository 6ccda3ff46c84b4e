"""`Files`, the protocol that each file system implements, and `Location`, a path in one."""

from pathlib import Path
from typing import Protocol

from loadstone.frozen import frozen


@frozen
class FileInfo:
    path: str
    size: int
    version: str
    """Changes whenever the file is written: its time of change, or its ETag."""


class FileSystem(Protocol):
    """One file system. Paths are whole and use `/`. A missing file raises FileNotFoundError."""

    def find(self, pattern: str) -> list[FileInfo]:
        """The files that a path or a glob names, freshly listed and sorted."""

    def children(self, folder: str) -> list[str]:
        """The sorted names in a folder. A missing folder has none."""

    def read(self, path: str) -> bytes: ...

    def write(self, path: str, data: bytes, *, only_if_absent: bool = False) -> None:
        """Whole or not at all. With `only_if_absent`, one of several racers wins, and the rest get FileExistsError."""

    def put(self, local: Path, path: str, *, move: bool = False) -> None:
        """Copy a local file in, whole or not at all. With `move`, the local one may be used up."""

    def get(self, path: str, scratch: Path) -> Path:
        """A local file with this content, to be read only: the file itself, or a copy in `scratch`."""

    def remove(self, path: str) -> None:
        """Delete a file, or a folder with all in it, if it is there."""

    def label(self, path: str) -> str:
        """The path as the user would write it."""


@frozen
class Location:
    file_system: FileSystem
    path: str

    def __truediv__(self, name: str) -> "Location":
        return Location(self.file_system, f"{self.path.rstrip('/')}/{name}")

    def __str__(self) -> str:
        return self.file_system.label(self.path)
