"""Matches a file's headers to the contract's columns, for `bundles`, and follows dotted paths into JSON."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from operator import eq
from typing import Any

import pyarrow as pa

from loadstone.contract.raw import as_cells
from loadstone.errors import Blocked, Problem
from loadstone.frozen import frozen
from loadstone.hiding import withheld
from loadstone.rows.cells import EXACT_JSON, MISSING, Kind, Repeated, Unreadable, cells_of, dig
from loadstone.rows.headers import header_key, nth, numbered
from loadstone.spec.columns import Column

_MOST_NAMED = 12


@frozen
class Lookup:
    """Where in a chunk the values of a declared column are."""

    place: int
    """The index of the chunk's column."""
    path: str = ""
    """The dotted path inside the values there."""

    def overlaps(self, other: "Lookup") -> bool:
        """Whether the two read the same value, or one reads a part of the other's."""
        steps = (filter(None, each.path.lower().split(".")) for each in (self, other))
        return self.place == other.place and all(map(eq, *steps))


def named(headers: Sequence[str]) -> list[str]:
    """The headers, with a name for each that is empty."""
    return [header or numbered(place) for place, header in enumerate(headers)]


def match(headers: Sequence[str], columns: Mapping[str, Column], *, by_order: bool) -> dict[str, Lookup]:
    """Where each column is, of those that these headers have. Raises Blocked if a column has two."""
    if by_order and not any(column.from_ for column in columns.values()):
        if len(columns) != len(headers):
            message = f"The rows have {len(headers)} fields and no header, but `columns` has {len(columns)}."
            raise Blocked(message, hint="Declare them all in order, or give each a `from` like column_2.")
        return {name: Lookup(place) for place, name in enumerate(columns)}
    names = named(headers)
    places = defaultdict(list)
    for place, header in enumerate(names):
        places[header_key(header)].append(place)
    found = {name: _lookup(name, column, names, places) for name, column in columns.items()}
    return {name: lookup for name, lookup in found.items() if lookup}


def _lookup(name: str, column: Column, headers: Sequence[str], places: Mapping[str, list[int]]) -> Lookup | None:
    wanted = column.from_ or name
    stem, count = nth(wanted)
    if count and wanted not in headers and len(repeats := places.get(header_key(stem), [])) >= count:
        return Lookup(repeats[count - 1])
    dots = [place for place, each in enumerate(wanted) if each == "."]
    for end in [len(wanted), *reversed(dots)]:
        header, path = wanted[:end], wanted[end + 1 :]
        candidates = places.get(header_key(header), [])
        exact = [place for place in candidates if column.from_ and headers[place] == header]
        if len(chosen := exact or candidates) > 1:
            raise collision([headers[place] for place in chosen], name)
        if chosen:
            return Lookup(chosen[0], path)
    return None


def collision(headers: Sequence[str], name: str) -> Blocked:
    first, second = headers[:2]
    example = f"{first}#1" if first == second else first
    hint = f'Rename one, or declare which to read, as in `{name}: {{from: "{example}"}}`.'
    return Blocked(f"The headers `{first}` and `{second}` both stand for `{name}`.", hint=hint)


def documents_in(values: pa.Array) -> list[Any]:
    """Nested values as Python's. A value that holds no JSON holds no keys either."""
    texts, kinds, _ = as_cells(values).flatten()
    return [_document(text, kind) for text, kind in zip(texts.to_pylist(), kinds.to_pylist(), strict=True)]


def _document(text: str | None, kind: int) -> Any:
    if kind == Kind.ABSENT:
        return MISSING
    if not text or not text.strip():
        return None
    try:
        return EXACT_JSON.decode(text)
    except (ValueError, ArithmeticError, RecursionError):
        return Repeated(text) if kind == Kind.REPEATED_KEY else Unreadable(text)


def follow(documents: Sequence[Any], path: str) -> tuple[pa.Array, bool]:
    """The values at a dotted path, and whether the path can be said to exist."""
    values = [each if isinstance(each, Unreadable) else dig(each, path) for each in documents]
    reached = [value for value, document in zip(values, documents, strict=True) if document not in (None, MISSING)]
    found = any(value is not MISSING and not isinstance(value, Unreadable) for value in reached)
    return cells_of(values), found or not reached


def missing(
    names: Sequence[str], columns: Mapping[str, Column], headers: Sequence[str], where: str, sheets: Sequence[str]
) -> Problem:
    wanted = [columns[name].from_ or name for name in names]
    taken = {header_key(column.from_ or name) for name, column in columns.items()}
    spare = {header_key(header): header for header in headers if header_key(header) not in taken}
    # Where none is known, they may be a row of data.
    has = withheld(listed(headers)) if taken.isdisjoint(map(header_key, headers)) else listed(headers)
    message = f"It lacks the {'column' if len(names) == 1 else 'columns'} {listed(wanted)}. It has {has}."
    if has == listed(headers) and (nearest := get_close_matches(header_key(wanted[0]), spare, n=1)):
        return Problem(message, f'If `{names[0]}` was renamed, give it `from: "{spare[nearest[0]]}"`.', where)
    if len(names) == len(columns) and len(sheets) > 1:
        return Problem(message, f"That is the sheet `{sheets[0]}`. `sheet` can choose {listed(sheets[1:])}.", where)
    if len(names) == len(columns) > 1:
        return Problem(message, "Check the file, and its `sheet`, `header_row`, `delimiter` or `records`.", where)
    return Problem(message, "If a column was renamed, give it `from`. If it may be absent, give it a `default`.", where)


def listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(f"`{name[:60]}`" for name in names[:_MOST_NAMED]) + more
