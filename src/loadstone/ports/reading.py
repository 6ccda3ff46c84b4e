"""What a source gives to the contract."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from loadstone.records import Position
from loadstone.spec.project import Project
from loadstone.user_code import RunContext

if TYPE_CHECKING:
    import pyarrow as pa


@dataclass(frozen=True)
class Malformed:
    """A record that could not be split into the header's fields."""

    line: int
    text: str
    reason: str


@dataclass(frozen=True)
class Layout:
    """How a table lies in its grid."""

    separator: str | None
    """What stands between the fields of a text file that has several."""
    titles: int = 0
    """How many rows above the header were left out."""
    header_line: int = 1
    """0 if there is no header."""
    sheets: tuple[str, ...] = ()
    """The sheet that was read, then the workbook's others."""


@dataclass(frozen=True)
class Chunk:
    """Some records of one part, in order."""

    rows: "pa.Table"
    """Columns under the source's own headers: raw text, values of one Arrow type, or `cells.CELLS`."""
    lines: "pa.Array | int"
    """The line of each record, or that of the first when they follow one another."""
    malformed: Sequence[Malformed] = ()
    layout: Layout | None = None
    """Set if the rows come from a grid that people lay out: a CSV file or a sheet."""
    repeated_headers: int = 0
    """How many rows only repeated the header. They count as filtered."""


@dataclass(frozen=True)
class Part:
    """One file of a source, or all of a source that has no files."""

    name: str
    """The file's path as the user would write it, or else what was asked."""
    chunks: Callable[[], Iterator[Chunk]]
    digest: Callable[[], str] | None = None
    """Gives the SHA-256 of a file. If the file changes between this and the end of `chunks`, `chunks` fails."""
    rereadable: bool = False
    """Whether `chunks` may be called again, and is quicker than keeping a copy."""


@dataclass(frozen=True)
class Reading:
    """What a source is asked to read."""

    name: str
    project: Project
    run: RunContext
    scratch: Path
    """A folder that lasts as long as the step."""
    since: Position | None = None
    """Where a cursor stands."""


class Source(Protocol):
    def parts(self) -> list[Part]:
        """The parts for this window. None at all means that a file source may and did find no file."""

    def position(self) -> Position | None:
        """Where the cursor stands, once all parts were read."""
