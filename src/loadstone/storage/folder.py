"""A folder of JSON values and files, on any file system. The store and the ledger of files are made of these."""

from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from loadstone.frozen import frozen
from loadstone.storage.local import LocalFiles
from loadstone.storage.location import Location
from loadstone.stored import Stored

S = TypeVar("S", bound=Stored)


@frozen
class Folder:
    """Names are relative to it."""

    location: Location

    def __truediv__(self, name: str) -> "Folder":
        return Folder(self.location / name)

    @property
    def local_path(self) -> Path | None:
        files = self.location.file_system
        return files.root / self.location.path if isinstance(files, LocalFiles) else None

    def made_locally(self) -> Path | None:
        """Scratch files are made here if it is on this machine, so that keeping one costs only a rename."""
        files, path = self.location.file_system, self.local_path
        if path and isinstance(files, LocalFiles):
            files.make_folder(path)
        return path

    def names(self) -> list[str]:
        return self.location.file_system.children(self.location.path)

    def read(self, name: str, model: type[S]) -> S | None:
        text = self.read_bytes(name)
        return None if text is None else model.model_validate_json(text)

    def read_bytes(self, name: str) -> bytes | None:
        with suppress(FileNotFoundError):
            return self.location.file_system.read(self._path(name))
        return None

    def write(self, name: str, value: Stored, *, only_if_absent: bool = False) -> None:
        self.location.file_system.write(
            self._path(name), value.model_dump_json().encode(), only_if_absent=only_if_absent
        )

    def put(self, local: Path, name: str) -> str:
        """Move a local file in, and give its name back."""
        self.location.file_system.put(local, self._path(name), move=True)
        return name

    def get(self, name: str, scratch: Path) -> Path:
        return self.location.file_system.get(self._path(name), scratch)

    def remove(self, name: str) -> None:
        self.location.file_system.remove(self._path(name))

    def _path(self, name: str) -> str:
        return (self.location / name).path
