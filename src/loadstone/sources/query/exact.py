"""Gives the text that a database sends its own types again. A value that no type can hold rejects its row."""

import json
import re
from collections.abc import Callable, Iterator
from datetime import time
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from loadstone.ports.reading import Chunk, Malformed
from loadstone.rows.arrays import counting, flags, texts, whole
from loadstone.rows.cells import Kind, all_of_kind
from loadstone.sources.query.session import ANY_DECIMAL, INSTANT, Columns

_CASTS = {
    "TINYINT": pa.int8(),
    "SMALLINT": pa.int16(),
    "INTEGER": pa.int32(),
    "BIGINT": pa.int64(),
    "UTINYINT": pa.uint8(),
    "USMALLINT": pa.uint16(),
    "UINTEGER": pa.uint32(),
    "UBIGINT": pa.uint64(),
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


def exact_chunks(tables: Iterator[pa.Table], columns: Columns, *, under_contract: bool) -> Iterator[Chunk]:
    line = 1
    for table in tables:
        if line == 1 and ANY_DECIMAL in columns.values():
            # The contract counts the digits. This tells it that they are a decimal's, also while all are whole.
            least = {name: "DECIMAL(16,2)" if kind == ANY_DECIMAL else kind for name, kind in columns.items()}
            yield _chunk(table.slice(0, 0), least, line, under_contract=under_contract)
        yield _chunk(table, columns, line, under_contract=under_contract)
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
