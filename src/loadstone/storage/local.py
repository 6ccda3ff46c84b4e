"""`Files` on this machine's disk, which `locate` gives for a plain path."""

import glob
import os
import shutil
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from loadstone.storage.location import FileInfo


@dataclass(frozen=True)
class LocalFiles:
    root: Path

    def find(self, pattern: str) -> list[FileInfo]:
        exact = (self.root / pattern).is_file()
        names = [pattern] if exact else glob.glob(pattern, root_dir=self.root, recursive=True)  # noqa: PTH207
        found = []
        for name in sorted(names):
            with suppress(FileNotFoundError):
                status = os.stat(os.path.join(self.root, name))  # noqa: PTH116, PTH118 - a Path for each file takes twice as long
                if stat.S_ISREG(status.st_mode):
                    found.append(FileInfo(name.replace(os.sep, "/"), status.st_size, str(status.st_mtime_ns)))
        return found

    def children(self, folder: str) -> list[str]:
        try:
            return sorted(name for name in os.listdir(self.root / folder) if not name.startswith("."))  # noqa: PTH208
        except FileNotFoundError:
            return []

    def read(self, path: str) -> bytes:
        return (self.root / path).read_bytes()

    def write(self, path: str, data: bytes, *, only_if_absent: bool = False) -> None:
        with self._replacing(path, only_if_absent=only_if_absent) as draft:
            draft.write_bytes(data)

    def put(self, local: Path, path: str, *, move: bool = False) -> None:
        with self._replacing(path) as draft:
            if move:
                shutil.move(local, draft)
            else:
                shutil.copyfile(local, draft)

    def get(self, path: str, scratch: Path) -> Path:
        return (self.root / path).resolve(strict=True)

    def remove(self, path: str) -> None:
        target = self.root / path
        with suppress(FileNotFoundError):
            if target.is_dir():
                shutil.rmtree(target)
            else:
                target.unlink()

    def label(self, path: str) -> str:
        return path

    @contextmanager
    def _replacing(self, path: str, *, only_if_absent: bool = False) -> Iterator[Path]:
        """A hidden draft beside the target, which takes its name once it is whole and on disk."""
        target = self.root / path
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f".{uuid.uuid4().hex}.draft")
        try:
            yield draft
            with draft.open("r+b") as written:
                os.fsync(written.fileno())
            if only_if_absent:
                os.link(draft, target)
            else:
                with suppress(FileNotFoundError):
                    shutil.copymode(target, draft)
                draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
