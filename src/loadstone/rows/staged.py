"""Rows that wait in Parquet, and the columns that Loadstone adds to them."""

from collections.abc import Sequence
from dataclasses import dataclass

from loadstone.sqltext import literal

DELIVERY = "_delivery"
"""The column of an appended or merged table that tells from which window or file a row came."""
PART = "_loadstone_part"
"""An INTEGER column of the accepted rows: the index of the row's part."""
LINE = "_loadstone_line"
"""A BIGINT column of the accepted rows: the line on which the record starts."""
GROUP_ROWS = 122_880
"""The rows in one of DuckDB's groups. From Parquet whose groups are a little larger, it writes a table twice."""


@dataclass(frozen=True)
class Rows:
    """Staged rows."""

    sql: str
    """A DuckDB query over local Parquet files."""
    columns: dict[str, str]
    """Their DuckDB types, by name."""
    count: int


def tag_of(tags: Sequence[str]) -> str:
    """As SQL: the one tag, or else that of the row's part."""
    return literal(tags[0]) if len(tags) == 1 else f"[{', '.join(map(literal, tags))}][{PART} + 1]"
