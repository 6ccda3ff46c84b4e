"""Keeps what all of a project's pipelines share and change, such as a refresh token, in the store under a lock.

A bucket has no locks. So a lock is a row of numbered claims, each of which only one writer can make. The last one
holds, until it is given up or its maker is gone.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from functools import cached_property

from loadstone.connections import Connections
from loadstone.errors import Failed
from loadstone.frozen import frozen
from loadstone.records import Process
from loadstone.spec.project import Project
from loadstone.storage.folder import Folder
from loadstone.stored import Stored
from loadstone.workspace.processes import is_alive, this_process
from loadstone.workspace.store import Store

_FOLDER = ".vault"
"""No pipeline can have this name."""
_LEASE = timedelta(minutes=3)
"""After that, a holder on another machine counts as gone. It is well over what a request for a token may take."""
_PATIENCE = 2 * _LEASE
_LOOK_EVERY = 0.1


class _Claim(Stored):
    holder: Process | None
    at: datetime

    @property
    def holds(self) -> bool:
        if not self.holder:
            return False
        alive = is_alive(self.holder, self.at)
        return datetime.now(UTC) < self.at + _LEASE if alive is None else alive


@frozen
class StoreVault:
    project: Project
    connections: Connections

    @cached_property
    def _folder(self) -> Folder:
        return Store.of(self.project, _FOLDER, self.connections).folder

    def read(self, name: str) -> bytes | None:
        return (self._folder / name).read_bytes("value")

    def write(self, name: str, data: bytes) -> None:
        place = self._folder.location / name / "value"
        place.file_system.write(place.path, data)

    @contextmanager
    def locked(self, name: str) -> Iterator[None]:
        claims, deadline = self._folder / name / "claims", time.monotonic() + _PATIENCE.total_seconds()
        while not (own := _claimed(claims)):
            if time.monotonic() > deadline:
                message = f"Another run has held the lock {claims.location} for too long."
                raise Failed(message, hint="End that run, and run again.")
            time.sleep(_LOOK_EVERY)
        try:
            yield
        finally:
            claims.write(own, _Claim(holder=None, at=datetime.now(UTC)))


def _claimed(claims: Folder) -> str | None:
    before = claims.names()
    if before and ((last := claims.read(before[-1], _Claim)) is None or last.holds):
        return None
    own = f"{int(before[-1]) + 1 if before else 0:012}"
    try:
        claims.write(own, _Claim(holder=this_process(), at=datetime.now(UTC)), only_if_absent=True)
    except FileExistsError:
        return None
    if claims.names()[-1] != own:  # that number was used, and cleared away, since the first look
        return None
    with suppress(OSError):
        for old in before:
            claims.remove(old)
    return own
