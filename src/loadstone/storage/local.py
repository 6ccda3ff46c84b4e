"""`Files` on this machine's disk, which `locate` gives for a plain path."""

import glob
import os
import shutil
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from loadstone.frozen import frozen
from loadstone.storage.location import FileInfo


@frozen
class LocalFiles:
    root: Path
    private: Path | None = None
    """A folder in which all is kept from those who are neither its owner nor of its group."""
    is_scratch: bool = False
    """Whether nothing in it needs to outlast a power cut."""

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
        local = self.root / path
        return local.resolve(strict=True) if stat.S_ISLNK(local.lstat().st_mode) else local

    def remove(self, path: str) -> None:
        target = self.root / path
        with suppress(FileNotFoundError):
            if target.is_dir():
                shutil.rmtree(target)
            else:
                target.unlink()

    def label(self, path: str) -> str:
        return path

    def make_folder(self, folder: Path) -> None:
        """The group's rights are left to the umask."""
        if not self.private:
            folder.mkdir(parents=True, exist_ok=True)
            return
        if not folder.is_dir():
            if folder == self.private:
                folder.parent.mkdir(parents=True, exist_ok=True)
            else:
                self.make_folder(folder.parent)
            folder.mkdir(0o770, exist_ok=True)
        _shut_out_others(self.private)

    @contextmanager
    def _replacing(self, path: str, *, only_if_absent: bool = False) -> Iterator[Path]:
        """A hidden draft beside the target, which takes its name once it is whole and on disk."""
        target = self.root / path
        self.make_folder(target.parent)
        draft = target.with_name(f".{uuid.uuid4().hex}.draft")
        try:
            yield draft
            if not self.is_scratch:
                with draft.open("r+b") as written:
                    os.fsync(written.fileno())
            with suppress(FileNotFoundError):
                shutil.copymode(target, draft)
            if self.private:
                _shut_out_others(draft)
            if only_if_absent:
                os.link(draft, target)
            else:
                draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)


def _shut_out_others(path: Path) -> None:
    """Only the owner may, and not on every file system. A member of the group goes on all the same."""
    mode = stat.S_IMODE(path.stat().st_mode)
    if mode & stat.S_IRWXO:
        with suppress(OSError):
            path.chmod(mode & ~stat.S_IRWXO)
