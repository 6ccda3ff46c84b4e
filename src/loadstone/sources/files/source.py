"""A source of files: each is one part."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from loadstone.errors import Blocked, Failed, Problem, counted
from loadstone.ports.reading import Chunk, Part, Presence, Reading, Source
from loadstone.sources.files.listing import located
from loadstone.sources.files.spec import FileSource
from loadstone.spec.reach import Feed
from loadstone.storage import FileSystem

_MOST_NAMED = 5


class FileReader(Source[FileSource]):
    def parts(self) -> list[Part]:
        found, missing = located(self.spec, self.reading)
        if missing and not self._may_go_without:
            more = f" and {len(missing) - _MOST_NAMED} more" if len(missing) > _MOST_NAMED else ""
            message = f"There is no file {', '.join(missing[:_MOST_NAMED])}{more}."
            hint = "Put it there. If it may be absent, set `if_missing: skip`."
            raise Failed(message, hint=hint, where=f"source {self.reading.name}")
        files = [_File(files, info.path, self.spec, self.reading) for files, info in found]
        return [Part(file.name, file.chunks, file.digest, rereadable=file.rereadable) for file in files]

    def presence(self) -> Presence:
        found, missing = located(self.spec, self.reading)
        return Presence([info for _, info in found], missing, self._may_go_without)

    def probe(self) -> str | Problem:
        now = self.presence()
        if not now.missing:
            return f"{counted(len(now.found), 'file')} found"
        absent = f"There is no file {now.missing[0]}."
        if self.spec.feed is Feed.SNAPSHOT and not now.may_go_without and not self.spec.wait:
            raise Failed(absent, hint="Put it there, or fix `file`.")
        return Problem(absent, "It may be yet to come. If it should be there, check `file`.")

    @property
    def _may_go_without(self) -> bool:
        return self.spec.if_missing == "skip" or self.spec.only_new


class _File:
    """One file, which must stay as it was when it was first opened."""

    def __init__(self, files: FileSystem, path: str, spec: FileSource, reading: Reading) -> None:
        self.name = files.label(path)
        self.rereadable = path.lower().endswith((".csv", ".tsv", ".txt", ".parquet", ".gz", ".zip"))
        self._files, self._path, self._spec, self._reading = files, path, spec, reading
        self._local: Path | None = None
        self._state: tuple[int, ...] = ()
        self._digest = ""

    def digest(self) -> str:
        if not self._digest:
            with self._unchanged() as local, local.open("rb", buffering=0) as stream:
                self._digest = hashlib.file_digest(stream, "sha256").hexdigest()
        return self._digest

    def chunks(self) -> Iterator[Chunk]:
        from loadstone.sources.files.reader import read_file

        with self._unchanged() as local:
            yield from read_file(local, self._path, self._spec, self._reading.scratch)

    @contextmanager
    def _unchanged(self) -> Iterator[Path]:
        try:
            if self._local is None:
                self._local = self._files.get(self._path, self._reading.scratch)
                self._state = _state_of(self._local)
            try:
                yield self._local
            except Blocked as error:
                self._fail_if_changed(self._local)
                error.problems = [self._placed(problem) for problem in error.problems]
                raise
            self._fail_if_changed(self._local)
        except OSError as error:
            message = f"The file cannot be read: {error.strerror or error}."
            raise Failed(message, hint="Check that it is there and readable.", where=self.name) from None

    def _placed(self, problem: Problem) -> Problem:
        return replace(problem, where=f"{self.name} (source {self._reading.name})")

    def _fail_if_changed(self, local: Path) -> None:
        if _state_of(local) != self._state:
            hint = "Run again once it is complete. A sender should write under another name, and then rename."
            raise Failed("The file changed while it was read.", hint=hint, where=self.name)


def _state_of(path: Path) -> tuple[int, ...]:
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
