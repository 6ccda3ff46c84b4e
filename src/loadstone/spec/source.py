"""The base of every source's model: its common keys, and all that the rest of Loadstone may ask about it."""

from collections.abc import Mapping
from dataclasses import field
from datetime import timedelta
from pathlib import Path
from typing import ClassVar, Literal, Self

from loadstone import sqltext
from loadstone.frozen import frozen
from loadstone.spec import templates
from loadstone.spec.columns import Column
from loadstone.spec.reach import Feed, Reach
from loadstone.spec.read_options import ReadOptions
from loadstone.spec.values import Allowance, Duration, Model

OnChange = Literal["block", "correction", "new_delivery"]
FILE_COLUMN, LINE_COLUMN = "_file", "_line"


@frozen
class Nesting:
    """What follows for a source from those that it is `within`, and from those within it."""

    parent: "BaseSource | None" = None
    taken: Mapping[str, str] = field(default_factory=dict)
    """The headers under which its records carry fields of their parent, and the paths of those there."""
    personal_within: bool = False
    """Also set for a source that reads what another pipeline keeps private."""
    hash_within: bool = False
    """Whether a source within it has such a column. Its own raw records then hold those values too."""
    personal_names: frozenset[str] = frozenset()
    """Of columns that another pipeline keeps private. Its records may have such fields, which no column reads."""


class BaseSource(Model):
    connection: str | None = None
    """The Airflow connection that says where the source is and how to log in."""
    columns: dict[str, Column] = {}
    """The contract: the columns to load, with their types and rules. Without it, all columns are loaded."""
    where: str | None = None
    """A SQL condition on typed rows. The rows that it leaves out count as filtered."""
    max_rejected: Allowance = 0
    """How many rows may be rejected before the run is blocked: a count or a percentage."""
    allow_empty: bool = False
    """Publish even when the source has no rows."""
    expect_every: Duration | None = None
    """How long it may bring no rows before the `failure` and `warning` recipients are told."""

    _nesting: Nesting | None = None

    reader: ClassVar[str]
    """Its `Source` class, as "module:Class". It is imported only by a run, since Airflow parses models all the time."""
    sql_keys: ClassVar[tuple[str, ...]] = ()
    """The keys that hold SQL, inline or as the name of a .sql file."""
    function_keys: ClassVar[tuple[str, ...]] = ()
    """The keys that name a function, as file.py:function."""
    window_advice: ClassVar[tuple[str, str]] = ("address", "Name the window in full, as with {start}")
    """What `address` is called, and what to do when it gives several windows the same text."""

    @property
    def address(self) -> str:
        """A template of all that says which data is read. With {date}, {start} or {end}, the source is windowed."""
        return ""

    @property
    def feed(self) -> Feed:
        own = Feed.WINDOWED if templates.window_names(self.address) else Feed.SNAPSHOT
        return Feed.least([own, parent.feed]) if (parent := self.nesting.parent) else own

    @property
    def reach(self) -> Reach:
        is_addressed = self.feed is Feed.WINDOWED or bool(templates.window_names(self.address))
        is_addressed |= bool(self.nesting.parent and self.nesting.parent.reach.by_window)
        return Reach(
            self.feed, is_addressed or (self.feed is Feed.SNAPSHOT and bool(sqltext.parameters(self.where or "")))
        )

    @property
    def keys_beside_the_rows(self) -> set[str]:
        """The keys whose edit leaves the loaded rows as they are, and so makes none of them stale."""
        # A cursor knows its database by the database's own identity.
        return {"max_rejected", "allow_empty", "expect_every", *(["connection"] if self.feed.incremental else [])}

    @property
    def settings_behind_the_rows(self) -> dict[str, str | None]:
        """The values of the settings outside its SQL whose change counts as an edit."""
        return {}

    @property
    def all_sql(self) -> list[str]:
        written = [getattr(self, key) for key in (*self.sql_keys, "where")]
        return [sql for sql in (*written, *(column.parse for column in self.columns.values())) if sql]

    @property
    def may_keep_spaces(self) -> bool:
        return not self.columns or not all(column.trim is True for column in self.columns.values())

    @property
    def hashed_columns(self) -> list[str]:
        return [name for name, column in self.columns.items() if column.hash]

    @property
    def reads_personal_values(self) -> bool:
        return (
            self.reads_values_to_hash
            or self.nesting.personal_within
            or any(it.personal for it in self.columns.values())
        )

    @property
    def reads_values_to_hash(self) -> bool:
        return self.nesting.hash_within or bool(self.hashed_columns)

    @property
    def read_options(self) -> ReadOptions:
        return ReadOptions()

    @property
    def path(self) -> str | None:
        """The template of a glob for its files, if each of its parts is a file."""
        return None

    @property
    def own_path(self) -> str | None:
        """The same with its names in braces, as the pipeline has it, also where `--source` reads another file."""
        return self.path

    @property
    def sets_aside(self) -> bool:
        """For the feed `NEW_FILES`: whether a bad file waits while the others load."""
        return bool(self.nesting.parent and self.nesting.parent.sets_aside)

    @property
    def added_columns(self) -> dict[str, Column]:
        """The columns that say where a row came from. Their values are each part's `constants`, or the row's line."""
        return {}

    @property
    def longest_wait(self) -> timedelta | None:
        """How long a scheduled run waits for the data to be there."""
        return None

    @property
    def changed_file_is(self) -> OnChange:
        """For the feed `NEW_FILES`: what new content under a known path means."""
        return self.nesting.parent.changed_file_is if self.nesting.parent else "block"

    @property
    def cursor_column(self) -> str | None:
        """For the feed `CURSOR`: the column of whose values the ledger keeps the greatest."""
        return None

    @property
    def parent_name(self) -> str | None:
        """The source that it is `within`."""
        return None

    @property
    def list_path(self) -> str | None:
        """Where its records stand in those of its parent, if they do."""
        return None

    @property
    def parent_placeholders(self) -> list[str]:
        """The fields of its parent that say what is read, each as in `parent.id`."""
        return []

    @property
    def nesting(self) -> Nesting:
        return self._nesting or Nesting()

    def nested(self, nesting: Nesting) -> Self:
        copy = self.model_copy()
        copy._nesting = nesting
        return copy

    def inheriting(self, parent: "BaseSource") -> Self:
        """The model, completed by what it shares with the sources above it."""
        return self

    @property
    def lists_keys(self) -> bool:
        """For the feed `CURSOR`: whether it can list the keys of the rows that the cursor passes over."""
        return False

    @property
    def may_skip_files(self) -> bool:
        """Whether a run goes on without a file that its window names."""
        return False

    def with_code_known(self, folder: Path) -> Self:
        """The model, completed by what its functions show. `folder` holds the pipeline's Python files."""
        return self


class ParsedSource(ReadOptions, BaseSource):
    """A source whose bytes go through `sources.formats`."""

    format: str | None = None

    @property
    def read_options(self) -> ReadOptions:
        return self
