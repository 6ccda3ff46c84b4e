"""One pass over a source, in which each row is accepted, rejected or filtered. `apply_contract` runs it."""

import uuid
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import partial, reduce
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from loadstone.contract.bundles import Bundle
from loadstone.contract.column import ColumnReader, arrow_type
from loadstone.contract.converted import Converted
from loadstone.contract.hashing import hashed
from loadstone.contract.rejects import Rejects
from loadstone.contract.spelling import tally
from loadstone.contract.sql import Sql
from loadstone.contract.staging import Staging
from loadstone.ports.reading import Part
from loadstone.rows.arrays import whole
from loadstone.rows.staged import LINE, PART
from loadstone.rows.threads import Stage, workers
from loadstone.spec.source import BaseSource

_WORTH_THREADS = 5000
"""From so many rows on, the columns are converted side by side."""


class RowPass:
    """Writes the accepted rows to `path` and the rejected ones to `rejects`, and counts them part by part."""

    def __init__(
        self,
        readers: Mapping[str, ColumnReader],
        untouched: Mapping[str, pa.DataType],
        spec: BaseSource,
        parts: Sequence[Part],
        sql: Sql,
        scratch: Path,
        unread: Collection[str],
    ) -> None:
        self._readers, self._untouched, self._where, self._sql = readers, untouched, spec.where, sql
        self._hashed = [name for name in spec.hashed_columns if name not in unread]
        folder = scratch / uuid.uuid4().hex
        folder.mkdir(parents=True)
        self.path = folder / "accepted.parquet"
        self.rejects = Rejects(folder / "rejects.parquet", spec, parts, sql)
        self.read: Counter[int] = Counter()
        self.accepted: Counter[int] = Counter()
        self.nulls: Counter[str] = Counter()
        self.filtered = 0
        types = [(name, untouched.get(name) or arrow_type(reader.column)) for name, reader in readers.items()]
        hidden = [pa.field(PART, pa.int32(), nullable=False), pa.field(LINE, pa.int64(), nullable=False)]
        self._schema = pa.schema([*types, *hidden])
        self._stored_schema = pa.schema(
            it.with_type(pa.string()) if it.name in self._hashed else it for it in self._schema if it.name not in unread
        )

    def run(self, bundles: Iterable[Bundle]) -> None:
        """Reading, converting and writing overlap. Sources are read in the caller's thread, which some of them need."""
        try:
            with (
                Staging(self.path, self._stored_schema) as staging,
                Stage[pa.Table](staging.add) as writing,
                ThreadPoolExecutor(workers()) as pool,
                Stage[Bundle](lambda bundle: self._convert(bundle, pool, writing)) as converting,
            ):
                for bundle in bundles:
                    converting.put(bundle, is_small=sum(len(it.chunk.rows) for it in bundle.pieces) < _WORTH_THREADS)
        finally:
            self.rejects.close()
        pa.default_memory_pool().release_unused()  # the next steps take their memory from DuckDB
        if not self.accepted:
            self._try_without_rows()

    def _try_without_rows(self) -> None:
        """Raises for wrong SQL or a wrong pattern, which would else go unnoticed in a source with no rows."""
        for name, reader in self._readers.items():
            if name not in self._untouched:
                reader.read(pa.nulls(1, pa.string()) if reader.column.pattern else pa.nulls(0, pa.string()), 0)
        if self._where and self._readers:
            self._sql.matching(self._where, pa.Table.from_batches([], self._schema).select(list(self._readers)))

    def _convert(self, bundle: Bundle, pool: Executor, writing: Stage[pa.Table]) -> None:
        for piece in bundle.pieces:
            self.read[piece.part] += len(piece.chunk.rows) + len(piece.chunk.malformed) + piece.chunk.repeated_headers
            self.filtered += piece.chunk.repeated_headers
        if not bundle.filled:
            self.rejects.add(bundle, {}, None)
            return
        mapping = pool.map if len(bundle.lines) >= _WORTH_THREADS else map
        converted = dict(zip(self._readers, mapping(partial(self._column, bundle), self._readers), strict=True))
        columns = [each.values for each in converted.values()]
        faults = {name: each.faults for name, each in converted.items() if each.faults is not None}
        rows = pa.Table.from_arrays([*columns, bundle.parts.cast(pa.int32()), bundle.lines], schema=self._schema)
        rejected = reduce(pc.or_, map(pc.is_valid, faults.values())) if faults else None
        self.rejects.add(bundle, converted, rejected)
        if rejected is not None:
            rows = rows.filter(pc.invert(rejected))
        if self._where and len(rows):
            places = self._sql.matching(self._where, rows.select(list(self._readers)))
            self.filtered += len(rows) - len(places)
            rows = rows.take(places) if len(places) < len(rows) else rows
        if len(rows):
            part = bundle.one_part_or_each
            self.accepted.update({part: len(rows)} if isinstance(part, int) else tally(whole(rows[PART])))
            self.nulls.update({name: count for name in self._readers if (count := rows[name].null_count)})
            for name in self._hashed:
                rows = rows.set_column(rows.column_names.index(name), name, hashed(whole(rows[name])))
            writing.put(rows.select(self._stored_schema.names), is_small=len(rows) < _WORTH_THREADS)

    def _column(self, bundle: Bundle, name: str) -> Converted:
        if name in self._untouched:
            return Converted(bundle.own_column(name, self._untouched[name]))
        return self._readers[name].read(bundle.column(name), bundle.one_part_or_each)
