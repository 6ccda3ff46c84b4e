"""Lets the contract read a source's parts again, since spellings and totals are known only at the end."""

import pickle
import secrets
import uuid
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from types import TracebackType

import pyarrow as pa

from loadstone.frozen import frozen
from loadstone.hiding import is_hiding
from loadstone.meter import Meter
from loadstone.ports.lines import without_sample
from loadstone.ports.reading import Chunk, Part

_KEPT_IN_MEMORY = 48 << 20
_READ_AGAIN_FROM = 4 << 20


@frozen
class _Spilled:
    chunk: Chunk
    """The chunk without its rows and malformed records, which are on disk."""
    offset: int
    size: int
    malformed_at: int


class Replay:
    """Keeps the first chunks in memory. Past that, a part is read again if it can be, or else kept on disk."""

    def __init__(self, parts: Sequence[Part], scratch: Path, meter: Meter | None = None) -> None:
        self.parts, self._meter = parts, meter or Meter()
        self._file = scratch / f"{uuid.uuid4().hex}.arrows"
        self._kept: dict[int, list[Chunk | _Spilled]] = defaultdict(list)
        self._bytes = 0
        self._key = secrets.token_bytes(32) if is_hiding() else None

    def __enter__(self) -> "Replay":
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        self._file.unlink(missing_ok=True)

    def chunks(self, index: int) -> Iterator[Chunk]:
        """A part's chunks. The first call for a part must be iterated to its end before the next."""
        done, size, rows = self._meter.current, self.parts[index].size, 0
        for chunk in self._chunks(index):
            rows += len(chunk.rows) + len(chunk.malformed)
            done.reach(index, rows, round(size * chunk.share_read))
            yield chunk
        done.reach(index, rows, size)

    def _chunks(self, index: int) -> Iterator[Chunk]:
        if index in self._kept:
            yield from map(self._restored, self._kept[index])
            return
        part = self.parts[index]
        kept: list[Chunk | _Spilled] | None = []
        size = 0
        for chunk in part.chunks():
            size += chunk.size
            fits = self._bytes + size <= _KEPT_IN_MEMORY and (size <= _READ_AGAIN_FROM or not part.rereadable)
            if kept is not None and (fits or not part.rereadable):
                kept.append(without_sample(chunk) if fits else self._spilled(without_sample(chunk)))
            else:
                kept = None
            yield chunk
        if kept is not None:
            self._kept[index] = kept
            self._bytes += size

    def _spilled(self, chunk: Chunk) -> _Spilled:
        rows = pa.BufferOutputStream()
        with pa.ipc.new_stream(rows, chunk.rows.schema) as stream:
            stream.write_table(chunk.rows)
        malformed_at = rows.tell()
        rows.write(pickle.dumps(chunk.malformed))
        with self._file.open("ab") as file:
            offset = file.tell()
            file.write(self._crypted(rows.getvalue(), offset))
            return _Spilled(replace(chunk, rows=None, malformed=()), offset, file.tell() - offset, malformed_at)

    def _restored(self, kept: Chunk | _Spilled) -> Chunk:
        if isinstance(kept, Chunk):
            return kept
        with self._file.open("rb") as file:
            file.seek(kept.offset)
            rows = self._crypted(file.read(kept.size), kept.offset)
        malformed = pickle.loads(rows[kept.malformed_at :])
        return replace(kept.chunk, rows=pa.ipc.open_stream(rows).read_all(), malformed=malformed)

    def _crypted(self, data: bytes, offset: int) -> bytes:
        """Encrypts, and decrypts too. The key is never stored, so a run that is killed leaves no personal value."""
        if not self._key:
            return data
        from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

        counter = modes.CTR(offset.to_bytes(8) + bytes(8))
        return Cipher(algorithms.AES(self._key), counter).encryptor().update(memoryview(data).cast("B"))
