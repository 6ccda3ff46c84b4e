"""`Files` for sftp:// addresses. A path starts with `/`, or with `/~/` for the user's home."""

import io
import posixpath
import stat
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote, urlsplit

from loadstone.connections import Connection, Connections
from loadstone.errors import Failed, Invalid
from loadstone.frozen import frozen
from loadstone.masking import mask
from loadstone.storage.location import FileInfo, Location
from loadstone.storage.remote import RemoteFiles, connection_for, shared_client
from loadstone.storage.ssh import SSH_PORT, SftpSession

_DEFAULT = "sftp_default"
_PREFETCHED_BLOCKS = 64


def locate(address: str, connections: Connections, name: str | None) -> Location:
    authority, _, path = address.partition("/")
    hint = "Write sftp://host/path, or sftp:///path for the connection's host, and put the login in the connection."
    try:
        parts = urlsplit(f"//{authority}")
        host, port = parts.hostname, parts.port
    except ValueError:
        raise Invalid("An sftp:// address cannot be read.", hint=hint) from None
    if parts.password:
        raise Invalid("An sftp:// address must not hold a password.", hint=hint)
    connection = connection_for(connections, name, _DEFAULT, ["sftp"])
    own_host, own_port = (connection.host or host or "").lower(), connection.port or SSH_PORT
    if connection.host and (host or own_host, port or own_port) != (own_host, own_port):
        if name:
            raise Invalid(f"The connection `{name}` is for {own_host}:{own_port}, not for {authority}.", hint=hint)
        connection = Connection(_DEFAULT, "sftp")  # its login is for another server
    if not (host or connection.host):
        raise Invalid("An sftp:// address names no host, and no connection does.", hint=hint)
    login = unquote(parts.username) if parts.username else connection.login
    connection = replace(connection, host=connection.host or host, port=port or connection.port, login=login)
    return Location(SftpFiles(connection, authority), posixpath.normpath(f"/{path.lstrip('/')}"))


@frozen
class SftpFiles(RemoteFiles):
    connection: Connection
    authority: str
    """The host as the address spells it."""
    hint = "Check that the server is up, the login of its connection, and that user's rights."

    def label(self, path: str) -> str:
        return f"sftp://{self.authority}{path}"

    def _session(self) -> AbstractContextManager[Any]:
        session: SftpSession = shared_client(SftpSession, self.connection)
        return session.held()

    def _stat(self, path: str) -> FileInfo | None:
        with self._session() as sftp:
            entry = _entry(path, _status(sftp, path))
        return entry if isinstance(entry, FileInfo) else None

    def _list(self, folder: str, prefix: str = "") -> Iterator[FileInfo | str]:
        entries = []
        with self._session() as sftp, suppress(FileNotFoundError):
            for found in self._listing(sftp, folder):
                path = folder + found.filename
                entries.append(_entry(path, _status(sftp, path) if stat.S_ISLNK(found.st_mode) else found))
        return filter(None, entries)

    def _listing(self, sftp: Any, folder: str) -> list[Any]:
        try:
            return list(sftp.listdir_attr(_remote(folder)))
        except UnicodeDecodeError as error:  # paramiko then gives none of the names
            name = error.object.decode(errors="backslashreplace")
            message = f"{self.label(folder)} cannot be listed, as the name {name} in it is not in UTF-8."
            raise Failed(mask(message), hint="Have that file renamed, or moved away.") from None

    def _tree(self, folder: str) -> Iterator[FileInfo]:
        for entry in self._list(folder):
            yield from self._tree(entry) if isinstance(entry, str) else [entry]

    def _read(self, path: str) -> bytes:
        with self._session() as sftp, sftp.open(_remote(path), "rb") as file:
            return bytes(file.read())

    def _download(self, path: str, local: Path) -> None:
        with self._session() as sftp:
            sftp.get(_remote(path), str(local), max_concurrent_prefetch_requests=_PREFETCHED_BLOCKS)

    def _write(self, path: str, data: bytes, *, only_if_absent: bool) -> None:
        self._send(io.BytesIO(data), path, only_if_absent=only_if_absent)

    def _upload(self, local: Path, path: str) -> None:
        with local.open("rb") as content:
            self._send(content, path, only_if_absent=False)

    def _send(self, content: IO[bytes], path: str, *, only_if_absent: bool) -> None:
        """A hidden draft beside the target takes its name once it is whole."""
        folder = posixpath.dirname(path)
        draft = _remote(posixpath.join(folder, f".{uuid.uuid4().hex}.draft"))
        with self._session() as sftp:
            _make_folder(sftp, folder)
            try:
                sftp.putfo(content, draft)
                _rename(sftp, draft, path, only_if_absent=only_if_absent)
            except BaseException:
                with suppress(Exception):
                    sftp.remove(draft)
                raise

    def _remove(self, path: str) -> None:
        with self._session() as sftp, suppress(FileNotFoundError):
            if not stat.S_ISDIR(sftp.lstat(_remote(path)).st_mode):
                sftp.remove(_remote(path))
                return
            for name in sftp.listdir(_remote(path)):
                self._remove(f"{path}/{name}")
            sftp.rmdir(_remote(path))


def _remote(path: str) -> str:
    return f".{path[2:]}" if path == "/~" or path.startswith("/~/") else path


def _status(sftp: Any, path: str) -> Any:
    try:
        return sftp.stat(_remote(path))
    except FileNotFoundError:
        return None


def _entry(path: str, status: Any) -> FileInfo | str | None:
    if status and stat.S_ISDIR(status.st_mode):
        return f"{path}/"
    if status and stat.S_ISREG(status.st_mode):
        return FileInfo(path, status.st_size, f"{status.st_mtime}-{status.st_size}")
    return None


def _make_folder(sftp: Any, folder: str) -> None:
    if folder == "/" or _status(sftp, folder):
        return
    _make_folder(sftp, posixpath.dirname(folder))
    try:
        sftp.mkdir(_remote(folder))
    except OSError:
        if not _status(sftp, folder):  # otherwise another run has just made it
            raise


def _rename(sftp: Any, draft: str, path: str, *, only_if_absent: bool) -> None:
    """SFTP's own rename never replaces a file. OpenSSH's extension does, in one step."""
    try:
        sftp.rename(draft, _remote(path))
    except OSError:
        if not _status(sftp, path):
            raise
        if only_if_absent:
            raise FileExistsError(path) from None
        sftp.posix_rename(draft, _remote(path))
