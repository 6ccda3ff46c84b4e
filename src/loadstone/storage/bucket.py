"""The base of `s3.py` and `gcs.py`: it lists and deletes through fsspec. A path is a bucket's name, `/` and a key."""

import mimetypes
import re
import uuid
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, suppress
from typing import Any, ClassVar, Self

from loadstone.connections import Connection
from loadstone.errors import Failed, Invalid
from loadstone.frozen import frozen
from loadstone.storage.location import FileInfo, Location
from loadstone.storage.remote import RemoteFiles

WRITER = "loadstone-writer"
"""The metadata by which a conditional write knows its own object."""
CHUNK_BYTES = 16 * 2**20
_DELETES_AT_ONCE = 8


@frozen
class BucketFiles(RemoteFiles):
    connection: Connection
    scheme: ClassVar[str]

    version_field: ClassVar[str]
    """The field of an fsspec listing that changes whenever an object is written."""

    @property
    @abstractmethod
    def _client(self) -> Any:
        """The fsspec file system."""

    @abstractmethod
    def _in_bucket(self, path: str) -> AbstractContextManager[None]:
        """Raises Failed if the bucket is missing, which fsspec reports as it does a missing file."""

    @abstractmethod
    def _ls(self, folder: str, prefix: str) -> Iterable[dict[str, Any]]:
        """fsspec's entries for one level of a folder, whose names start with `prefix`."""

    @abstractmethod
    def _put_bytes(self, path: str, data: bytes, writer: str | None) -> None:
        """With a `writer`, raise FileExistsError rather than replace an object."""

    @abstractmethod
    def _writer_of(self, path: str) -> str | None: ...

    def at(self: Self, path: str) -> Location:
        if not re.fullmatch(r"[A-Za-z0-9][\w.-]*", split(path)[0]):
            hint = f"Write {self.scheme}://bucket/path, and put the login in a connection."
            raise Invalid(f"A {self.scheme}:// address must start with the name of one bucket.", hint=hint)
        return Location(self, path.rstrip("/"))

    def label(self, path: str) -> str:
        return f"{self.scheme}://{path}"

    def _list(self, folder: str, prefix: str = "") -> Iterator[FileInfo | str]:
        if not folder:  # an address that names a bucket and no more
            return iter(())
        prefix = prefix if prefix.strip(".") else ""  # MinIO refuses `.` and `..`, even as the start of a name
        try:
            entries = self._ls(folder, prefix)
        except FileNotFoundError:
            return self._tree(folder, prefix)  # nothing, but it fails if it is the bucket that is missing
        inside = (each for each in entries if each["name"].startswith(folder))
        return (f"{each['name']}/" if each["type"] == "directory" else self._info(each) for each in inside)

    def _tree(self, folder: str, prefix: str = "") -> Iterator[FileInfo]:
        with self._in_bucket(folder):
            found = self._client.find(folder, prefix=prefix, detail=True)
        return (self._info(each) for name, each in found.items() if name.startswith(folder) and each["type"] == "file")

    def _info(self, entry: dict[str, Any]) -> FileInfo:
        return FileInfo(entry["name"], entry["size"], str(entry[self.version_field]))

    def _write(self, path: str, data: bytes, *, only_if_absent: bool) -> None:
        writer = uuid.uuid4().hex if only_if_absent else None
        try:
            self._put_bytes(path, data, writer)
        except FileExistsError:
            # When an answer is lost the client sends the request again, and runs into its own object.
            if not writer or self._writer_of(path) != writer:
                raise

    def _remove(self, path: str) -> None:
        """fsspec's `rm` would take a name for a glob, and on S3 it passes over a key that is refused."""
        paths = [*(each.path for each in self._tree(f"{path}/")), *([path] if self._stat(path) else [])]
        with ThreadPoolExecutor(_DELETES_AT_ONCE) as threads:
            list(threads.map(self._delete, paths))

    def _delete(self, path: str) -> None:
        with suppress(FileNotFoundError):
            self._client.rm_file(path)

    def _no_bucket(self, path: str) -> Failed:
        return Failed(f"There is no bucket {self.label(split(path)[0])}.", hint="Check its name, or create it.")


def split(path: str) -> tuple[str, str]:
    bucket, _, key = path.partition("/")
    return bucket, key


def content_type(path: str) -> str:
    kind, packing = mimetypes.guess_type(path)
    return kind if kind and not packing else "application/octet-stream"
