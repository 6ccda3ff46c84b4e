"""The ledger of a pipeline's file outputs: numbered versions in the store, each of which is written only once."""

import json
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from loadstone.errors import Refused
from loadstone.ledger import LEDGER_FORMAT, Amendment, Delivery, Edition, Entry, check_format
from loadstone.ports.publishing import PutFile
from loadstone.records import Stored
from loadstone.storage.folder import Folder

_REMEMBERED_FILES = 1000
_KEPT_VERSIONS = 50
_NAME = re.compile(r"[0-9]{12}\.json")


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
        return Entry(None, self.deliveries.get(output, {}), self.editions, self.produced)

    def amended(self, puts: Sequence[PutFile], amendments: Mapping[str, Amendment]) -> "FileLedger":
        """No file's delivery is ever dropped, since nothing takes back a file that was written."""
        deliveries = {name: self.deliveries.get(name, {}) | each.put for name, each in amendments.items()}
        return self.model_copy(
            update={
                "editions": self.editions | {put.path: put.edition for put in puts},
                "deliveries": self.deliveries | deliveries,
                "produced": self.produced | {put.output: put.count for put in puts},
            }
        )

    def with_in_place(self, paths: Collection[str]) -> "FileLedger":
        placed = {path: it.model_copy(update={"in_place": True}) for path, it in self.editions.items() if path in paths}
        return self.model_copy(update={"editions": self.editions | placed})


@dataclass(frozen=True)
class Versions:
    folder: Folder

    def newest(self) -> FileLedger:
        """Raises Refused if it is damaged: going back to an earlier one could write some rows twice."""
        names = self._names()
        while names:
            text = self.folder.read_bytes(names[-1])
            if text is None and (later := self._names()) != names:  # other runs have moved on, and cleared it away
                names = later
                continue
            place = str(self.folder.location / names[-1])
            try:
                check_format(json.loads(text or "")["format"], LEDGER_FORMAT, f"The ledger {place}")
                ledger = FileLedger.model_validate_json(text or "")
            except (ValueError, KeyError, TypeError):
                hint = (
                    "Restore it. Or delete it to go on from the one before, and check the last run's files for repeats."
                )
                raise Refused("The ledger of the file outputs is empty or damaged.", hint=hint, where=place) from None
            return ledger.model_copy(update={"version": int(names[-1].partition(".")[0])})
        return FileLedger()

    def commit(self, ledger: FileLedger) -> bool:
        """Writes the version after the one that `ledger` was read at. False if another run was first."""
        newest = sorted(ledger.editions.items(), key=lambda item: (not item[1].in_place, item[1].read_at))
        version = ledger.version + 1
        following = ledger.model_copy(update={"version": version, "editions": dict(newest[-_REMEMBERED_FILES:])})
        # Old versions are deleted, so the name being free does not alone prove that this is the next one.
        names = self._names()
        if names and names[-1] != _name(ledger.version):
            return False
        try:
            self.folder.write(_name(version), following, only_if_absent=True)
        except FileExistsError:
            return False
        for name in names[:-_KEPT_VERSIONS]:
            self.folder.remove(name)
        return True

    def _names(self) -> list[str]:
        """An editor's backup or a copy beside them is no version."""
        return [name for name in self.folder.names() if _NAME.fullmatch(name)]


def _name(version: int) -> str:
    return f"{version:012}.json"
