"""Gives the text that a database sends its own types again. A value that no type can hold rejects its row."""

import json
import re
from collections.abc import Callable, Iterator
from datetime import time
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from loadstone.ports.arrays import counting, flags, texts, whole
from loadstone.ports.cells import Kind, all_of_kind
from loadstone.ports.reading import Chunk, Malformed, Reading
from loadstone.sources.query.snapshot import ANY_DECIMAL, INSTANT, MOST_DIGITS, TEXT, Columns, decimal
from loadstone.spec.sources import QuerySource

_USUAL_WHOLE_DIGITS = 18
_CASTS = {
    **{name: pa.type_for_alias(f"int{8 << n}") for n, name in enumerate(["TINYINT", "SMALLINT", "INTEGER", "BIGINT"])},
    **{
        name: pa.type_for_alias(f"uint{8 << n}")
        for n, name in enumerate(["UTINYINT", "USMALLINT", "UINTEGER", "UBIGINT"])
    },
    "FLOAT": pa.float32(),
    "DOUBLE": pa.float64(),
    "DATE": pa.date32(),
    "TIMESTAMP": pa.timestamp("us"),
    INSTANT: pa.timestamp("us"),
}
_PARSED: dict[str, tuple[Callable[[str], Any], pa.DataType]] = {
    "BLOB": (bytes.fromhex, pa.binary()),
    "UUID": (lambda value: bytes.fromhex(value.replace("-", "")), pa.uuid()),
    "TIME": (time.fromisoformat, pa.time64("us")),
}
_CELLS = {"DATE": Kind.DATE, "TIMESTAMP": Kind.TIMESTAMP, INSTANT: Kind.TIMESTAMPTZ, ANY_DECIMAL: Kind.NUMBER}


def exact_chunks(tables: Iterator[pa.Table], columns: Columns, spec: QuerySource, reading: Reading) -> Iterator[Chunk]:
    if ANY_DECIMAL in columns.values() and not spec.columns:
        tables, columns = _with_digits_known(tables, columns, reading)
    line = 1
    for table in tables:
        yield _chunk(table, columns, line, under_contract=bool(spec.columns))
        line += table.num_rows


def _chunk(table: pa.Table, columns: Columns, line: int, *, under_contract: bool) -> Chunk:
    typed, faults = {}, {}
    for name, kind in columns.items():
        values = whole(table[name])
        try:
            typed[name] = _typed(values, kind) if pa.types.is_string(values.type) else values
        except ValueError:
            if under_contract:  # it judges each value, and only in the columns that it loads
                typed[name] = _as_cells(values, kind)
                continue
            unfit = set(_unfit(pc.unique(values), kind))
            listed = values.to_pylist()
            for index, value in enumerate(listed):
                if value in unfit:
                    faults[index] = f"has `{value}` in `{name}`, which no {kind.partition('(')[0].lower()} can hold"
            typed[name] = _typed(texts([None if value in unfit else value for value in listed]), kind)
    rows = pa.Table.from_arrays(list(typed.values()), names=list(typed))
    if not faults:
        return Chunk(rows, line)
    keep = flags(index not in faults for index in range(table.num_rows))
    records = table.filter(pc.invert(keep)).to_pylist()
    malformed = [
        Malformed(line + index, json.dumps(record, default=str, ensure_ascii=False), faults[index])
        for index, record in zip(sorted(faults), records, strict=True)
    ]
    return Chunk(rows.filter(keep), counting(line, table.num_rows).filter(keep), malformed)


def _typed(values: pa.Array, kind: str) -> pa.Array:
    """Raises ValueError rather than change a value."""
    if digits := re.fullmatch(r"DECIMAL\((\d+),(\d+)\)", kind):
        return values.cast(pa.decimal128(int(digits[1]), int(digits[2])))
    if kind in _CASTS:
        cast = values.cast(_CASTS[kind])
        return cast.cast(pa.timestamp("us", "UTC")) if kind == INSTANT else cast
    if kind in _PARSED:
        parse, arrow_type = _PARSED[kind]
        return pa.array([None if value is None else parse(value) for value in values.to_pylist()], arrow_type)
    if kind == "JSON":
        return pa.ExtensionArray.from_storage(pa.json_(), values)
    return _as_cells(values, kind) if kind == ANY_DECIMAL else values


def _as_cells(values: pa.Array, kind: str) -> pa.Array:
    if kind == INSTANT:
        values = pc.replace_substring_regex(values, r"^([1-9].*\d)$", r"\1+00:00")
    return all_of_kind(values, _CELLS.get(ANY_DECIMAL if kind.startswith(ANY_DECIMAL) else kind, Kind.STRING))


def _unfit(values: pa.Array, kind: str) -> Iterator[str]:
    """Found by halving, since there are usually few."""
    try:
        _typed(values, kind)
    except ValueError:
        if len(values) == 1:
            yield values[0].as_py()
        else:
            yield from _unfit(values[: len(values) // 2], kind)
            yield from _unfit(values[len(values) // 2 :], kind)


def _with_digits_known(
    tables: Iterator[pa.Table], columns: Columns, reading: Reading
) -> tuple[Iterator[pa.Table], Columns]:
    """Keeps the rows on disk until the last one has shown how many digits each open decimal needs."""
    digits = {name: [0, 0] for name, kind in columns.items() if kind == ANY_DECIMAL}
    spool, first = reading.scratch / "query.arrow", next(tables)
    with pa.OSFile(str(spool), "wb") as file, pa.ipc.new_stream(file, first.schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table)
            for name, most in digits.items():
                parts = pc.extract_regex(whole(table[name]), r"^-?0*(?P<whole>\d*)\.?(?P<fraction>\d*)$").flatten()
                most[:] = (
                    max(old, pc.max(pc.binary_length(part)).as_py() or 0) for old, part in zip(most, parts, strict=True)
                )
    known = dict(columns)
    for name, (before, after) in digits.items():
        # Room to spare, so that the table's type need not change with every larger value.
        known[name] = decimal(min(MOST_DIGITS, max(before, _USUAL_WHOLE_DIGITS) + after), after)
        if before + after > MOST_DIGITS:
            known[name] = TEXT
            reading.run.warn(
                f"`{name}` of `{reading.name}` needs more than {MOST_DIGITS} digits, so it is loaded as text."
            )

    def replayed() -> Iterator[pa.Table]:
        with pa.OSFile(str(spool)) as file:
            yield first.schema.empty_table()
            yield from (pa.Table.from_batches([batch]) for batch in pa.ipc.open_stream(file))
        spool.unlink()

    return replayed(), known
