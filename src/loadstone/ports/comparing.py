"""What a destination needs in order to compare rows."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import field

from loadstone.frozen import frozen
from loadstone.ports.keyed_writes import VALID_FROM
from loadstone.ports.publishing import Publication
from loadstone.ports.writes import Erase, ShrinkLimit
from loadstone.rows.staged import Rows
from loadstone.spec.outputs import Mode, Output


def key_of(output: Output) -> list[str]:
    """The columns by which an output's rows pair up."""
    return [*output.key, *([VALID_FROM] if output.mode is Mode.HISTORY else [])]


@frozen
class Pending:
    """What the next run of a cursor or a mirror would change."""

    rows: Sequence[Rows]
    deletes: bool = False
    """Whether it would also delete the keys that the source lacks."""


@frozen
class Marking:
    """The column by which spared rows are found, and what helps where someone has dropped or emptied it."""

    column: str
    deliveries: Sequence[Erase] = ()
    """Without a key: those that the sources no longer give in full."""
    rows: int | None = None
    """Without a key: how many rows they had brought. None if any number of rows may be right."""
    stand_in: str = ""
    """With a key: a value for the column, with which a row is spared."""


@frozen
class Spared:
    """The stored rows that count as right, since the sources no longer say what they should be.

    Where rows have a key, such a row still gives way to a newer one that the sources have.
    """

    among: Sequence[Erase] = ()
    all_but: Sequence[Erase] | None = None
    """For a table with rows that no delivery accounts for."""
    all_tagged: bool = False
    """Whether all rows count that have a `_delivery`, as those do that a load has written."""
    shrunk: Sequence[tuple[Erase, int]] = ()
    """Without a key: deliveries that now give fewer rows, each with how many it had brought.

    Their other rows count as right, unless that number shows that some were edited or added.
    """
    may_lose_rows: bool = False
    """Whether all rows count as wrong that cannot be told from wrong ones. Otherwise they block."""
    marking: Marking | None = None
    pending: Pending | None = None
    """All rows of its keys count."""


@frozen
class Loaded:
    """What is known of the rows that loads have put into a merged table."""

    rows: int | None
    """They are at most so many."""
    keys: Rows | None = None
    """Those of some of them."""
    blocks_on_more: bool = False
    """Whether it blocks if more rows than that have a `_delivery`. Otherwise they are counted as `unidentified`."""


@frozen
class Expectation:
    """How the rows that one table should have follow from the loads that are played again."""

    spared: Spared = Spared()
    ranks_by: Sequence[str] = ()
    """The columns by which a spared row may be newer than the sources' row for its key."""
    has_exact_tags: bool = False
    """Whether the loads give each row the `_delivery` that it should have, so that a repair mends that too."""
    limit: ShrinkLimit | None = None
    loaded: Loaded | None = None


@frozen
class Audit:
    """Builds what each table should hold in a table of its own, and compares the two."""

    publication: Publication
    """Its writes go to those private tables, and its `Derive`s, which come last, to the real ones."""
    outputs: Mapping[str, Output]
    """The leader of each table that it compares."""
    expectations: Mapping[str, Expectation] = field(default_factory=dict)
    """For each table that has writes."""
    mends: bool = False
    """Whether the differences are written, before any table is derived."""
    varying: Mapping[str, Collection[str]] = field(default_factory=dict)
    """By table: the lower-case columns that make no row differ, since their values depend on the run."""
    settled: Collection[str] = ()
    """The tables whose difference is known already, and is not asked for."""
