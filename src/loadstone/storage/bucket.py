"""What S3 and Google Cloud Storage share. A path is a bucket's name, a `/` and a key."""

import mimetypes
import re
import uuid
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

from loadstone.connections import Connection
from loadstone.errors import Failed, Invalid
from loadstone.storage.location import FileInfo, Location
from loadstone.storage.remote import RemoteFiles

WRITER = "loadstone-writer"
"""The metadata by which a conditional write knows its own object."""
CHUNK_BYTES = 16 * 2**20


@dataclass(frozen=True)
class BucketFiles(RemoteFiles):
    connection: Connection
    scheme: ClassVar[str]

    @abstractmethod
    def _keys(self, prefix: str, *, deep: bool) -> Iterator[FileInfo | str]:
        """Every page of a listing. Unless it is deep, the keys of a folder are given as that folder."""

    @abstractmethod
    def _put_bytes(self, path: str, data: bytes, writer: str | None) -> None:
        """With a `writer`, raise FileExistsError rather than replace an object."""

    @abstractmethod
    def _writer_of(self, path: str) -> str | None: ...

    @abstractmethod
    def _delete(self, paths: Sequence[str]) -> None: ...

    def at(self: Self, path: str) -> Location:
        if not re.fullmatch(r"[A-Za-z0-9][\w.-]*", split(path)[0]):
            hint = f"Write {self.scheme}://bucket/path, and put the login in a connection."
            raise Invalid(f"A {self.scheme}:// address must start with the name of one bucket.", hint=hint)
        return Location(self, path.rstrip("/"))

    def label(self, path: str) -> str:
        return f"{self.scheme}://{path}"

    def _list(self, folder: str, prefix: str = "") -> Iterator[FileInfo | str]:
        return self._keys(folder + prefix, deep=False) if folder else iter(())

    def _tree(self, folder: str) -> Iterator[FileInfo]:
        return (each for each in self._keys(folder, deep=True) if isinstance(each, FileInfo))

    def _write(self, path: str, data: bytes, *, only_if_absent: bool) -> None:
        writer = uuid.uuid4().hex if only_if_absent else None
        try:
            self._put_bytes(path, data, writer)
        except FileExistsError:
            # When an answer is lost the client sends the request again, and runs into its own object.
            if not writer or self._writer_of(path) != writer:
                raise

    def _remove(self, path: str) -> None:
        self._delete([*(each.path for each in self._tree(f"{path}/")), *([path] if self._stat(path) else [])])

    def _no_bucket(self, path: str) -> Failed:
        return Failed(f"There is no bucket {self.label(split(path)[0])}.", hint="Check its name, or create it.")


def split(path: str) -> tuple[str, str]:
    bucket, _, key = path.partition("/")
    return bucket, key


def content_type(path: str) -> str:
    kind, packing = mimetypes.guess_type(path)
    return kind if kind and not packing else "application/octet-stream"
