"""Publishes files. Their ledger is in the store.

A file is first committed to the ledger, and then copied into place. Whoever finds a file that is committed but not
in place copies it, so a crash between the two can neither lose its rows nor write them twice.
"""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from loadstone.errors import Failed
from loadstone.ledger import LEDGER_FORMAT, Delivery, Entry, check_format
from loadstone.records import Stored
from loadstone.spec import templates
from loadstone.spec.outputs import Output
from loadstone.storage import Location
from loadstone.store import Folder, Store
from loadstone.windows import Window

_REMEMBERED_FILES = 1000
_KEPT_VERSIONS = 50


class Edition(Stored):
    """The content that one path has, or is about to get."""

    output: str = ""
    batch: str
    window: Window
    read_at: datetime
    staged: str
    """Where the content is, from the folder of the pipeline's runs."""
    connection: str | None
    in_place: bool = False


class FileLedger(Stored):
    format: int = LEDGER_FORMAT
    version: int = 0
    editions: dict[str, Edition] = {}
    """By the file's path."""
    deliveries: dict[str, dict[str, Delivery]] = {}
    """By output, for those that read an `only_new` source."""
    produced: dict[str, int] = {}
    """How many rows each output last built."""

    def entry(self, output: str) -> Entry:
        return Entry(None, self.deliveries.get(output, {}))


@dataclass(frozen=True)
class FilePublisher:
    store: Store
    outputs: Mapping[str, Output]
    locate: Callable[[str, str | None], Location]
    """Gives the place of a path, with a connection."""

    @property
    def _folder(self) -> Folder:
        return self.store.folder / "ledger"

    def ledger(self) -> FileLedger:
        while names := self._folder.names():
            if text := self._folder.read_bytes(names[-1]):
                check_format(json.loads(text)["format"], LEDGER_FORMAT, f"The ledger of `{self.store.pipeline}`")
                return self._without_abandoned(FileLedger.model_validate_json(text))
        return FileLedger()

    def commit(self, ledger: FileLedger) -> bool:
        """Write the version after the one that `ledger` was read at. False if another run was first."""
        newest = sorted(ledger.editions.items(), key=lambda item: (not item[1].in_place, item[1].read_at))
        version = ledger.version + 1
        following = ledger.model_copy(update={"version": version, "editions": dict(newest[-_REMEMBERED_FILES:])})
        # Old versions are deleted, so the name being free does not alone prove that this is the next one.
        names = self._folder.names()
        if names and names[-1] != _name(ledger.version):
            return False
        try:
            self._folder.write(_name(version), following, only_if_absent=True)
        except FileExistsError:
            return False
        for name in names[:-_KEPT_VERSIONS]:
            self._folder.remove(name)
        return True

    def deliver(self, scratch: Path) -> set[str]:
        """Put every committed file in place, and again if a later edition was committed meanwhile. Gives the paths."""
        copied: dict[str, str] = {}
        while True:
            ledger = self.ledger()
            due = {
                path: edition
                for path, edition in ledger.editions.items()
                if (copied[path] != edition.staged if path in copied else not edition.in_place)
            }
            for path, edition in due.items():
                self._copy(path, edition, scratch)
                copied[path] = edition.staged
            if not due and (not copied or self.commit(_marked(ledger, copied))):
                return set(copied)

    def _without_abandoned(self, ledger: FileLedger) -> FileLedger:
        """A file that never reached a place which the pipeline has since stopped naming, such as a misspelt bucket,
        must not fail every later run. Its deliveries count as new again."""
        for path, edition in [*ledger.editions.items()]:
            output = self.outputs.get(edition.output)
            place = output and (templates.render(output.file or "", edition.window), output.connection)
            if not edition.in_place and place != (path, edition.connection):
                del ledger.editions[path]
                held = ledger.deliveries.get(edition.output, {})
                ledger.deliveries[edition.output] = {it.id: it for it in held.values() if it.read_at != edition.read_at}
        return ledger

    def _copy(self, path: str, edition: Edition, scratch: Path) -> None:
        target = self.locate(path, edition.connection)
        try:
            target.files.put(self.store.runs.get(edition.staged, scratch), target.path)
        except OSError as error:
            hint = "Close any program that has it open, and check the folder's rights and free space."
            raise Failed(f"{target} cannot be written: {error.strerror or error}.", hint=hint) from error


def _marked(ledger: FileLedger, copied: Mapping[str, str]) -> FileLedger:
    editions = {
        path: edition.model_copy(update={"in_place": True}) if path in copied else edition
        for path, edition in ledger.editions.items()
    }
    return ledger.model_copy(update={"editions": editions})


def _name(version: int) -> str:
    return f"{version:012}.json"
