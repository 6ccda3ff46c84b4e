"""`Files` on this machine's disk, which `locate` gives for a plain path."""

import glob
import os
import secrets
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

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
        names = [pattern] if exact else glob.glob(pattern, root_dir=self.root, recursive=True)
        found = []
        for name in sorted(names):
            with suppress(FileNotFoundError):
                status = os.stat(self._whole(name))
                if stat.S_ISREG(status.st_mode):
                    found.append(FileInfo(name.replace(os.sep, "/"), status.st_size, str(status.st_mtime_ns)))
        return found

    def children(self, folder: str) -> list[str]:
        try:
            return sorted(name for name in os.listdir(self.root / folder) if not name.startswith("."))
        except FileNotFoundError:
            return []

    def read(self, path: str) -> bytes:
        with open(self._whole(path), "rb", buffering=0) as file:
            return file.readall()

    def write(self, path: str, data: bytes, *, only_if_absent: bool = False) -> None:
        with self._replacing(path, only_if_absent=only_if_absent) as draft, open(draft, "xb") as file:
            file.write(data)
            file.flush()
            self._sync(file)

    def put(self, local: Path, path: str, *, move: bool = False) -> None:
        with self._replacing(path) as draft:
            if move:
                shutil.move(local, draft)
            else:
                shutil.copyfile(local, draft)
            with open(draft, "r+b", buffering=0) as file:
                self._sync(file)

    def get(self, path: str, scratch: Path) -> Path:
        local = self.root / path
        return local.resolve(strict=True) if stat.S_ISLNK(local.lstat().st_mode) else local

    def remove(self, path: str) -> None:
        target = self._whole(path)
        with suppress(FileNotFoundError):
            if os.path.isdir(target):
                shutil.rmtree(target)
            else:
                os.unlink(target)

    def label(self, path: str) -> str:
        return path

    def make_folder(self, folder: str | Path) -> None:
        """The group's rights are left to the umask."""
        if not os.path.isdir(folder):
            missing = Path(folder)
            if not self.private or missing == self.private:
                missing.parent.mkdir(parents=True, exist_ok=True)
            else:
                self.make_folder(missing.parent)
            missing.mkdir(0o770 if self.private else 0o777, exist_ok=True)
        if self.private:
            _shut_out_others(self.private)

    def _sync(self, file: BinaryIO) -> None:
        if not self.is_scratch:
            os.fsync(file.fileno())

    def _whole(self, path: str) -> str:
        return os.path.join(self.root, path)

    @contextmanager
    def _replacing(self, path: str, *, only_if_absent: bool = False) -> Iterator[str]:
        """A hidden draft beside the target, which takes its name once it is whole and on disk."""
        target = self._whole(path)
        folder = os.path.dirname(target)
        self.make_folder(folder)
        draft = os.path.join(folder, f".{secrets.token_hex(16)}.draft")
        try:
            yield draft
            with suppress(FileNotFoundError):
                shutil.copymode(target, draft)
            if self.private:
                _shut_out_others(draft)
            if only_if_absent:
                os.link(draft, target)
                os.unlink(draft)
            else:
                os.replace(draft, target)
        except BaseException:
            with suppress(FileNotFoundError):
                os.unlink(draft)
            raise


def _shut_out_others(path: str | Path) -> None:
    """Only the owner may, and not on every file system. A member of the group goes on all the same."""
    mode = stat.S_IMODE(os.stat(path).st_mode)
    if mode & stat.S_IRWXO:
        with suppress(OSError):
            os.chmod(path, mode & ~stat.S_IRWXO)
