"""A source of files: each is one part."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from loadstone.errors import Blocked, Failed, Problem
from loadstone.ports.reading import Chunk, Part, Reading, Source
from loadstone.records import Position
from loadstone.sources.files.listing import listing, located
from loadstone.spec.sources import FileSource
from loadstone.storage import Files

__all__ = ["listing", "open_source"]

_MOST_NAMED = 5


def open_source(spec: FileSource, reading: Reading) -> Source:
    return _FileSource(spec, reading)


@dataclass(frozen=True)
class _FileSource:
    spec: FileSource
    reading: Reading

    def parts(self) -> list[Part]:
        found, missing = located(self.spec, self.reading)
        if missing and self.spec.if_missing == "fail" and not self.spec.only_new:
            more = f" and {len(missing) - _MOST_NAMED} more" if len(missing) > _MOST_NAMED else ""
            message = f"There is no file {', '.join(missing[:_MOST_NAMED])}{more}."
            hint = "Put it there. If it may be absent, set `if_missing: skip`."
            raise Failed(message, hint=hint, where=f"source {self.reading.name}")
        files = [_File(files, info.path, self.spec, self.reading) for files, info in found]
        return [Part(file.name, file.chunks, file.digest, rereadable=file.rereadable) for file in files]

    def position(self) -> Position | None:
        return None


class _File:
    """One file, which must stay as it was when it was first opened."""

    def __init__(self, files: Files, path: str, spec: FileSource, reading: Reading) -> None:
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
