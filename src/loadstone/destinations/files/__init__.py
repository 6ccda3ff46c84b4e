"""The destination of `file` outputs. Each output is a target, and the store has a ledger for each place.

A file is first committed to the ledger, and then copied into place. Whoever finds a file that is committed but not
in place copies it, so a crash between the two can neither lose its rows nor write them twice.
"""

import filecmp
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from datetime import datetime

from loadstone.destinations.files.format_1 import sorted_into_places
from loadstone.destinations.files.ledger import FileLedger, PlaceLedger, Versions
from loadstone.destinations.files.place import Place
from loadstone.differences import Difference
from loadstone.errors import Blocked, Failed
from loadstone.frozen import frozen
from loadstone.ledger import Edition, Entry
from loadstone.ports.publishing import (
    Effect,
    LedgerMoved,
    Provenance,
    Publication,
    PutFile,
    Rehearsal,
    RestoreFile,
    TargetState,
)
from loadstone.rows import engine
from loadstone.spec.outputs import Output
from loadstone.spec.reach import Reach
from loadstone.storage import Location
from loadstone.storage.folder import Folder
from loadstone.windows import Window


@frozen
class FileDestination:
    versions: Versions
    runs: Folder
    """Where the staged files are."""
    places: Mapping[str, Place]
    """By the output's name, as is `reaches`."""
    reaches: Mapping[str, Reach]

    def staying_connected(self) -> AbstractContextManager[None]:
        return nullcontext()

    def survey(self, tables: Sequence[str], *, heads_only: bool = False) -> dict[str, TargetState]:
        return self._states(self._ledger(), tables)

    def survey_near(self, tables: Sequence[str], window: Window | None) -> dict[str, TargetState]:
        return self.survey(tables)

    def survey_some(self, tables: Sequence[str], choose: object) -> dict[str, TargetState]:
        return self.survey(tables)

    def provenance(self, table: str) -> Provenance:
        return Provenance(frozenset(), frozenset(), {})

    def publish(self, publication: Publication, *, dry_run: bool = False) -> list[Effect]:
        if restores := [change for change in publication.changes if isinstance(change, RestoreFile)]:
            return self._restore(publication, restores, dry_run=dry_run)
        puts = [change for change in publication.changes if isinstance(change, PutFile)]
        if not dry_run:
            following = ledger = self._ledger()
            if self._states(ledger, [*publication.expected]) != publication.expected:
                raise LedgerMoved
            for output, amendment in publication.ledger.items():
                following = following.amended(self.places[output].key, amendment)
            for put in puts:
                place = self.places[put.output]
                following = following.with_edition(place.key, place.file_key(put.edition.window), put.edition)
                following = following.with_count(place.key, put.output, put.count)
            if publication.keeper:
                publication.keeper.close([])
            if following != ledger and not self.versions.commit(following):
                raise LedgerMoved
            self.deliver()
        return [Effect(inserted=put.count) for put in puts]

    def rehearse(self, publication: Publication, outputs: Mapping[str, Output]) -> Rehearsal:
        puts = (change for change in publication.changes if isinstance(change, PutFile))
        differences = {put.path: self.difference(put, outputs[put.output]) for put in puts}
        return Rehearsal(self.publish(publication, dry_run=True), differences)

    def difference(self, put: PutFile, output: Output, left_out: Sequence[str] = ()) -> Difference:
        """From the file that is in place now."""
        from loadstone.destinations.files.difference import difference_of

        place, window = self.places[put.output], put.edition.window
        with engine.scratch_folder() as old_folder, engine.scratch_folder() as new_folder:
            there = place.location(window)
            old = there.file_system.get(there.path, old_folder) if place.has_file(window) else None
            return difference_of(output, put.columns, old, self.runs.get(put.edition.staged, new_folder), left_out)

    def _restore(self, publication: Publication, restores: Sequence[RestoreFile], *, dry_run: bool) -> list[Effect]:
        """A file that is to go is removed before the commit, so that a try which is cut off leaves none behind."""
        ledger = self._ledger()
        if self._states(ledger, [*publication.expected]) != publication.expected:
            raise LedgerMoved
        for restore in restores:
            self._check_restorable(restore)
        for output, amendment in publication.ledger.items():
            ledger = ledger.taken_back(self.places[output].key, amendment)
        for restore in () if dry_run else restores:
            place, window = self.places[restore.output], restore.after.window
            earlier = restore.before and restore.before.model_copy(update={"in_place": False})
            ledger = ledger.restored(place.key, place.file_key(window), earlier, restore.output, restore.count)
            if not earlier and place.has_file(window):
                place.location(window).file_system.remove(place.location(window).path)
        if not dry_run:
            if not self.versions.commit(ledger):
                raise LedgerMoved
            self.deliver()
        return [
            Effect(sum(it.before.sizes[-1:]) if it.before else 0, deleted=sum(it.after.sizes[-1:])) for it in restores
        ]

    def _check_restorable(self, restore: RestoreFile) -> None:
        place, window = self.places[restore.output], restore.after.window
        there, hint = place.location(window), "Fix the source or the pipeline, and load it again."
        for staged in (self.runs.location / it.staged for it in (restore.before, restore.after) if it):
            if not staged.file_system.find(staged.path):
                raise Blocked(f"What {there} held has left the store, which goes by `keep`.", hint=hint)
        with engine.scratch_folder() as one, engine.scratch_folder() as other:
            found = there.file_system.get(there.path, one) if place.has_file(window) else None
            if found and not filecmp.cmp(found, self.runs.get(restore.after.staged, other), shallow=False):
                raise Blocked(f"{there} has changed since the run that is to be undone.", hint="Move it away first.")

    def standing(self, output: str) -> tuple[bool, datetime | None]:
        """For an `only_new` output: whether the ledger accounts for its place, and when that was last adopted.

        It does not if files were written there since in another way, as under another spelling of the window.
        """
        ledger, place = self._ledger(), self.places[output]
        held = ledger.of(place.key)
        moments = [*(it.read_at for it in held.deliveries.values()), *filter(None, [held.head.adopted_at])]
        last = max(moments, default=None)
        is_known = last is not None and not any(
            it.read_at > last and key == place.file_key(it.window)
            for each in ledger.places.values()
            for key, it in each.editions.items()
        )
        return is_known, held.head.adopted_at

    def unknown(self, output: str) -> list[Location]:
        """Lists an `only_new` output's place, and gives the files whose rows the ledger does not account for."""
        place = self.places[output]
        files = place.files()  # before the ledger is read, which then has all that other runs have written
        known = {place.location(it.window).path for it in _accounted(self._ledger().of(place.key))}
        return [each for each in files if each.path not in known]

    def in_the_way(self, output: str, window: Window) -> Location | None:
        """The window's file, if it is there and the ledger does not list it."""
        place = self.places[output]
        is_unlisted = place.has_file(window) and place.file_key(window) not in self._ledger().of(place.key).editions
        return place.location(window) if is_unlisted else None

    def _states(self, ledger: FileLedger, outputs: Sequence[str]) -> dict[str, TargetState]:
        """Whether a file is still there is not looked at: its reader may well have taken it away."""
        return {name: TargetState(self._entry(ledger, name), exists=False, has_rows=False) for name in outputs}

    def _entry(self, ledger: FileLedger, output: str) -> Entry:
        place = self.places[output]
        if not (held := ledger.places.get(place.key)):
            return Entry()
        editions, deliveries = {place.path(it.window): it for it in held.editions.values()}, held.deliveries
        if self.reaches[output].delivers_windows:
            deliveries = {it.window.id: it.as_delivery() for it in editions.values()}
        return Entry(None, deliveries, editions, held.produced, held.head)

    def _ledger(self) -> FileLedger:
        """A file that never reached its place waits until the pipeline names that place again. If the store has been
        cleared of it by then, it must not fail every later run."""
        ledger = sorted_into_places(self.versions.newest(), self.places, self.runs)
        for (place, file), edition in self._editions(ledger).items():
            staged = self.runs.location / edition.staged
            if not edition.in_place and not staged.file_system.find(staged.path):
                has_arrived = self._named[place].has_file(edition.window)
                ledger = ledger.with_in_place(place, file) if has_arrived else ledger.without_edition(place, file)
        return ledger

    @property
    def _named(self) -> dict[str, Place]:
        return {place.key: place for place in self.places.values()}

    def _editions(self, ledger: FileLedger) -> dict[tuple[str, str], Edition]:
        """Those in the places that the pipeline names, by the keys of the place and of the file."""
        return {(place, file): it for place in self._named for file, it in ledger.of(place).editions.items()}

    def deliver(self) -> None:
        """Puts every committed file in place, and again if a later edition was committed meanwhile."""
        copied: dict[tuple[str, str], str] = {}
        while True:
            ledger = self._ledger()
            editions = self._editions(ledger)
            due = {
                key: it
                for key, it in editions.items()
                if (copied[key] != it.staged if key in copied else not it.in_place)
            }
            for (place, file), edition in due.items():
                self._copy(edition, self._named[place].location(edition.window))
                copied[place, file] = edition.staged
            if due:
                continue
            for place, file in copied.keys() & editions.keys():
                ledger = ledger.with_in_place(place, file)
            if not copied or self.versions.commit(ledger):
                return

    def _copy(self, edition: Edition, target: Location) -> None:
        try:
            with engine.scratch_folder() as scratch:
                target.file_system.put(self.runs.get(edition.staged, scratch), target.path)
        except OSError as error:
            hint = "Close any program that has it open, and check the folder's rights and free space."
            raise Failed(f"{target} cannot be written: {error.strerror or error}.", hint=hint) from error


def _accounted(held: PlaceLedger) -> list[Edition]:
    moments = {it.read_at for it in held.deliveries.values() if not it.is_untagged}
    return [it for it in held.editions.values() if it.read_at in moments]
