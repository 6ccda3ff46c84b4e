"""Sources that read what a test gives. Each keeps as much of the real reader as needs no server."""

from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import duckdb

from loadstone.errors import Invalid
from loadstone.frozen import frozen
from loadstone.ledger.bookmark import Database
from loadstone.ports.lines import rows_around
from loadstone.ports.reading import Chunk, Layout, OuterPart, Part, Reading, Source
from loadstone.rows import engine
from loadstone.rows.cells import MISSING, cells_of
from loadstone.rows.fields import place_of, values_at
from loadstone.rows.shapes import SAMPLE
from loadstone.sources import nested
from loadstone.sources.cursors.following import FollowingSource
from loadstone.sources.files.reader import read_file
from loadstone.sources.files.source import FileReader
from loadstone.sources.files.spec import FileSource
from loadstone.sources.formats.dicts import chunks_of
from loadstone.sources.lists import ListReader
from loadstone.sources.query.duckdb import DuckDB
from loadstone.sources.query.session import Columns, ReadSession, query_failed
from loadstone.sources.query.source import QueryReader
from loadstone.sources.query.spec import QuerySource
from loadstone.spec.source import BaseSource
from loadstone.sqltext import literal, quote
from loadstone.storage import FileInfo, FileSystem
from loadstone.storage.local import LocalFiles
from loadstone.trials.script import parent_fields
from loadstone.trials.values import TEXT, Row, as_text, from_text, tuples_of, types_of


@frozen
class GivenFile:
    local: Path
    options: dict[str, Any]
    """How to read it, if it was written from rows. A file of the user's is read as the source says."""
    is_grid: bool = False
    """Whether its records stand for the lines of a CSV file or a sheet."""


class Records(Source[Any]):
    """The rows are what an API or a function answers, whatever it is asked."""

    def __init__(self, spec: BaseSource, reading: Reading, content: list[Row] | Path) -> None:
        super().__init__(spec, reading)
        self._content = content

    def parts(self) -> list[Part]:
        return [Part(f"the given {self.reading.name}", self._chunks)]

    def probe(self) -> str:
        return "it is given"

    def _chunks(self) -> Iterator[Chunk]:
        return self._records()

    def _records(self) -> Generator[Chunk, None, None]:
        if isinstance(self._content, list):
            yield from _completed(self.spec, chunks_of(self._content))
        else:
            name = str(self._content)
            yield from read_file(self._content, name, FileSource.in_place_of(self.spec, name), self.reading.scratch)


class FollowedRecords(Records, FollowingSource[Any]):
    def origin(self) -> None:
        return None

    def _chunks(self) -> Iterator[Chunk]:
        return self.followed(self._records())


class Children(Records):
    """Each row names its parent."""

    def parts(self) -> list[Part]:
        return [
            _complete(self.spec, it) for it in nested.parts_within(self.reading, self._children_in, rereadable=True)
        ]

    def _children_in(self, part: OuterPart) -> nested.Children:
        assert isinstance(self._content, list)
        rows = [(row, parent_fields(self.spec, row)) for row in self._content]
        placed: set[int] = set()
        for parents in part.parents():
            for line, fields in zip(parents.lines, nested.taken_from(parents, self.spec), strict=True):
                own = [
                    at
                    for at, (row, keys) in enumerate(rows)
                    if all(as_text(row[key]) == as_text(fields.get(header)) for key, header in keys.items())
                ]
                placed.update(own)
                records = [{key: it for key, it in rows[at][0].items() if key not in rows[at][1]} for at in own]
                yield line, fields, records
        has_all_parents = len(self.reading.outer) == 1 and not self.spec.feed.incremental
        if has_all_parents and (strays := [at for at in range(len(rows)) if at not in placed]):
            message = f"No record of `{self.spec.parent_name}` is the parent of the given row {strays[0] + 1}."
            raise Invalid(message, hint="Give that parent too, or fix the row.")


class Lists(ListReader):
    """The lists are in the given parents. One that no parent has is empty."""

    def __init__(self, spec: Any, reading: Reading) -> None:
        super().__init__(spec.model_copy(update={"optional": True}), reading)

    def parts(self) -> list[Part]:
        return [_complete(self.spec, part) for part in super().parts()]


class Files(FileReader):
    def __init__(self, spec: FileSource, reading: Reading, files: Mapping[str, GivenFile]) -> None:
        super().__init__(spec, reading)
        self._given = files

    def parts(self) -> list[Part]:
        if not (self._given or self.spec.may_go_without):
            raise Invalid(f"`{self.reading.name}` has no file for this run.", hint="Give it rows or a file in `given`.")
        parts = []
        for path, file in sorted(self._given.items()):
            [part] = _OneFile(self.spec.model_copy(update=file.options), self.reading, path, file.local).parts()
            part = _complete(self.spec, part) if file.options else part
            parts.append(_in_a_grid(part) if file.is_grid else part)
        return parts


class _OneFile(FileReader):
    def __init__(self, spec: FileSource, reading: Reading, path: str, local: Path) -> None:
        super().__init__(spec, reading)
        self._found = _Renamed(local.parent, shown=path), FileInfo(local.name, local.stat().st_size, "")

    def _located(self) -> tuple[list[tuple[FileSystem, FileInfo]], list[str]]:
        return [self._found], []


@frozen(kw_only=True)
class _Renamed(LocalFiles):
    shown: str

    def label(self, path: str) -> str:
        return self.shown


class Query(QueryReader):
    """The rows are all that the query would give, so the real cursor picks from them, and lists the others' keys."""

    def __init__(self, spec: QuerySource, reading: Reading, rows: Sequence[Row], seen: Sequence[Row]) -> None:
        super().__init__(spec.model_copy(update={"query": "select * from given"}), reading)
        self._rows, self._types = rows, types_of(seen)
        self._types |= dict.fromkeys(_left_out(spec, [*self._types]), TEXT)
        for name, column in spec.columns.items():
            found = place_of([*self._types], column.from_ or name)
            if found and not found[1] and (column.type == "text" or column.format or column.parse):
                self._types[[*self._types][found[0]]] = TEXT

    def parts(self) -> list[Part]:
        return [Part(f"the given {self.reading.name}", self._chunks if self._types else lambda: iter(()))]

    @contextmanager
    def _session(self) -> Iterator[ReadSession]:
        window, columns = self.reading.run.window, ", ".join(f"{quote(name)} {it}" for name, it in self._types.items())
        rows = ", ".join(f"({', '.join(map(literal, row))})" for row in tuples_of(self._rows, self._types))
        try:
            with engine.session(window.timezone) as session:
                session.execute(f"create table given ({columns});{f'insert into given values {rows}' if rows else ''}")
                yield _GivenTable(session, window, Database(address="given"))
        except duckdb.Error as error:
            raise query_failed(self.spec.connection, engine.cause(error)) from None


class _GivenTable(DuckDB):
    def declared(self, columns: Columns) -> Columns:
        """Their types come from the values, so another one is no change of the source."""
        return dict.fromkeys(columns, "")


def rows_in(file: Path, scratch: Path) -> list[Row]:
    """For a file that stands for a database's table."""
    rows: list[Row] = []
    for chunk in read_file(file, file.name, FileSource(file="*"), scratch):
        if chunk.malformed:
            first = chunk.malformed[0]
            raise Invalid(f"This line {first.reason}.", hint="Fix it.", where=f"{file}:{first.line}")
        names = chunk.rows.column_names
        for values in zip(*(values_at(chunk.rows, name) for name in names), strict=True):
            typed = (from_text(it) if chunk.layout and isinstance(it, str) else it for it in values)
            rows.append({name: it for name, it in zip(names, typed, strict=True) if it is not MISSING})
    return rows


def _in_a_grid(part: Part) -> Part:
    """With a layout, the contract looks for totals and notes among its rows."""

    def chunks() -> Iterator[Chunk]:
        layout = None
        for chunk in part.chunks():
            layout = layout or Layout(None, first_rows=rows_around([chunk], 1, 0, SAMPLE))
            yield replace(chunk, layout=layout)

    return replace(part, chunks=chunks)


def _complete(spec: BaseSource, part: Part) -> Part:
    return replace(part, chunks=lambda: _completed(spec, part.chunks()))


def _completed(spec: BaseSource, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    """A test need not spell out the columns that it is not about."""
    for chunk in chunks:
        rows = chunk.rows
        for header in _left_out(spec, rows.column_names) if len(rows) else ():
            rows = rows.append_column(header, cells_of([None] * len(rows)))
        yield replace(chunk, rows=rows)


def _left_out(spec: BaseSource, headers: list[str]) -> list[str]:
    own = {name: it for name, it in spec.columns.items() if it.default is None and name not in spec.added_columns}
    paths = dict.fromkeys(column.from_ or name for name, column in own.items())
    return [path for path in paths if not place_of(headers, path) and path not in spec.nesting.taken]
