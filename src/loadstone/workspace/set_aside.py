"""The store's notes of the files that are set aside. They outlast the runs, so that none is forgotten."""

from datetime import datetime

from loadstone.errors import Problem
from loadstone.frozen import frozen
from loadstone.records import digest_of
from loadstone.spec.project import Job
from loadstone.storage.folder import Folder
from loadstone.stored import Stored
from loadstone.windows import Window
from loadstone.workspace.store import Store


class Note(Stored):
    source: str
    path: str
    digest: str = ""
    window: Window
    """That of the run which last looked at the file."""
    since: datetime
    problem: Problem | None
    """None once it was read well or removed. The note stays until the ledger has the file, to rank it by `since`."""


@frozen
class Notes:
    """Each is a file of its own, so that runs which overlap lose none of each other's."""

    store: Store

    def of(self, source: str) -> dict[str, Note]:
        folder = self._folder(source)
        return {note.path: note for name in folder.names() if (note := folder.read(name, Note))}

    def open(self, job: Job) -> list[Note]:
        """Those of all files that still wait to be fixed, the oldest first."""
        sources = (name for name, source in job.pipeline.sources.items() if source.sets_aside)
        notes = [note for name in sources for note in self.of(name).values() if note.problem]
        return sorted(notes, key=lambda note: (note.since, note.path))

    def put(self, note: Note) -> None:
        self._folder(note.source).write(_name(note), note)

    def remove(self, note: Note) -> None:
        self._folder(note.source).remove(_name(note))

    def _folder(self, source: str) -> Folder:
        return self.store.folder / "set_aside" / source


def _name(note: Note) -> str:
    return f"{digest_of(ascii(note.path))}.json"
