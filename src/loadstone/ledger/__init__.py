"""The ledger: for each table or file output, who owns it, which deliveries it holds and how far it has read."""

from collections.abc import Mapping
from dataclasses import field
from datetime import datetime, timedelta

from loadstone.errors import Invalid
from loadstone.frozen import frozen
from loadstone.ledger.bookmark import Bookmark
from loadstone.ledger.mirrored import Mirrored
from loadstone.ledger.stretches import Stretches
from loadstone.spec.outputs import Mode
from loadstone.spec.reach import Feed
from loadstone.stored import Stored
from loadstone.windows import Window

LEDGER_FORMAT = 2
"""Format 2 only adds fields, so an entry of format 1 reads as one in which they are unknown."""
SHORT_PAUSE = timedelta(days=1)
"""No sender counts as silent for so short a time, unless `expect_every` says so."""


class StandIn(Stored):
    """A file that was read in place of a source."""

    path: str
    digest: str | None = None


class Delivery(Stored):
    """One window of a windowed source, or one file of an `only_new` source."""

    id: str
    """What its rows hold in `_delivery`. A correction keeps it."""
    read_at: datetime
    window: Window
    path: str | None = None
    digest: str | None = None
    """The SHA-256 of the file."""
    former_digests: list[str] = []
    """What the file held before it was corrected, so that a copy of that is not taken for new."""
    aliases: list[str] = []
    """The digest of its cells, and the SHA-256 of other files that were found to have them."""
    names: list[str] = []
    """The names in braces that its source's path had."""
    copies_until: str | None = None
    """Earlier versions skipped equal files of any date. Those up to this one stay skipped. None until it is known."""
    recipe: str | None = None
    """That of the pipeline which built its rows. If it is unknown, the head's `first_recipe` stands for it."""
    rows: int | None = None
    """How many rows it gave the target, or under `merge` how many keys."""
    read: int | None = None
    """For a window: how many rows its sources gave, before any contract or SQL."""
    rejected: int = 0
    """For a window: how many rows of its sources were rejected."""
    stand_ins: dict[str, StandIn] = {}
    """By the source's name."""
    is_untagged: bool = False
    """Whether another mode loaded its rows, so that `_delivery` does not find them, or they are in adopted files."""
    is_reopened: bool = False
    """Whether its rows may have lost to ones that were then given other keys, so that it is to be merged again."""

    @property
    def marks(self) -> set[str]:
        """All digests that stand for what the file holds."""
        return {self.digest or "", *self.aliases}

    @property
    def stamp(self) -> str:
        """In format 1, that is all that a file's merged rows hold in `_delivery`."""
        return stamp_of(self.id)


class Summary(Stored):
    """What a run must know of the deliveries that it does not read. `excerpt.py` keeps and uses it."""

    recipes: dict[str, int] = {}
    """How many each has built. An empty one is unknown."""
    reopened: int = 0
    with_rejects: int = 0
    files: int = 0
    """How many have another id than their window's."""
    longest: timedelta = timedelta()
    """No window is longer."""
    until: datetime | None = None
    """No window ends later."""
    covered: Stretches | None = None
    """The time of all windows. None if there are `files` or too many gaps, until a commit has read all again."""
    with_rows: Stretches | None = None
    """Likewise of those that brought rows, across each SHORT_PAUSE."""


class LastLoad(Stored):
    """Where the journal of a target's latest commit is."""

    run: str
    journal: str
    at: datetime


class Undone(Stored):
    """What a run had brought before it was undone. It is kept out for as long as the pipeline is the same."""

    run: str
    window: Window | None
    """None if its rows did not depend on that."""
    recipes: dict[str, str]
    files: list[str]
    """The digests of its `only_new` files."""
    rows: dict[str, str]
    """For each of its other outputs, a digest of the rows."""
    unwindowed: dict[str, str] = {}
    """Those of `rows` that a run for another window would bring too."""
    journal: LastLoad | None = None
    """For a mirror, in place of those."""


class Versioning(Stored):
    """The rules by which a history's versions were derived. Columns are in lower case."""

    latest_by: str | None
    track: list[str]
    column_sets: list[list[str]]
    """Those that its deliveries have had."""
    deletes_missing: bool
    complete_until: datetime | None
    """The instant of the last delivery that was a snapshot."""


class KeyMaking(Stored):
    """How one version of the pipeline made a key. The digests are those of `KeyTrace`."""

    key: list[str]
    reading: str | None
    """None if it is not known."""
    outline: str | None = None
    obscure: str | None = None
    keeps_spaces: bool
    is_passed_on: bool = False
    """Whether all its loads had their source's values for keys."""
    allowed_beside: str | None = None
    """The later `reading` whose keys `--allow-repeats` has let in beside these."""


class Head(Stored):
    """The state of one target after the last commit to it."""

    format: int = LEDGER_FORMAT
    owner: str
    """The pipeline."""
    project: str | None = None
    """The id of the pipeline's project. A missing one matches any."""
    revision: str
    """Changes with every commit, so that a plan made for an earlier state is never applied."""
    batches: list[str]
    """The latest batches that were committed, so that one which is loaded again is known."""
    read_at: datetime
    """When the freshest rows were read from their source."""
    mode: Mode
    feed: Feed
    by_window: bool | None = None
    """Whether another window gave other rows."""
    key: list[str] = []
    window_column: str | None = None
    window: Window
    """The newest window that was published."""
    replaced: Window | None = None
    """For a table that `replace` and `merge` share: the newest window that replaced its rows."""
    produced: dict[str, int] = {}
    """How many rows each of its outputs last built."""
    earlier_sizes: list[int] = []
    """If loads can take its rows away: how many it had after the loads before the last."""
    size: int | None = None
    """If its mode deletes by key: how many rows it has, or current versions."""
    has_companion: bool = False
    """Whether a second table holds its deleted keys, or what each delivery showed of its versions."""
    versioning: Versioning | None = None
    has_rows: bool = False
    lacks_windows: bool = False
    """Whether it has rows of windows that the ledger does not list."""
    has_untagged_rows: bool | None = None
    """Whether it has rows from a mode that gave them no `_delivery`. None if it is older than this field."""
    loaded_rows: int | None = None
    """For a merge: loads have left at most so many rows in it, whatever was done by hand since. None if unknown."""
    repaired_at: datetime | None = None
    adopted_at: datetime | None = None
    """When it was taken over with rows that no delivery accounts for."""
    first_recipe: str | None = None
    """Its recipe when the ledger began to keep recipes."""
    latest_by_spelling: str | None = None
    """If `latest_by` is text, how its values are spelt."""
    key_reading: str | None = None
    """A digest of how the contract and the queries made its key."""
    key_makings: dict[str, KeyMaking] = {}
    """By the recipes of its deliveries."""
    is_untrimmed: bool = False
    """Whether all its rows were loaded from sources that keep the space around their text."""
    hashed: dict[str, str] = {}
    """The columns that derive from `hash` ones, each with the key's fingerprint and the types that were hashed."""
    personal: list[str] = []
    """The columns into which loads have put personal values, whatever an edit has made of them since. `*` is all."""
    headers: dict[str, list[str]] = {}
    """For each source that has no `columns`, by its name and path: the headers of its files, the latest first."""
    position: Bookmark | None = None
    mirrored: Mirrored | None = None
    in_place_of_cursor: list[StandIn] = []
    """The files that `--source` merged, oldest first. The source may lack their rows, so a refresh reads them too."""
    columns: dict[str, str] = {}
    """The columns that Loadstone made, with the types that it gave them. Only these are ever widened."""
    query: str | None = None
    """The digest of the `warehouse_sql` that built it, and of its checks."""
    warehouse_sql: str | None = None
    """That query as it was written, for `undo`."""
    last_load: LastLoad | None = None
    undone: list[Undone] = []
    summary: Summary | None = None
    """Each commit makes it anew. One by a version that does not know this field leaves it out, so it is never stale."""


class Edition(Stored):
    """The content that one file has, or is about to get."""

    output: str = ""
    batch: str
    window: Window
    read_at: datetime
    staged: str
    """Where the content is, from the folder of the pipeline's runs."""
    connection: str | None
    in_place: bool = False
    recipe: str | None = None
    stand_ins: dict[str, StandIn] = {}
    sizes: list[int] = []
    """How many rows the file had after each of its latest writes, this one last."""

    def as_delivery(self) -> Delivery:
        """For a file that holds one window."""
        window, stand_ins = self.window, self.stand_ins
        return Delivery(id=window.id, read_at=self.read_at, window=window, recipe=self.recipe, stand_ins=stand_ins)


class FileHead(Stored):
    """What a file output's place has instead of a head."""

    first_recipe: str | None = None
    adopted_at: datetime | None = None
    """When it was last taken over with files that the ledger does not list."""
    last_load: LastLoad | None = None
    undone: list[Undone] = []

    def signed(self, recipe: str | None) -> "FileHead":
        return self.model_copy(update={"first_recipe": self.first_recipe or recipe})


@frozen
class Entry:
    """All that the ledger holds for one target."""

    head: Head | None = None
    deliveries: Mapping[str, Delivery] = field(default_factory=dict)
    """In a run they may be an `Excerpt`. Going through them then reads them all."""
    editions: dict[str, Edition] = field(default_factory=dict)
    """For a file output, which has no head: the files that were written to its place, by their paths."""
    file_counts: dict[str, int] = field(default_factory=dict)
    """Likewise, how many rows each file output last built."""
    file_head: FileHead | None = None

    def last_count(self, output: str) -> int | None:
        """How many rows an output built in its last published run."""
        return (self.head.produced if self.head else self.file_counts).get(output)

    def recipe_of(self, delivery: Delivery) -> str | None:
        head = self.head or self.file_head
        return delivery.recipe or (head.first_recipe if head else None)

    def stale(self, recipe: str | None) -> list[Delivery]:
        """The deliveries that an earlier version of the pipeline built, and those that their rebuilding reopened."""
        return [it for it in self.deliveries.values() if it.is_reopened or self.recipe_of(it) not in (None, recipe)]


@frozen
class Amendment:
    """A change to one target's entry."""

    head: Head | None
    """None for a file output."""
    put: dict[str, Delivery] = field(default_factory=dict)
    drop: frozenset[str] = frozenset()
    former_name: str | None = None
    """The name that a renamed table had. Its entry goes."""
    file_head: FileHead | None = None

    @property
    def table_head(self) -> Head:
        assert self.head, "only a table's entry has a head"
        return self.head


def stamp_of(delivery_id: str) -> str:
    """When a file was first loaded."""
    return delivery_id.partition(" ")[0]


def check_format(found: int, known: int, what: str) -> None:
    if found > known:
        raise Invalid(f"{what} has format {found}, from a later Loadstone than this one.", hint="Upgrade Loadstone.")
