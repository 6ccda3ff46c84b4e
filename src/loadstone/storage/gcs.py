"""`Files` for gs:// addresses, through gcsfs."""

import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from loadstone import extras
from loadstone.connections import Connection, Connections
from loadstone.storage import google_login
from loadstone.storage.bucket import CHUNK_BYTES, WRITER, BucketFiles, content_type, split
from loadstone.storage.location import FileInfo, Location
from loadstone.storage.remote import connection_for, shared_client


def locate(path: str, connections: Connections, connection: str | None) -> Location:
    return GcsFiles(connection_for(connections, connection, "google_cloud_default", google_login.KINDS)).at(path)


class GcsFiles(BucketFiles):
    scheme = "gs"
    version_field = "generation"
    hint = "Check the login and rights of its connection, which is `google_cloud_default` unless you name one."

    @property
    def _client(self) -> Any:
        return shared_client(_connect, self.connection)

    def _stat(self, path: str) -> FileInfo | None:
        found = self._object(path)
        return FileInfo(path, int(found["size"]), str(found["generation"])) if found else None

    def _ls(self, folder: str, prefix: str) -> Iterable[dict[str, Any]]:
        return list(self._client.ls(folder, prefix=prefix, detail=True))

    def _read(self, path: str) -> bytes:
        return bytes(self._client.cat_file(path))

    def _download(self, path: str, local: Path) -> None:
        self._client.get_file(path, str(local), concurrency=1)

    def _put_bytes(self, path: str, data: bytes, writer: str | None) -> None:
        condition = {"mode": "create", "metadata": {WRITER: writer}} if writer else {}
        with self._in_bucket(path):
            self._client.pipe_file(path, data, content_type=content_type(path), **condition)

    def _writer_of(self, path: str) -> str | None:
        writer: str | None = (self._object(path).get("metadata") or {}).get(WRITER)
        return writer

    def _upload(self, local: Path, path: str) -> None:
        source = str(local.resolve(strict=True))
        with self._in_bucket(path):
            self._client.put_file(source, path, content_type=content_type(path), chunksize=CHUNK_BYTES)

    def _object(self, path: str) -> dict[str, Any]:
        bucket, key = split(path)
        try:
            return dict(self._client.call("GET", "b/{}/o/{}", bucket, key, json_out=True)) if key else {}
        except FileNotFoundError:
            return {}

    @contextmanager
    def _in_bucket(self, path: str) -> Iterator[None]:
        """For a listing or a write, only the bucket can be missing."""
        try:
            yield
        except FileNotFoundError:
            raise self._no_bucket(path) from None


def _connect(connection: Connection) -> Any:
    os.environ.setdefault("GCSFS_NO_TELEMETRY", "1")
    os.environ.setdefault("GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT", "false")  # it brings gRPC, which cannot survive a fork
    core = extras.require("gcsfs.core", "google")
    logging.getLogger("gcsfs").setLevel(logging.CRITICAL)  # it logs a traceback for each error that it also raises
    extra = connection.extra
    emulated = not extra and os.environ.get("STORAGE_EMULATOR_HOST")
    credentials, project = (None, None) if emulated else google_login.login(connection)
    return core.GCSFileSystem(
        project=project or "",
        token=credentials or "anon",
        endpoint_url=extra.get("gcs.endpoint"),
        requester_pays=str(extra.get("gcs.requester-pays")).lower() == "true",
        use_listings_cache=False,
        skip_instance_cache=True,
    )
