"""The run record: what one run read, rejected and published. The terminal, the report and alerts all show this."""

import hashlib
from datetime import UTC, datetime
from decimal import Decimal
from enum import StrEnum
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from loadstone.errors import Blocked, LoadstoneError, Problem
from loadstone.windows import Window

RECORD_FORMAT = 1
PREVIEW_ROWS = 10
REJECT_HEADERS = tuple(f"reject_{each}" for each in ("source", "file", "line", "column", "reason", "text"))
"""The columns that `rejects --csv` writes after a record's own."""
MASKED_SETTINGS = b"loadstone_masked_settings"
"""The key under which a file of rejects lists the settings that are masked in its records."""


def digest_of(target: str) -> str:
    """Tells targets apart whose names hold a setting, and so are masked."""
    return hashlib.sha256(target.encode()).hexdigest()[:16]


class Stored(BaseModel):
    """A value that is kept as JSON."""

    model_config = ConfigDict(defer_build=True)


class Status(StrEnum):
    RUNNING = "running"
    PUBLISHED = "published"
    UNCHANGED = "unchanged"
    BLOCKED = "blocked"
    FAILED = "failed"

    @classmethod
    def of_failure(cls, exit_code: int) -> "Status":
        return cls.BLOCKED if exit_code == Blocked.exit_code else cls.FAILED

    @property
    def good(self) -> bool:
        return self in (Status.PUBLISHED, Status.UNCHANGED)


class Position(Stored):
    """The greatest value of a cursor that has been read."""

    column: str
    kind: Literal["number", "time"]
    value: str
    """A time is written in ISO 8601."""

    @property
    def order(self) -> Decimal:
        if self.kind == "time":
            moment = datetime.fromisoformat(self.value)
            return Decimal((moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp())
        return Decimal(self.value)


class Reject(Stored):
    """A row that broke the contract."""

    source: str
    file: str
    line: int
    """Where the record starts, from 1: its line, its sheet row or its number."""
    column: str | None
    value: str | None
    """The raw text."""
    reason: str
    record: dict[str, str | None] | str
    """The whole record by its headers, or its text if it could not be split."""


class RejectGroup(Stored):
    """The rejects that share a column and a reason."""

    column: str | None
    reason: str
    count: int

    def __str__(self) -> str:
        return f"{f'{self.column}: ' if self.column else ''}{self.reason} ({self.count:,})"


class LeftOut(Stored):
    """A line of a file that stands around its table."""

    kind: Literal["title", "note", "total", "table"]
    """A `table` is another one, which takes the rest of the file."""
    line: int
    text: str


class PartReport(Stored):
    """One file of a source, or all of a source that has no files."""

    name: str
    digest: str | None = None
    read: int = 0
    accepted: int = 0
    left_out: list[LeftOut] = []


class Copy(Stored):
    """A file that `only_new` has left out, since another holds the same."""

    name: str
    of: str


class SourceReport(Stored):
    """`read` is always `accepted + rejected + filtered`."""

    read: int = 0
    accepted: int = 0
    rejected: int = 0
    filtered: int = 0
    skipped: str | None = None
    """Why there was nothing to read."""
    since: Position | None = None
    """Where its cursor started. None if everything was read."""
    parts: list[PartReport] = []
    copies: list[Copy] = []
    set_aside: list[str] = []
    """The files that wait to be fixed. Their rows are in no count, and each has a warning that says what is wrong."""
    reasons: list[RejectGroup] = []
    """The commonest reasons first."""
    worst: list[Reject] = []
    """A few rejects, of the commonest reasons."""


class CheckReport(Stored):
    name: str
    outcome: Literal["passed", "warned", "failed"]
    bad_rows: int = 0


class OutputReport(Stored):
    """Once the output is published, `produced` is `published + superseded`."""

    target: str | None = None
    """Its table or file, as it may be shown. An intermediate result has none."""
    target_digest: str | None = None
    mode: str | None = None
    status: Literal["built", "skipped", "published", "unchanged"] = "built"
    note: str | None = None
    """Why it was skipped or left unchanged."""
    produced: int = 0
    published: int = 0
    superseded: int = 0
    """Rows that lost to an identical or a later one."""
    inserted: int = 0
    updated: int = 0
    unchanged: int = 0
    """Merged rows that equal the stored ones. `published` is `inserted + updated + unchanged`."""
    deleted: int = 0
    checks: list[CheckReport] = []
    preview: list[dict[str, Any]] = []
    """Its first rows."""

    def is_for(self, target: str) -> bool:
        return self.target_digest == digest_of(target) if self.target_digest else self.target == target


class RunRecord(Stored):
    format: int = RECORD_FORMAT
    pipeline: str
    id: str
    status: Status = Status.RUNNING
    exit_code: int = 0
    dry_run: bool = False
    """If so, the record tells what would have been published."""
    window: Window
    started: datetime
    finished: datetime | None = None
    airflow_run_id: str | None = None
    failed_step: str | None = None
    sources: dict[str, SourceReport] = {}
    outputs: dict[str, OutputReport] = {}
    problems: list[Problem] = []
    warnings: list[Problem] = []
    reject_files: list[str] = []
    """The Parquet files in the run's folder that hold every reject."""
    committed: bool = False
    """Whether data was published. A run can still fail after that, in a file or a `then` step."""

    def ended_by(self, error: LoadstoneError, step: str | None = None) -> "RunRecord":
        """The record of a run whose failure could not be stored."""
        ending = {"status": Status.of_failure(error.exit_code), "exit_code": error.exit_code, "failed_step": step}
        return self.model_copy(update=ending | {"problems": error.problems, "finished": datetime.now(UTC)})

    @property
    def rejected(self) -> int:
        return sum(source.rejected for source in self.sources.values())

    @property
    def set_aside(self) -> list[str]:
        return [name for source in self.sources.values() for name in source.set_aside]

    @property
    def published(self) -> int:
        """`warehouse_sql` rebuilds whole tables, so its rows count only where a run loads no others."""
        loaded = [each for each in self.outputs.values() if each.target and each.mode != "warehouse_sql"]
        return sum(output.published for output in loaded or self.outputs.values())

    @property
    def idle_outputs(self) -> list[str]:
        """Those whose table or file got nothing, from them or from an output that shares it."""
        written = {each.target for each in self.outputs.values() if each.status == "published"}
        return [name for name, each in self.outputs.items() if each.target and each.target not in written]

    @property
    def counts_as_good(self) -> bool:
        return self.status.good and not self.dry_run

    @property
    def covers_its_window(self) -> bool:
        """Whether its load is done. A `then` step that fails leaves no gap in the data."""
        return self.counts_as_good or (self.failed_step or "").startswith("then.")
