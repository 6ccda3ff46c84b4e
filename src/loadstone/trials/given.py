"""What a test's sources hold from run to run, and the reader that takes each one's place."""

import csv
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from loadstone.ports.reading import Reading, Source
from loadstone.rows.fields import place_of
from loadstone.sources.files.reader import claimed_format
from loadstone.sources.files.spec import FileSource
from loadstone.sources.files.unpack import PACKED_NAME
from loadstone.sources.query.spec import QuerySource
from loadstone.spec import templates
from loadstone.spec.cursors import FollowedSource
from loadstone.spec.project import Job
from loadstone.spec.reach import Feed
from loadstone.spec.read_options import ReadOptions
from loadstone.spec.source import BaseSource
from loadstone.trials import readers
from loadstone.trials.readers import GivenFile
from loadstone.trials.values import JSON, Row, as_text, tuples_of
from loadstone.windows import Window

_WILDCARD = re.compile(r"(?P<folders>\*\*/)|(?P<any>\*+)|\?|\[(?P<first>[^\]])[^\]/]*\]")
_OF_VALUES = ("decimal_mark", "nulls")
"""The read options that still matter once bytes have become rows."""


@dataclass
class Given:
    """A source keeps what it was last given. One that names the window has something else for each."""

    job: Job
    folder: Path
    _rows: dict[tuple[str, Window | None], list[Row] | Path] = field(default_factory=dict)
    _files: dict[tuple[str, Window | None], dict[str, GivenFile]] = field(default_factory=lambda: defaultdict(dict))
    _seen: dict[str, list[Row]] = field(default_factory=lambda: defaultdict(list))
    """All that a query has given so far, as a table keeps its columns when its rows go."""
    _count: int = 0

    def take(self, given: dict[str, Any], window: Window) -> None:
        pipeline = self.job.pipeline
        for name, source in pipeline.sources.items():
            key = self._key(name, window)
            if name not in given:
                if not given.keys().isdisjoint(pipeline.lineage(name)):
                    self._rows.pop(key, None)  # the parents of these rows are gone
            elif isinstance(source, FileSource):
                kept = self._files[key] if source.only_new else {}
                self._files[key] = kept | self._as_files(source, given[name], window)
            else:
                self._rows[key] = self._content(source, given[name])

    def open(self, spec: BaseSource, reading: Reading) -> Source[Any]:
        key = self._key(reading.name, reading.run.window)
        if isinstance(spec, FileSource):
            return readers.Files(spec, reading, self._files[key])
        content = self._rows.get(key, [])
        if spec.parent_name:
            assert isinstance(content, list)
            is_in_parents = spec.list_path and key not in self._rows
            return readers.Lists(spec, reading) if is_in_parents else readers.Children(spec, reading, content)
        if isinstance(spec, QuerySource):
            rows = content if isinstance(content, list) else readers.rows_in(content, reading.scratch)
            self._seen[reading.name] += rows
            return readers.Query(spec, reading, rows, self._seen[reading.name])
        reader = readers.FollowedRecords if isinstance(spec, FollowedSource) else readers.Records
        return reader(spec, reading, content)

    def _key(self, name: str, window: Window) -> tuple[str, Window | None]:
        source = self.job.pipeline.sources[name]
        return name, window if source.feed is Feed.WINDOWED or templates.window_names(source.address) else None

    def _content(self, source: BaseSource, given: Any) -> list[Row] | Path:
        return [_as_sent(source, row) for row in given] if isinstance(given, list) else self.job.project.root / given

    def _as_files(self, source: FileSource, given: Any, window: Window) -> dict[str, GivenFile]:
        if isinstance(given, list):
            given = self._by_path(source, given, window)
        elif isinstance(given, dict):
            given = {_in_full(path, templates.render(source.file, window)): it for path, it in given.items()}
        else:
            given = {Path(given).as_posix(): given}
        contents = {path: self._content(source, content) for path, content in given.items()}
        return {
            path: self._written(source, path, content) if isinstance(content, list) else GivenFile(content, {})
            for path, content in contents.items()
        }

    def _by_path(self, source: FileSource, rows: list[Row], window: Window) -> dict[str, list[Row]]:
        """Makes up paths that fit the source's. Where that has a `*`, they are new ones each time."""
        names = templates.column_names(source.file)
        files: dict[str, list[Row]] = defaultdict(list)

        def fill(wildcard: re.Match[str]) -> str:
            return "" if wildcard["folders"] else f"given{self._count}" if wildcard["any"] else wildcard["first"] or "x"

        template = _WILDCARD.sub(fill, templates.render(source.file, window))
        for row in rows:
            path = template
            for name in names:
                path = path.replace(f"{{{name}}}", as_text(row[name]) or "")
            files[path].append({key: value for key, value in row.items() if key not in names})
        return files or ({} if names else {template: []})

    def _written(self, source: FileSource, path: str, rows: Sequence[Row]) -> GivenFile:
        """As JSON, whose numbers need no `decimal_mark`. With no contract, a CSV file must still give only text."""
        self._count += 1
        file = self.folder / f"given{self._count}"
        options = {key: it.default for key, it in ReadOptions.model_fields.items() if key not in _OF_VALUES}
        claimed = claimed_format(PACKED_NAME.sub("", path), source)
        is_delimited = claimed in ("csv", "tsv") or (not claimed and ".txt" in path.lower())
        may_be_a_grid = claimed in (None, "csv", "tsv", "excel") and not source.records
        with file.open("w", encoding="utf-8", newline="") as stream:
            if rows and is_delimited and not source.columns:
                names = {name: "" for row in rows for name in row}
                csv.writer(stream).writerows([list(names), *tuples_of(rows, names)])
                return GivenFile(file, options | {"format": "csv", "delimiter": ",", "header_row": 1})
            stream.write(JSON.encode_lines(rows).decode())
        return GivenFile(file, options | {"format": "jsonl"}, is_grid=may_be_a_grid)


def _as_sent(source: BaseSource, row: Row) -> Row:
    """A row may have a column's name in place of the field that the column is read `from`."""
    fields = {name: it.from_ for name, it in source.columns.items() if it.from_ not in source.nesting.taken}
    read = {(field or name).partition(".")[0] for name, field in fields.items()}
    renamed = {name: it for name, it in fields.items() if it and name not in read and not place_of([*row], it)}
    return {renamed.get(key, key): value for key, value in row.items()}


def _in_full(path: str, template: str) -> str:
    """A path may leave out the folders that all of the source's files share."""
    folders = template.split("/")[: -len(path.split("/"))]
    return path if re.search(r"[*?\[{]", "/".join(folders)) else "/".join([*folders, path])
