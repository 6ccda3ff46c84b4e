"""The keys of a `query` source."""

from typing import ClassVar, Self

from pydantic import NonNegativeInt, model_validator

from loadstone import sqltext
from loadstone.spec import templates
from loadstone.spec.reach import Feed
from loadstone.spec.source import BaseSource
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

    reader: ClassVar[str] = "loadstone.sources.query.source:QueryReader"
    sql_keys: ClassVar[tuple[str, ...]] = ("query",)
    window_advice: ClassVar[tuple[str, str]] = ("query", "Name the window in full, as with $start and $end")

    @model_validator(mode="after")
    def _lookback_needs_a_cursor(self) -> Self:
        if self.lookback is not None and not self.cursor:
            raise ValueError("`lookback` has no effect without `cursor`. Add it, or remove the key.")
        return self

    @property
    def feed(self) -> Feed:
        return Feed.CURSOR if self.cursor else super().feed

    @property
    def keys_beside_the_rows(self) -> set[str]:
        return super().keys_beside_the_rows | {"lookback"}

    @property
    def cursor_column(self) -> str | None:
        return self.cursor

    @property
    def address(self) -> str:
        """The parameters that the query names, so that `lint` can see whether they tell each window from the next."""
        return " ".join(f"{{{name}}}" for name in templates.WINDOW_NAMES if name in sqltext.parameters(self.query))
