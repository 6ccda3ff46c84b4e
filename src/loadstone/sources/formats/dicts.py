"""Turns JSON-like records into chunks. The contract follows dotted `from` paths into their nested values."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import Any

import pyarrow as pa

from loadstone.errors import Blocked, suggest
from loadstone.ports.reading import Chunk, Malformed
from loadstone.rows.arrays import integers
from loadstone.rows.cells import EXACT_JSON, MISSING, Repeated, cells_of, dig, too_deep
from loadstone.rows.headers import MOST_COLUMNS

__all__ = ["MISSING", "chunk_of", "chunks_of", "dig", "parse_json", "records_at", "tables_in"]

RECORDS_PER_CHUNK = 10_000


def parse_json(text: str) -> Any:
    """A JSON document, with exact numbers. Raises ValueError if it is none."""
    try:
        return EXACT_JSON.decode(text.removeprefix("\ufeff"))
    except RecursionError:
        raise too_deep() from None
    except ArithmeticError:
        raise ValueError("A number's exponent is too large") from None


def records_at(document: Any, path: str | None) -> Sequence[Any]:
    """The records of a document: the list, the parallel arrays or the one object that a dotted path leads to."""
    found = dig(document, path or "")
    if found is MISSING:
        raise no_records(path or "", list(tables_in(document)))
    if isinstance(found, Repeated):
        raise Blocked(f"The JSON has `{path}` twice, with different values.", hint="Fix it where it is made.")
    if found is None or isinstance(found, list):
        return found or []
    if not isinstance(found, Mapping):
        raise Blocked(f"`{path or 'The JSON'}` is a single value, not a list of records.", hint="Check `records`.")
    if (rows := _data_frame(found)) is not None:
        return rows
    if not found or not all(isinstance(each, list) for each in found.values()) or (not path and tables_in(found)):
        return [found] if found else []
    if len({len(each) for each in found.values()}) > 1:
        lengths = ", ".join(f"`{key}` has {len(each):,}" for key, each in islice(found.items(), 8))
        raise Blocked(f"The parallel arrays differ in length: {lengths}.", hint="Fix them where they are made.")
    return [dict(zip(found, values, strict=True)) for values in zip(*found.values(), strict=True)]


def _data_frame(found: Mapping[str, Any]) -> list[dict[str, Any]] | None:
    """The two ways in which pandas saves a table: names beside rows, or each column's values by row number."""
    names, rows = found.get("columns"), found.get("data")
    lists = all(isinstance(each, list) for each in found.values())
    if lists and found.keys() <= {"columns", "index", "data"} and names and rows is not None:
        named = all(isinstance(each, str) for each in names) and len(set(names)) == len(names)
        counted = all(str(each).isdecimal() for each in found.get("index") or ())
        if named and counted and all(isinstance(row, list) and len(row) == len(names) for row in rows):
            return [dict(zip(names, row, strict=True)) for row in rows]
    first = next(iter(found.values()), None)
    numbered = isinstance(first, dict) and list(first) == [str(place) for place in range(len(first))]
    if first and numbered and all(isinstance(each, dict) and each.keys() == first.keys() for each in found.values()):
        return [{name: column[place] for name, column in found.items()} for place in first]
    return None


def no_records(path: str, choices: Sequence[str]) -> Blocked:
    return Blocked(f"The JSON has nothing at `{path}`.", hint=f"Check `records`. {suggest(path, choices)}".strip())


def tables_in(document: Any, above: str = "") -> dict[str, int]:
    """The dotted paths in an object that hold records, and how many columns each has."""
    found: dict[str, int] = {}
    for key, value in document.items() if isinstance(document, dict) and above.count(".") < 8 else ():
        if isinstance(value, list) and value and isinstance(value[0], dict):
            found[above + key] = len(value[0])
        elif inner := tables_in(value, f"{above}{key}."):
            found |= inner
        elif isinstance(value, dict) and len(value) > 1 and all(isinstance(each, list) for each in value.values()):
            found[above + key] = len(value)
    return found


def chunks_of(records: Iterable[Any], first_line: int = 1) -> Iterator[Chunk]:
    """Chunks of records that are numbered from `first_line`."""
    remaining = iter(records)
    while some := [_copied(each) for each in islice(remaining, RECORDS_PER_CHUNK)]:
        yield chunk_of(some, range(first_line, first_line + len(some)))
        first_line += len(some)


def _copied(record: Any) -> Any:
    """A generator may fill the same dictionary again and again."""
    return dict(record) if isinstance(record, dict | Mapping) else record


def chunk_of(records: Sequence[Any], lines: Sequence[int], malformed: Sequence[Malformed] = ()) -> Chunk:
    """One chunk of dictionaries. Anything else among them is malformed."""
    odd = [
        Malformed(line, cells_of([record]).field(0)[0].as_py() or "null", "is not an object with named fields")
        for record, line in zip(records, lines, strict=True)
        if not isinstance(record, dict)
    ]
    if odd:
        lines = [line for record, line in zip(records, lines, strict=True) if isinstance(record, dict)]
        records = [record for record in records if isinstance(record, dict)]
    keys = list(dict.fromkeys(chain.from_iterable(records))) or [""] * bool(records)
    if len(keys) > MOST_COLUMNS:
        raise Blocked(f"The records have more than {MOST_COLUMNS:,} different keys.", hint="Nest them under one key.")
    columns = [cells_of([record.get(key, MISSING) for record in records]) for key in keys]
    names = [str(key).encode(errors="backslashreplace").decode() for key in keys]
    return Chunk(pa.Table.from_arrays(columns, names=names), integers(lines), [*malformed, *odd])
