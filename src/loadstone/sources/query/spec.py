"""A source that is a query on a database."""

from typing import Self

from pydantic import NonNegativeInt, model_validator

from loadstone import sqltext
from loadstone.spec import templates
from loadstone.spec.sources.base import BaseSource, Feed
from loadstone.spec.values import Duration


class QuerySource(BaseSource):
    """The rows of a query on PostgreSQL, MySQL, MariaDB, SQLite or DuckDB."""

    query: str
    """SQL in the database's own dialect, inline or in a .sql file."""
    connection: str
    """The Airflow connection of the database."""
    cursor: str | None = None
    """A column that grows when a row changes. Each run reads on from where the last one ended."""
    lookback: Duration | NonNegativeInt | None = None
    """How far before that position to start again: 10m for times and 0 for numbers, unless given."""

    @model_validator(mode="after")
    def _lookback_needs_a_cursor(self) -> Self:
        if self.lookback is not None and not self.cursor:
            raise ValueError("`lookback` has no effect without `cursor`. Add it, or remove the key.")
        return self

    @property
    def feed(self) -> Feed:
        if self.cursor:
            return Feed.CURSOR
        return Feed.WINDOWED if sqltext.parameters(self.query) else Feed.SNAPSHOT

    @property
    def address(self) -> str:
        """With `$date` alone, every window of an hourly schedule would read the whole day."""
        return " ".join(f"{{{name}}}" for name in templates.WINDOW_NAMES if name in sqltext.parameters(self.query))
