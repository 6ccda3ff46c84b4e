"""The seam for sources: a `Source` lists its `Part`s, and each gives its rows to the contract in `Chunk`s."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import field
from datetime import datetime
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar

from loadstone.errors import Problem
from loadstone.frozen import frozen
from loadstone.ledger.bookmark import Bookmark
from loadstone.meter import Meter
from loadstone.records import Position
from loadstone.spec.project import Project
from loadstone.spec.source import BaseSource
from loadstone.user_code import RunContext

if TYPE_CHECKING:
    import pyarrow as pa

    from loadstone.rows.shapes import Row

Spec = TypeVar("Spec", bound=BaseSource)
ORPHAN = "_loadstone_orphan"
"""A field that a record `within` another has only if that one was not accepted."""
_MALFORMED_BYTES = 200


@frozen
class Malformed:
    """A record that could not be split into the header's fields."""

    line: int
    text: str
    reason: str


@frozen
class Layout:
    """How a table lies in its grid."""

    separator: str | None
    """What stands between the fields of a text file that has several."""
    titles: Sequence["Row"] = ()
    """The rows above the header, which were left out."""
    header_line: int = 1
    """0 if there is no header."""
    sheets: tuple[str, ...] = ()
    """The sheet that was read, then the workbook's others."""
    first_rows: Sequence["Row"] = ()
    """A few rows from below the header, which show what the table's rows look like."""
    plain_until: "Row | None" = None
    """The chunk's last row, if each line has every field, and bare figures where the first has. Such lines are all
    rows, which spares each of thousands of small files a closer look."""


@frozen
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
    share_read: float = 0
    """How much of its file has been read with it, from 0 to 1, if the reader can tell."""
    known_as: "Chunk | None" = None
    """What `only_new` digests in its place. The digests in ledgers have a sheet's codes without their dashes."""

    @property
    def size(self) -> int:
        """About how many bytes it holds."""
        return int(self.rows.get_total_buffer_size()) + sum(_MALFORMED_BYTES + len(it.text) for it in self.malformed)


class Content(Protocol):
    """What `only_new` knows a file by, besides its bytes. Each raises Blocked if the file cannot be read."""

    def cells(self) -> str:
        """A digest that is the same however the file was saved. It costs nothing once all `chunks` were read."""

    def all_sheets(self) -> str | None:
        """Likewise for the whole of a workbook, where `cells` has only the sheet that is read."""

    def unpacked_digest(self) -> str:
        """The SHA-256 of what the file packs, or else its own."""

    def written_at(self) -> datetime:
        """When it was last written, or else downloaded."""


@frozen
class Part:
    """One file of a source, or all of a source that has no files."""

    name: str
    """The file's path as the user would write it, or else what was asked."""
    chunks: Callable[[], Iterator[Chunk]]
    digest: Callable[[], str] | None = None
    """Gives the SHA-256 of a file. If the file changes between this and the end of `chunks`, `chunks` fails."""
    rereadable: bool = False
    """Whether `chunks` may be called again, and is quicker than keeping a copy."""
    constants: Callable[[], Mapping[str, str]] = dict
    """Gives the text that all its rows have in some of the source's `added_columns`."""
    content: Content | None = None
    size: int = 0
    """A file's bytes."""


@frozen
class Parents:
    """Some raw records of the source that another is `within`."""

    rows: "pa.Table"
    lines: list[int]
    accepted: list[bool]


@frozen
class OuterPart:
    """A part of that source. The inner one has a part for each."""

    name: str
    parents: Callable[[], Iterator[Parents]]
    note_descent: Callable[[Sequence[int], Sequence[int]], None] | None = None
    """Is given the line of each parent's first record, and the lines of those parents, once all records were read."""


class Vault(Protocol):
    """Keeps a few bytes under a name, for all of a project's runs on all machines. It does not encrypt them."""

    def read(self, name: str) -> bytes | None: ...

    def write(self, name: str, data: bytes) -> None: ...

    def locked(self, name: str) -> AbstractContextManager[None]:
        """One holder at a time. The lock of one that is killed passes on."""


class PositionLost(Exception):
    """The rows have shown that a cursor's position no longer holds. `extract` then reads from the start."""


@frozen
class Reading:
    """What a source is asked to read."""

    name: str
    project: Project
    run: RunContext
    scratch: Path
    """A folder that lasts as long as the step."""
    since: Position | None = None
    """Where a cursor stands. None if everything is to be read."""
    bookmarks: Mapping[str, Bookmark] = field(default_factory=dict)
    """What the ledger keeps of the cursor, for each output whose rows are to stay."""
    adopt: bool = False
    """Whether those rows may stay even if they came from another database."""
    meter: Meter = field(default_factory=Meter)
    vault: Vault | None = None
    outer: Sequence[OuterPart] = ()
    key_headers: Sequence[str] = ()
    """If its model `lists_keys`: the columns that are wanted of the rows that its cursor passes over."""
    parent_headers: Sequence[str] = ()
    """If its model `lists_keys`: all rows are wanted that agree in these columns with one that its cursor picks."""
    cursor_is_key: bool = False
    """Whether its rows are known by their cursor value, which therefore never changes."""
    rereads: bool = False
    """If its model `lists_keys`: whether those rows are wanted whole, in place of the ones from `since` on."""
    known_headers: frozenset[str] = frozenset()
    """If it has no `columns`: the `header_key` of each header that its loaded files had."""
    is_refresh: bool = False
    """Whether all its files may have other headers now."""


@frozen
class Presence:
    """What a run that waits for its data finds at one look."""

    found: Sequence[object]
    """One value for each file, whose `repr` changes for as long as the file is being written."""
    missing: Sequence[str]
    may_go_without: bool


class Source(ABC, Generic[Spec]):
    """Reads one source for one run. It raises Failed if another try may help, and Blocked if the data is at fault."""

    lacks_parts = False
    """After `parts`: whether it has gone without some that may yet come."""

    def __init__(self, spec: Spec, reading: Reading) -> None:
        self.spec, self.reading = spec, reading

    @abstractmethod
    def parts(self) -> list[Part]:
        """The parts for the run's window. With none, the source counts as skipped."""

    @abstractmethod
    def probe(self) -> str | Problem:
        """For `doctor`: reads next to nothing, and raises what a run would meet first.

        Gives a few words on what it saw, or a Problem to warn of.
        """

    def position(self) -> Position | None:
        """Where the cursor stands, once all parts were read."""
        return None

    def bookmark(self) -> Bookmark | None:
        """For a source that has the ledger keep more than its position."""
        position = self.position()
        return Bookmark(**position.model_dump()) if position else None

    def started_at(self) -> Position | None:
        """For a source that may go further back than it was asked to."""
        return self.reading.since

    def passed_over(self) -> Part | None:
        """Once all parts were read: the `key_headers` of the other rows, as of the same instant."""
        return None

    def presence(self) -> Presence:
        """Asked only of a source that has a `longest_wait`."""
        return Presence([], [], may_go_without=True)


def open_source(spec: BaseSource, reading: Reading) -> Source[Any]:
    source: Source[Any] = resolve_name(spec.reader)(spec, reading)
    return source
