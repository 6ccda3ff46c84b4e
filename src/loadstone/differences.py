"""How two sets of rows differ, as a dry run, `verify` and `undo` tell it."""

from typing import Any

from pydantic import Field

from loadstone.stored import Stored


class Sums(Stored):
    """Of a column of numbers, as text. None if it has no values, or the sum would be too large."""

    before: str | None = None
    after: str | None = None


class RowChange(Stored):
    before: dict[str, Any] | None = None
    """None for an added row."""
    after: dict[str, Any] | None = None
    """None for a removed row."""


class Difference(Stored):
    """How all rows of a table or a file differ from those that would take their place."""

    added: int = 0
    removed: int = 0
    changed: int = 0
    """Rows pair up by `key`. Without one, a changed row is removed and added."""
    same: int = 0
    key: list[str] = []
    columns: dict[str, int] = {}
    """For each column that has any, how many values give way to others."""
    sums: dict[str, Sums] = {}
    rows: list[RowChange] = []
    """A few of those that differ."""
    unidentified: int = Field(0, exclude=True)
    """For `verify`: of the removed rows, those that are known only by their number."""

    @property
    def count(self) -> int:
        return self.added + self.removed + self.changed
