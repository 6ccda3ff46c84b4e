"""What all sources have in common."""

from enum import StrEnum

from loadstone.spec.columns import Column
from loadstone.spec.values import Allowance, Model


class Feed(StrEnum):
    """How much of its data a source gives to one run."""

    SNAPSHOT = "snapshot"
    WINDOWED = "windowed"
    NEW_FILES = "only_new"
    CURSOR = "cursor"

    @property
    def incremental(self) -> bool:
        return self in (Feed.NEW_FILES, Feed.CURSOR)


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

    @property
    def feed(self) -> Feed:
        raise NotImplementedError

    @property
    def address(self) -> str:
        """The template that alone says which window's data is read, if there is one."""
        return ""
