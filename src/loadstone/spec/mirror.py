"""The keys of a `mirror`, and which of a database's tables they name."""

from fnmatch import fnmatchcase
from typing import Literal, Self

from pydantic import Field, NonNegativeInt, model_validator

from loadstone import sqltext
from loadstone.spec import templates
from loadstone.spec.values import Duration, Model, Names, Percentage, Template

MIRROR = "mirror"
"""Stands in a source's place in the name of the step that reads the database."""


class TableRule(Model):
    """How one table of a mirror is copied."""

    drop: Names = []
    """The columns that never leave the source."""
    hash: Names = []
    """The columns that are stored as their HMAC-SHA-256 under LOADSTONE_HASH_KEY."""
    allow: Names = []
    """The columns that other rules drop or hash, and that this table or view may show, each as RULE.COLUMN."""
    where: str | None = None
    """A condition in the source's own SQL. Only the rows that meet it are copied."""
    key: Names = []
    """The columns that tell rows apart, in place of the table's primary key."""
    cursor: str | None = None
    """A column that grows when a row changes. Of other rows only the keys are read. PostgreSQL needs none."""
    lookback: Duration | NonNegativeInt | None = None
    """How far before the cursor's position to start again: 10m for times and 0 for numbers, unless given."""
    mode: Literal["history"] | None = None
    """With `history`, the copy keeps each version of a row."""
    table: str | None = None
    """The copy's name, if it is not to have the table's."""
    max_shrink: Percentage = "100%"
    """How much smaller a run may leave this one copy."""

    @model_validator(mode="after")
    def _keys_fit_together(self) -> Self:
        dropped, hashed = ({name.lower() for name in names} for names in (self.drop, self.hash))
        for name in (it for it in (*self.hash, *self.key) if it.lower() in dropped):
            raise ValueError(f"`{name}` is dropped, so it cannot be in `hash` or `key`. Keep it in one of them.")
        if self.cursor and self.cursor.lower() in dropped | hashed:
            raise ValueError(f"the ledger holds the values of the cursor `{self.cursor}`. Do not drop or hash it.")
        if self.lookback is not None and not self.cursor:
            raise ValueError("`lookback` has no effect without `cursor`. Add it, or remove the key.")
        if self.where and sqltext.parameters(self.where):
            raise ValueError("a mirror has no windows. Use the database's own clock in `where`, as with current_date.")
        return self


class Mirror(Model):
    """Copies of a database's tables, all as of one instant."""

    connection: str
    """The Airflow connection of a PostgreSQL, MySQL, MariaDB, SQLite or DuckDB database."""
    tables: Names = Field(["*"], min_length=1)
    """The tables and views to copy: names or patterns, with or without a schema."""
    except_: Names = Field([], alias="except")
    """Those of them to leave out."""
    into: Template = "raw"
    """The destination's schema for the copies."""
    rules: dict[str, TableRule] = {}
    """By a table's name, with or without its schema."""
    max_shrink: Percentage = "50%"
    """How much smaller a run may leave all copies together. 100% allows anything."""

    @model_validator(mode="after")
    def _has_one_schema(self) -> Self:
        if templates.window_names(self.into):
            raise ValueError("`into` cannot hold the window. To keep earlier rows, give a table `mode: history`.")
        return self

    @property
    def hashes(self) -> bool:
        return any(rule.hash for rule in self.rules.values())

    @property
    def keeps_back(self) -> bool:
        return any(rule.drop or rule.hash for rule in self.rules.values())

    def takes(self, schema: str, table: str, *, by_pattern: bool) -> bool:
        """`by_pattern` is false for a table that must be named in full, such as a partition."""
        is_wanted = any((matches if by_pattern else names)(it, schema, table) for it in self.tables)
        return is_wanted and not any(matches(it, schema, table) for it in self.except_)


def names(written: str, schema: str, table: str) -> bool:
    return written.lower() in (table.lower(), f"{schema}.{table}".lower())


def matches(pattern: str, schema: str, table: str) -> bool:
    name = f"{schema}.{table}" if "." in pattern else table
    return names(pattern, schema, table) or fnmatchcase(name.lower(), pattern.lower())
