"""Remembers who has been told of a run's ending, so that a second try of the alert does not tell them again."""

import hashlib
from contextlib import suppress
from dataclasses import field

from loadstone.errors import LoadstoneError
from loadstone.frozen import frozen
from loadstone.records import RunRecord
from loadstone.storage.folder import Folder
from loadstone.stored import Stored
from loadstone.workspace.manifests import Manifest
from loadstone.workspace.run import Run


@frozen
class Receipts:
    """The store may be what failed. Then nothing is remembered, since two alerts are better than none."""

    folder: Folder | None = None
    ending: str = ""
    """Differs once a step has run again, so a run that is cleared and fails anew is news."""
    told: set[str] = field(default_factory=set)
    """The receipts that this process knows of. They are digests, since a webhook's URL is a secret."""

    @classmethod
    def of(cls, run: Run, record: RunRecord) -> "Receipts":
        with suppress(OSError, LoadstoneError):
            steps = run.folder / "steps"
            tries = [manifest.at for name in steps.names() if (manifest := steps.read(name, Manifest))]
            return cls(run.folder / "alerts", f"{record.status} {max(tries, default=record.started)}")
        return cls()

    def has(self, recipient: str) -> bool:
        if self._name(recipient) in self.told:
            return True
        with suppress(OSError, LoadstoneError):
            return self.folder is not None and self.folder.read_bytes(self._name(recipient)) is not None
        return False

    def add(self, recipient: str) -> None:
        self.told.add(self._name(recipient))
        with suppress(OSError, LoadstoneError):
            if self.folder:
                self.folder.write(self._name(recipient), Stored())

    def _name(self, recipient: str) -> str:
        return hashlib.sha256(f"{self.ending} {recipient}".encode()).hexdigest()[:32]
