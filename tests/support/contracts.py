"""Puts files or chunks through a contract, without the steps around it."""

import json
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from loadstone.connections import Connections
from loadstone.contract import apply_contract
from loadstone.ports.reading import Chunk, Part, Reading, open_source
from loadstone.ports.staged import Typed
from loadstone.rows.staged import LINE, PART
from loadstone.sources.files.spec import FileSource
from loadstone.spec.project import Project
from loadstone.user_code import RunContext
from loadstone.windows import Window


@dataclass
class Sorted:
    typed: Typed

    def __post_init__(self):
        self.report = report = self.typed.report
        self.table = pq.read_table(self.typed.accepted) if self.typed.accepted else pa.table({PART: [], LINE: []})
        self.rejects = pq.read_table(self.typed.rejects).to_pylist() if self.typed.rejects else []
        for reject in self.rejects:
            reject["record"] = json.loads(reject["record"])
        assert report.read == report.accepted + report.rejected + report.filtered
        assert report.read == sum(part.read for part in report.parts)
        assert (report.accepted, report.rejected) == (len(self.table), len(self.rejects))

    def __getitem__(self, column):
        return self.table[column].to_pylist()

    @property
    def names(self):
        return self.table.column_names[:-2]

    @property
    def rows(self):
        return list(zip(*(self[name] for name in self.names), strict=True))

    @property
    def lines(self):
        return self[LINE]

    @property
    def warnings(self):
        return " ".join(map(str, self.typed.warnings))


@dataclass
class Loader:
    root: Path

    def reading(self, timezone="UTC", days=1):
        window = Window(datetime(2026, 3, 2, tzinfo=UTC), datetime(2026, 3, 2 + days, tzinfo=UTC), timezone)
        (self.root / "scratch").mkdir(exist_ok=True)
        run = RunContext("p", "run", window, Connections(), self.root)
        return Reading("s", Project(self.root), run, self.root / "scratch")

    def write(self, name, content):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_bytes(content if isinstance(content, bytes) else content.encode())

    def __call__(self, content, columns=None, *, file="in.csv", timezone="UTC", **options):
        """`content` is that of the file, or a dictionary of files."""
        for name, each in (content if isinstance(content, dict) else {file: content}).items():
            self.write(name, each)
        spec, reading = FileSource(file=file, columns=columns or {}, **options), self.reading(timezone)
        return Sorted(apply_contract(spec, open_source(spec, reading).parts(), reading))

    def values(self, column, values, separator=";", **options):
        """One column `v` of a CSV file."""
        lines = [f'r{separator}"{value}"\n' for value in (each.replace('"', '""') for each in values)]
        return self(f"id{separator}v\n" + "".join(lines), {"id": "text", "v": column}, **options)

    def chunks(self, chunks, columns=None, *, timezone="UTC", **options):
        """Tables or chunks of a part that can be read only once."""
        once = (each if isinstance(each, Chunk) else Chunk(pa.table(each), 1) for each in chunks)
        spec = FileSource(file="none", columns=columns or {}, **options)
        return Sorted(apply_contract(spec, [Part("given", lambda: once)], self.reading(timezone)))
