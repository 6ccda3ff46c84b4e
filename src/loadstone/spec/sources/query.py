"""A source that is a query on a database."""

from loadstone import sqltext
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
    lookback: Duration | int | None = None
    """How far before that position to start again. The default is 10m for times."""

    @property
    def feed(self) -> Feed:
        if self.cursor:
            return Feed.CURSOR
        return Feed.WINDOWED if sqltext.parameters(self.query) else Feed.SNAPSHOT
