"""The ledger of a pipeline's file outputs: numbered versions in the store, each of which is written only once."""

import json
import re

from loadstone.errors import Refused
from loadstone.frozen import frozen
from loadstone.ledger import LEDGER_FORMAT, Amendment, Delivery, Edition, FileHead, check_format
from loadstone.storage.folder import Folder
from loadstone.stored import Stored

_REMEMBERED_FILES = 1000
_KEPT_VERSIONS = 50
_NAME = re.compile(r"[0-9]{12}\.json")


class PlaceLedger(Stored):
    """What has been written to one place, by whichever output."""

    head: FileHead = FileHead()
    editions: dict[str, Edition] = {}
    """By the file's key. Paths are not kept, since a setting in them may be secret."""
    deliveries: dict[str, Delivery] = {}
    """The files of an `only_new` source whose rows are there."""
    produced: dict[str, int] = {}
    """How many rows each output last built."""

    def trimmed(self) -> "PlaceLedger":
        newest = sorted(self.editions.items(), key=lambda item: (not item[1].in_place, item[1].read_at))
        return self.model_copy(update={"editions": dict(newest[-_REMEMBERED_FILES:])})


class FileLedger(Stored):
    format: int = LEDGER_FORMAT
    version: int = 0
    places: dict[str, PlaceLedger] = {}
    """By the place's key."""
    editions: dict[str, Edition] = {}
    """By the file's path. This and the next two are what no place has yet taken over from format 1."""
    deliveries: dict[str, dict[str, Delivery]] = {}
    """By output."""
    produced: dict[str, int] = {}

    def of(self, place: str) -> PlaceLedger:
        return self.places.get(place) or PlaceLedger()

    def amended(self, place: str, amendment: Amendment) -> "FileLedger":
        """No file's delivery is ever dropped, since nothing takes back a file that was written."""
        held = self.of(place)
        return self._with(place, head=amendment.file_head or held.head, deliveries=held.deliveries | amendment.put)

    def taken_back(self, place: str, amendment: Amendment) -> "FileLedger":
        """For `undo`, which takes the files back too."""
        staying = {name: it for name, it in self.of(place).deliveries.items() if name not in amendment.drop}
        return self._with(place, deliveries=staying).amended(place, amendment)

    def restored(self, place: str, file: str, edition: Edition | None, output: str, count: int | None) -> "FileLedger":
        held = self.of(place)
        editions, produced = held.editions | {file: edition}, held.produced | {output: count}
        return self._with(
            place,
            editions={key: it for key, it in editions.items() if it},
            produced={key: it for key, it in produced.items() if it is not None},
        )

    def with_edition(self, place: str, file: str, edition: Edition) -> "FileLedger":
        return self._with(place, editions=self.of(place).editions | {file: edition})

    def with_count(self, place: str, output: str, count: int) -> "FileLedger":
        return self._with(place, produced=self.of(place).produced | {output: count})

    def with_in_place(self, place: str, file: str) -> "FileLedger":
        return self.with_edition(place, file, self.of(place).editions[file].model_copy(update={"in_place": True}))

    def without_edition(self, place: str, file: str) -> "FileLedger":
        """Its deliveries count as new again."""
        held = self.of(place)
        read_at = held.editions[file].read_at
        return self._with(
            place,
            editions={key: it for key, it in held.editions.items() if key != file},
            deliveries={key: it for key, it in held.deliveries.items() if it.is_untagged or it.read_at != read_at},
        )

    def _with(self, place: str, **fields: object) -> "FileLedger":
        return self.model_copy(update={"places": self.places | {place: self.of(place).model_copy(update=fields)}})


@frozen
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
        version, places = ledger.version + 1, {key: it.trimmed() for key, it in ledger.places.items()}
        following = ledger.model_copy(update={"format": LEDGER_FORMAT, "version": version, "places": places})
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
