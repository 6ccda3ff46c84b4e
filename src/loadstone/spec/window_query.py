"""Asks `window_picks` about a query once, and only if it names the window: importing the parser is slow."""

from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING

from loadstone import sqltext

if TYPE_CHECKING:
    from loadstone.spec.window_aliases import Aliases


class WindowQuery:
    def __init__(self, sql: str = "", tables: Mapping[str, "Aliases"] | None = None) -> None:
        self.sql, self.tables = sql, tables or {}
        """For each table that it reads, the columns that are made of the window, as by `$date as day`."""
        self.names_window = bool(sql and (tables or sqltext.parameters(sql)))

    @cached_property
    def aliases(self) -> "Aliases":
        if not self.names_window:
            return {}
        from loadstone.spec.window_aliases import aliases_of

        return aliases_of(self.sql, self.tables)

    @cached_property
    def filters(self) -> bool:
        if not self.names_window:
            return False
        from loadstone.spec.window_picks import filters_by_window

        return filters_by_window(self.sql, self.tables)

    @cached_property
    def selects(self) -> bool:
        if not self.names_window:
            return False
        from loadstone.spec.window_picks import selects_by_window

        return selects_by_window(self.sql, self.tables)

    @cached_property
    def asks(self) -> bool:
        if not self.names_window:
            return False
        from loadstone.spec.window_picks import asks_by_window

        return asks_by_window(self.sql, self.tables)
