"""Between all other databases, rows go as Parquet, in DuckDB's types.

No row is ever rejected. A column with a value that its type cannot hold, such as NaN or the date 0000-00-00, is
copied as the text that the source gave.
"""

import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pyarrow as pa
from pyarrow import parquet

from loadstone.frozen import frozen
from loadstone.mirror.carrying import AS_TEXT, Carrier, Fetched, Keep
from loadstone.mirror.hashing import hashed_table
from loadstone.ports.publishing import Traits
from loadstone.rows import engine
from loadstone.rows.batches import row_bytes_in
from loadstone.rows.relation import Relation, kept_as, save
from loadstone.rows.staged import Rows
from loadstone.sources.query.session import ANY_DECIMAL, INSTANT, TEXT, Columns, ReadSession
from loadstone.sqltext import quote

_TIMES = ("DATE", "TIMESTAMP", INSTANT)
_ISO = r"\d{4}-\d\d-\d\d( \d\d:\d\d:\d\d(\.\d{1,6})?)?"
_SCALES = (9, 18)
"""For a decimal of no fixed size. They leave room, so that its column seldom has to change."""
_MOST_DIGITS = 38
_SMALL_FILE = 100_000
"""In bytes. A larger one is written again even if its types are right, in the groups of rows that load best."""


@frozen
class ParquetCarrier(Carrier):
    session: ReadSession
    kinds: Columns
    """As the session describes the table's columns."""
    hashed: Sequence[str]
    scratch: Path
    bench: engine.Session
    traits: Traits

    def fetch(self, sql: str, columns: Sequence[str]) -> Fetched:
        query = f"select {', '.join(map(self.session.quote, columns))} from ({sql}) as q"
        return self.write(self.session.rows(query, {it: self.kinds[it] for it in columns}), columns)

    def write(self, batches: Iterable[pa.Table], columns: Sequence[str]) -> "ParquetRows":
        """There must be at least one batch."""
        path, count, writer = self.scratch / f"{secrets.token_hex(8)}.parquet", 0, None
        with ExitStack() as closing:
            for batch in batches:
                rows = hashed_table(
                    batch.select([*columns]), {it: self.kinds[it] for it in self.hashed if it in columns}
                )
                writer = writer or closing.enter_context(parquet.ParquetWriter(path, rows.schema, use_dictionary=False))
                writer.write_table(rows)
                count += rows.num_rows
        kinds = {it: TEXT if it in self.hashed else self.kinds[it] for it in columns}
        return ParquetRows(path, count, kinds, self.bench, self.traits)


@dataclass
class ParquetRows(Fetched):
    path: Path
    count: int
    kinds: Columns
    bench: engine.Session
    traits: Traits

    def types(self, so_far: Mapping[str, str]) -> dict[str, str]:
        questions = {name: [*self._questions(name)] for name in self.kinds}
        asked = ", ".join(it for each in questions.values() for it in each)
        answers = iter(self.bench.execute(f"select {asked} from {self._file}").fetchall()[0] if asked else ())
        types = {}
        for name, kind in self.kinds.items():
            found = [next(answers) for _ in questions[name]]
            as_text = name if self.traits.retypes_columns or kind == TEXT else name + AS_TEXT
            is_fit = not (found and found[0]) and so_far.get(as_text) != TEXT
            fitting = is_fit and (_decimal(found[1], found[2], so_far.get(name)) if kind == ANY_DECIMAL else kind)
            types[name if fitting else as_text] = fitting or TEXT
        return types

    def as_text(self, types: Mapping[str, str]) -> list[str]:
        return [
            name for (name, kind), own in zip(types.items(), self.kinds.values(), strict=True) if kind == TEXT != own
        ]

    def digest(self) -> str:
        """A sum, as a database may give the same rows in another order."""
        row = ", ".join(f"cast({quote(it)} as varchar)" for it in self.kinds)
        return str(engine.value_of(self.bench, f"select sum(md5_number_lower(to_json([{row}]))) from {self._file}"))

    def rows(self, types: Mapping[str, str]) -> Rows:
        pairs = zip(self.kinds, types.items(), strict=True)
        values = ", ".join(f"{self._value(own, kind)} as {quote(name)}" for own, (name, kind) in pairs)
        return Rows(f"select {values} from {self._file}", dict(types), self.count, files=[self.path])

    def staged(self, types: Mapping[str, str], keep: Keep) -> Relation:
        is_typed = [*types.items()] == [*self._sent.items()] and all(kept_as(it) == it for it in types.values())
        if is_typed and self.path.stat().st_size <= _SMALL_FILE:
            return Relation(files=[keep(self.path)], columns=dict(types), count=self.count)
        typed = self.path.with_suffix(".typed.parquet")
        columns, count = save(self.bench, self.rows(types).sql, typed, row_bytes_in([self.path]))
        self.path.unlink()
        return Relation(files=[keep(typed)], columns=columns, count=count)

    @property
    def _file(self) -> str:
        return engine.parquet([self.path])

    @cached_property
    def _sent(self) -> Columns:
        return engine.columns_in(self.path)

    def _questions(self, name: str) -> Iterator[str]:
        """Whether a value does not fit the column's type. For a decimal of no fixed size, then its digits."""
        kind, value = self.kinds[name], quote(name)
        if self._sent[name] != TEXT:
            if kind in _TIMES and not self.traits.has_infinity:
                yield f"bool_or(not isfinite({value}))"
        elif kind == ANY_DECIMAL:
            yield f"bool_or(not regexp_full_match({value}, '-?[0-9]+([.][0-9]+)?'))"
            yield f"coalesce(max(length(ltrim(split_part({value}, '.', 1), '-0'))), 0)"
            yield f"coalesce(max(length(rtrim(split_part({value}, '.', 2), '0'))), 0)"
        elif kind != TEXT:
            is_unfit = f"{self._value(name, kind)} is null"
            if kind in _TIMES:
                spellings = _ISO + ("|-?infinity" if self.traits.has_infinity else "")
                is_unfit += f" or not regexp_full_match({value}, '{spellings}') or starts_with({value}, '0000')"
            yield f"bool_or({value} is not null and ({is_unfit}))"

    def _value(self, name: str, kind: str) -> str:
        value = quote(name)
        if self._sent[name] != TEXT:
            return f"cast({value} as {kind})" if kind == TEXT else value
        if kind == INSTANT:
            return f"(try_cast({value} as timestamp) at time zone 'UTC')"
        return f"unhex({value})" if kind == "BLOB" else f"try_cast({value} as {kind})"


def _decimal(whole: int, scale: int, so_far: str | None) -> str | None:
    """A type for numbers with so many digits before and behind the point."""
    earlier = [int(so_far.rstrip(")").partition(",")[2])] if so_far and so_far.startswith(ANY_DECIMAL) else []
    scales = (it for it in (*earlier, *_SCALES, scale) if scale <= it <= _MOST_DIGITS - whole)
    return next((f"DECIMAL({_MOST_DIGITS},{it})" for it in scales), None)
