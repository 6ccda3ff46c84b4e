"""Gathers chunks into bundles worth converting, for `row_pass` and `profile`, and blocks if a column is missing."""

from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from loadstone.contract.edges import Edges
from loadstone.contract.matching import Lookup, documents_in, follow, listed, match, missing, named
from loadstone.contract.personal import refuse_lost_values
from loadstone.contract.raw import as_cells, cleaned, raw, simplified
from loadstone.errors import Blocked, Problem, counted
from loadstone.frozen import frozen
from loadstone.ports.lines import lines_of
from loadstone.ports.reading import Chunk, Part
from loadstone.rows.arrays import integer, joined, text, whole
from loadstone.rows.cells import CELLS, Kind, all_of_kind, cells
from loadstone.spec.columns import Column
from loadstone.spec.path_names import sender_of
from loadstone.spec.source import FILE_COLUMN, LINE_COLUMN

_MOST_ROWS = 122_880
_MOST_BYTES = 16 << 20
_ENOUGH_ALONE = 2 << 20
"""Joining a chunk of so many bytes to others costs more than it saves."""
_FIRST_ROWS = 2048
"""A small first bundle shows the spellings, so that little is converted twice."""


@frozen
class Piece:
    """One chunk in a bundle, with the index of the part that it came from."""

    part: int
    chunk: Chunk
    values: dict[str, pa.ChunkedArray | pa.Array]
    """The columns of the contract that the chunk has."""
    lookups: dict[str, Lookup]


@frozen
class Bundle:
    """Chunks that are converted together. They may come from several files."""

    pieces: list[Piece]

    @cached_property
    def filled(self) -> list[Piece]:
        return [piece for piece in self.pieces if len(piece.chunk.rows)]

    @cached_property
    def parts(self) -> pa.Array:
        return joined([pa.repeat(integer(piece.part), len(piece.chunk.rows)) for piece in self.filled])

    @property
    def one_part_or_each(self) -> pa.Array | int:
        return self.filled[0].part if self.filled[0].part == self.filled[-1].part else self.parts

    @cached_property
    def lines(self) -> pa.Array:
        return joined([lines_of(piece.chunk) for piece in self.filled])

    def column(self, name: str) -> pa.Array:
        """A column's values. Where the chunks differ in their types, each value keeps its own."""
        arrays = [array for piece in self.filled for array in _arrays(piece, name)]
        if len({array.type for array in arrays}) > 1 or pa.types.is_dictionary(arrays[0].type):
            arrays = [simplified(array) for array in arrays]
        runs = [simplified(joined(list(run))) for _, run in groupby(arrays, key=lambda array: array.type)]
        return runs[0] if len(runs) == 1 else joined([as_cells(run) for run in runs])

    def own_column(self, name: str, kind: pa.DataType) -> pa.Array:
        """A column that has one type wherever it has values."""
        arrays = [array for piece in self.filled for array in _arrays(piece, name)]
        empty = (CELLS, pa.null())
        return joined([pa.nulls(len(each), kind) if each.type in empty else simplified(each) for each in arrays])


def _arrays(piece: Piece, name: str) -> list[pa.Array]:
    found = piece.values.get(name)
    if found is None:
        return [all_of_kind(pa.nulls(len(piece.chunk.rows), pa.string()), Kind.ABSENT)]
    return found.chunks if isinstance(found, pa.ChunkedArray) else [found]


@dataclass
class Bundler:
    source: str
    parts: Sequence[Part]
    columns: Mapping[str, Column]
    edges: Edges
    declared: bool
    """Whether the user wrote the contract, or it was made from the parts."""
    added: Set[str] = frozenset()
    """The columns that say where a row came from."""
    local: list[bool] = field(default_factory=list)
    """For each part, whether its text may come from a place that writes decimal commas."""
    senders: dict[int, str] = field(default_factory=dict)
    """For the parts whose paths name one."""
    repeated_headers: int = 0
    most_fields: int = 0
    sometimes_absent: set[str] = field(default_factory=set)
    _left_out: dict[str, None] = field(default_factory=dict)
    _lookups: dict[tuple[tuple[str, ...], ...], dict[str, Lookup]] = field(default_factory=dict)

    def bundles(self) -> Iterator[Bundle]:
        pieces: list[Piece] = []
        rows = size = 0
        most = _FIRST_ROWS
        for piece in (each for index in range(len(self.parts)) for each in self._pieces(index)):
            pieces.append(piece)
            rows += len(piece.chunk.rows) + len(piece.chunk.malformed)
            size += (own := piece.chunk.size)
            if rows >= most or size >= _MOST_BYTES or own >= _ENOUGH_ALONE:
                yield Bundle(pieces)
                pieces, rows, size, most = [], 0, 0, _MOST_ROWS
        if pieces:
            yield Bundle(pieces)

    def where(self, part: int, name: str, value: str) -> str:
        """The file, and the line of a column's first such value. It reads the part again, and so is for errors."""
        for bundle in (Bundle([piece]) for piece in self._pieces(part) if len(piece.chunk.rows)):
            place = pc.index(cleaned(raw(bundle.column(name)).text, []), text(value)).as_py()
            if place >= 0:
                return f"{self.parts[part].name}, line {bundle.lines[place].as_py():,}"
        return self.parts[part].name

    @property
    def warnings(self) -> list[Problem]:
        found = self.edges.warnings[:3]
        if self._left_out:
            message = f"Not in `columns`, and left out: {listed(list(self._left_out))}."
            found.append(Problem(message, "Declare those that you want.", f"source {self.source}"))
        if self.repeated_headers:
            message = f"Filtered {counted(self.repeated_headers, 'row')} that only repeated the header."
            found.append(Problem(message, where=f"source {self.source}"))
        return found

    def _pieces(self, index: int) -> Iterator[Piece]:
        where = f"{self.parts[index].name} (source {self.source})"
        constants = self.parts[index].constants()
        if constants and (sender := sender_of_part(self.parts[index])):
            self.senders[index] = sender
        given = [*constants, *self.added & {LINE_COLUMN}]
        columns = {name: it for name, it in self.columns.items() if name not in given} if given else self.columns
        lacking = dict.fromkeys(name for name, column in columns.items() if column.default is None)
        headers: dict[str, None] = {}
        layout = None
        for chunk in self.edges.chunks(index):
            names, layout = chunk.rows.column_names, chunk.layout
            lookups = self._matched(names, columns, chunk, where)
            values, found = _values(chunk.rows, lookups)
            refuse_lost_values(names, values, columns, where)
            if layout:
                values |= {name: _cleaned(values[name]) for name in self._trimmed_in_grids if name in values}
            for name in given:
                values[name] = (
                    pa.repeat(text(constants[name]), len(chunk.rows)) if name in constants else lines_of(chunk)
                )
            lacking = {name: None for name in lacking if name not in found}
            headers |= dict.fromkeys(named(names))
            if lacking and layout and self.declared:
                break
            self._note_the_rest(chunk, names, lookups)
            yield from _in_slices(Piece(index, chunk, values, lookups))
        if lacking and headers and self.declared:
            raise Blocked(missing(list(lacking), columns, list(headers), where, layout.sheets if layout else ()))
        self.sometimes_absent.update(lacking if headers else ())
        self.local.append(bool(layout and layout.separator != ","))

    @cached_property
    def _trimmed_in_grids(self) -> list[str]:
        return [name for name, column in self.columns.items() if column.trim == "untyped"]

    def _matched(self, names: list[str], columns: Mapping[str, Column], chunk: Chunk, where: str) -> dict[str, Lookup]:
        if (key := (tuple(names), tuple(columns))) not in self._lookups:
            by_order = self.declared and bool(chunk.layout and not chunk.layout.header_line)
            try:
                self._lookups[key] = match(names, columns, by_order=by_order)
            except Blocked as error:
                raise Blocked(replace(error.problems[0], where=where)) from None
        return self._lookups[key]

    def _note_the_rest(self, chunk: Chunk, names: list[str], lookups: dict[str, Lookup]) -> None:
        self.repeated_headers += chunk.repeated_headers
        self.most_fields = max(self.most_fields, len(names))
        used = {lookup.place for lookup in lookups.values()}
        for place, header in enumerate(named(names)):
            unknown = place not in used and header not in self._left_out
            if unknown and (names[place] or has_values(chunk.rows.column(place))):
                self._left_out[header] = None


def sender_of_part(part: Part) -> str:
    return sender_of(value for name, value in part.constants().items() if name != FILE_COLUMN)


def has_values(column: pa.ChunkedArray) -> bool:
    return bool(pc.count(cleaned(raw(simplified(whole(column))).text, [])).as_py())


def _cleaned(column: pa.ChunkedArray) -> pa.Array:
    given = raw(simplified(whole(column)))
    words = cleaned(given.text, [])
    return words if given.kinds is None else cells(words, given.kinds, given.units)


def _values(rows: pa.Table, lookups: dict[str, Lookup]) -> tuple[dict[str, Any], set[str]]:
    """The values of each column, and the columns that are really there."""
    values, found = {}, set()
    documents: dict[int, list[Any]] = {}
    for name, lookup in lookups.items():
        values[name], exists = rows.column(lookup.place), True
        if lookup.path:
            if lookup.place not in documents:
                documents[lookup.place] = documents_in(simplified(whole(values[name])))
            values[name], exists = follow(documents[lookup.place], lookup.path)
        if exists:
            found.add(name)
    return values, found


def _in_slices(piece: Piece) -> Iterator[Piece]:
    """A DataFrame may come as one chunk of any size."""
    chunk = piece.chunk
    if len(chunk.rows) <= _MOST_ROWS:
        yield piece
        return
    for start in range(0, len(chunk.rows), _MOST_ROWS):
        rows = slice(start, start + _MOST_ROWS)
        lines = chunk.lines + start if isinstance(chunk.lines, int) else chunk.lines[rows]
        some = replace(chunk, rows=chunk.rows[rows], lines=lines, malformed=() if start else chunk.malformed)
        yield replace(piece, chunk=some, values={name: values[rows] for name, values in piece.values.items()})
