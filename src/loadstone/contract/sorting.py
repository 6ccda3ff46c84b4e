"""One pass over a source, which sorts its rows into accepted, rejected and filtered."""

import uuid
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import partial, reduce
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from loadstone.contract.batches import Batch
from loadstone.contract.column import ColumnReader, arrow_type
from loadstone.contract.converted import Converted
from loadstone.contract.rejects import Rejects
from loadstone.contract.spelling import tally
from loadstone.contract.sql import Sql
from loadstone.contract.staging import Staging
from loadstone.ports.arrays import whole
from loadstone.ports.reading import Part
from loadstone.ports.staged import LINE, PART
from loadstone.threads import WORKERS, Stage

_WORTH_THREADS = 5000
"""From so many rows on, the columns are converted side by side."""


class Sorting:
    def __init__(
        self,
        readers: Mapping[str, ColumnReader],
        untouched: Mapping[str, pa.DataType],
        where: str | None,
        parts: Sequence[Part],
        sql: Sql,
        scratch: Path,
    ) -> None:
        self._readers, self._untouched, self._where, self._sql = readers, untouched, where, sql
        folder = scratch / uuid.uuid4().hex
        folder.mkdir(parents=True)
        self.path = folder / "accepted.parquet"
        self.rejects = Rejects(folder / "rejects.parquet", parts, sql)
        self.read: Counter[int] = Counter()
        self.accepted: Counter[int] = Counter()
        self.filtered = 0
        types = [(name, untouched.get(name) or arrow_type(reader.column)) for name, reader in readers.items()]
        hidden = [pa.field(PART, pa.int32(), nullable=False), pa.field(LINE, pa.int64(), nullable=False)]
        self._schema = pa.schema([*types, *hidden])

    def run(self, batches: Iterable[Batch]) -> None:
        """Reading, converting and writing overlap. Sources are read in the caller's thread, which some of them need."""
        try:
            with (
                Staging(self.path, self._schema) as staging,
                Stage[pa.Table](staging.add) as writing,
                ThreadPoolExecutor(WORKERS) as pool,
                Stage[Batch](lambda batch: self._sort(batch, pool, writing)) as converting,
            ):
                for batch in batches:
                    converting.put(batch)
        finally:
            self.rejects.close()
        pa.default_memory_pool().release_unused()  # the next steps take their memory from DuckDB
        if not self.accepted:
            self._rehearse()

    def _rehearse(self) -> None:
        """Wrong SQL or a wrong pattern is told also when no row comes to it."""
        for name, reader in self._readers.items():
            if name not in self._untouched:
                reader.read(pa.nulls(1, pa.string()) if reader.column.pattern else pa.nulls(0, pa.string()), 0)
        if self._where and self._readers:
            self._sql.matching(self._where, pa.Table.from_batches([], self._schema).select(list(self._readers)))

    def _sort(self, batch: Batch, pool: Executor, writing: Stage[pa.Table]) -> None:
        for piece in batch.pieces:
            self.read[piece.part] += len(piece.chunk.rows) + len(piece.chunk.malformed) + piece.chunk.repeated_headers
            self.filtered += piece.chunk.repeated_headers
        if not batch.filled:
            self.rejects.add(batch, {}, None)
            return
        mapping = pool.map if len(batch.lines) >= _WORTH_THREADS else map
        converted = dict(zip(self._readers, mapping(partial(self._column, batch), self._readers), strict=True))
        columns = [each.values for each in converted.values()]
        faults = {name: each.faults for name, each in converted.items() if each.faults is not None}
        rows = pa.Table.from_arrays([*columns, batch.parts.cast(pa.int32()), batch.lines], schema=self._schema)
        rejected = reduce(pc.or_, map(pc.is_valid, faults.values())) if faults else None
        self.rejects.add(batch, faults, rejected)
        if rejected is not None:
            rows = rows.filter(pc.invert(rejected))
        if self._where and len(rows):
            places = self._sql.matching(self._where, rows.select(list(self._readers)))
            self.filtered += len(rows) - len(places)
            rows = rows.take(places) if len(places) < len(rows) else rows
        if len(rows):
            part = batch.one_part_or_each
            self.accepted.update({part: len(rows)} if isinstance(part, int) else tally(whole(rows[PART])))
            writing.put(rows)

    def _column(self, batch: Batch, name: str) -> Converted:
        if name in self._untouched:
            return Converted(batch.own_column(name, self._untouched[name]))
        return self._readers[name].read(batch.column(name), batch.one_part_or_each)
