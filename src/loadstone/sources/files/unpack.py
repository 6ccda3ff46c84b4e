"""Unpacks compressed files to disk, so that a broken archive is known before any row is read."""

import bz2
import gzip
import lzma
import re
import uuid
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from fnmatch import fnmatch
from io import BufferedIOBase
from pathlib import Path
from typing import IO

from loadstone.errors import Blocked
from loadstone.sources.files.listing import is_data

ALWAYS_UNPACKED = 256 << 20
GREATEST_RATIO = 200
HEAD = 4096
ZIP = (b"PK\x03\x04", b"PK\x05\x06")
_WORKBOOK_MEMBERS = {"[Content_Types].xml", "xl/workbook.xml", "mimetype"}
PACKED_NAME = re.compile(r"\.(gz|gzip|bz2|xz|zip)$", re.IGNORECASE)
_DATA_NAME = re.compile(r".*\.(csv|tsv|xls.?|ods|jsonl?|ndjson|parquet)", re.IGNORECASE)


def check_unpacked_size(size: int, packed: int) -> None:
    if size > max(ALWAYS_UNPACKED, GREATEST_RATIO * packed):
        limit = f"{ALWAYS_UNPACKED >> 20} MB and more than {GREATEST_RATIO} times its size"
        raise Blocked(f"The file unpacks to more than {limit}.", hint="If it is really data, unpack it first.")


@contextmanager
def unpacked(path: Path, name: str, member: str | None, scratch: Path) -> Iterator[tuple[Path, str, bytes]]:
    """The file itself or what it packs, with its name and its first bytes."""
    head = _head(path)
    plain_name = PACKED_NAME.sub("", name)
    with ExitStack() as stack:
        try:
            packed: IO[bytes] | BufferedIOBase | None = None
            if head.startswith(b"\x1f\x8b"):
                packed = stack.enter_context(gzip.open(path))
            elif re.match(rb"BZh[1-9]1AY&SY", head):
                packed = stack.enter_context(bz2.open(path))
            elif head.startswith(b"\xfd7zXZ"):
                packed = stack.enter_context(lzma.open(path))
            elif head.startswith(ZIP):
                archive = stack.enter_context(zipfile.ZipFile(path))
                if _WORKBOOK_MEMBERS.isdisjoint(archive.namelist()):
                    plain_name = _only_member(archive, member)
                    packed = stack.enter_context(archive.open(plain_name))
                else:
                    check_unpacked_size(sum(each.file_size for each in archive.infolist()), path.stat().st_size)
            if packed:
                target = scratch / uuid.uuid4().hex
                stack.callback(target.unlink, missing_ok=True)
                _copy(packed, target, path.stat().st_size)
                path, head = target, _head(target)
        except (EOFError, zlib.error, gzip.BadGzipFile, lzma.LZMAError, zipfile.BadZipFile) as error:
            raise _broken(error) from None
        except (NotImplementedError, RuntimeError) as error:
            raise Blocked(f"The archive cannot be unpacked: {error}.", hint="Unpack it first.") from None
        except OSError as error:
            if error.errno is None:
                raise _broken(error) from None
            raise
        yield path, plain_name, head


def _broken(error: Exception) -> Blocked:
    return Blocked(f"The archive is cut off or damaged ({error}).", hint="Ask for the file again.")


def _head(path: Path) -> bytes:
    with path.open("rb", buffering=0) as stream:
        return stream.read(HEAD)


def _only_member(archive: zipfile.ZipFile, pattern: str | None) -> str:
    files = [name for name in archive.namelist() if not name.endswith("/") and is_data(name)]
    if pattern:
        chosen = [name for name in files if pattern == name or fnmatch(name.rpartition("/")[2], pattern)]
    else:
        chosen = [name for name in files if _DATA_NAME.fullmatch(name)] or files
    if len(chosen) != 1:
        message = f"The archive does not hold exactly one data file. It holds {', '.join(files[:10]) or 'nothing'}."
        raise Blocked(message, hint="Name the one to read with `member`.")
    return chosen[0]


def _copy(packed: IO[bytes] | BufferedIOBase, target: Path, packed_size: int) -> None:
    with target.open("wb") as written:
        while block := packed.read(1 << 20):
            written.write(block)
            check_unpacked_size(written.tell(), packed_size)
