"""The destination of `file` outputs. Each output is a target, and their ledger is in the store.

A file is first committed to the ledger, and then copied into place. Whoever finds a file that is committed but not
in place copies it, so a crash between the two can neither lose its rows nor write them twice.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

from loadstone.destinations.files.ledger import FileLedger, Versions
from loadstone.errors import Failed
from loadstone.ledger import Edition
from loadstone.ports.publishing import Effect, LedgerMoved, Provenance, Publication, PutFile, TargetState
from loadstone.rows import engine
from loadstone.spec import templates
from loadstone.spec.outputs import Output
from loadstone.storage import Location
from loadstone.storage.folder import Folder


@dataclass(frozen=True)
class FileDestination:
    versions: Versions
    runs: Folder
    """Where the staged files are."""
    outputs: Mapping[str, Output]
    locate: Callable[[str, str | None], Location]
    """Gives the place of a path, with a connection."""

    def staying_connected(self) -> AbstractContextManager[None]:
        return nullcontext()

    def survey(self, tables: Sequence[str], *, heads_only: bool = False) -> dict[str, TargetState]:
        return _states(self._ledger(), tables)

    def provenance(self, table: str) -> Provenance:
        return Provenance(frozenset(), frozenset(), {})

    def publish(self, publication: Publication, *, dry_run: bool = False) -> list[Effect]:
        puts = [change for change in publication.changes if isinstance(change, PutFile)]
        if not dry_run:
            ledger = self._ledger()
            if _states(ledger, [*publication.expected]) != publication.expected:
                raise LedgerMoved
            following = ledger.amended(puts, publication.ledger)
            if following != ledger and not self.versions.commit(following):
                raise LedgerMoved
            self._deliver()
        return [Effect(inserted=put.count) for put in puts]

    def _ledger(self) -> FileLedger:
        """A file that never reached a place which the pipeline has since stopped naming, such as a misspelt bucket,
        must not fail every later run. It is forgotten, and its deliveries count as new again."""
        ledger = self.versions.newest()
        for path, edition in [*ledger.editions.items()]:
            output = self.outputs.get(edition.output)
            place = output and (templates.render(output.file or "", edition.window), output.connection)
            if not edition.in_place and place != (path, edition.connection):
                del ledger.editions[path]
                held = ledger.deliveries.get(edition.output, {})
                ledger.deliveries[edition.output] = {it.id: it for it in held.values() if it.read_at != edition.read_at}
        return ledger

    def _deliver(self) -> None:
        """Puts every committed file in place, and again if a later edition was committed meanwhile."""
        copied: dict[str, str] = {}
        while True:
            ledger = self._ledger()
            due = {
                path: edition
                for path, edition in ledger.editions.items()
                if (copied[path] != edition.staged if path in copied else not edition.in_place)
            }
            for path, edition in due.items():
                self._copy(path, edition)
                copied[path] = edition.staged
            if not due and (not copied or self.versions.commit(ledger.with_in_place(copied))):
                return

    def _copy(self, path: str, edition: Edition) -> None:
        target = self.locate(path, edition.connection)
        try:
            with engine.scratch_folder() as scratch:
                target.file_system.put(self.runs.get(edition.staged, scratch), target.path)
        except OSError as error:
            hint = "Close any program that has it open, and check the folder's rights and free space."
            raise Failed(f"{target} cannot be written: {error.strerror or error}.", hint=hint) from error


def _states(ledger: FileLedger, outputs: Sequence[str]) -> dict[str, TargetState]:
    """Whether a file is still there is not looked at: its reader may well have taken it away."""
    return {name: TargetState(ledger.entry(name), exists=False, has_rows=False) for name in outputs}
