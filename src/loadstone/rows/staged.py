"""Rows that wait in Parquet, and the columns that Loadstone adds to them."""

from collections.abc import Mapping, Sequence
from dataclasses import field
from pathlib import Path

from loadstone.frozen import frozen
from loadstone.sqltext import literal

DELIVERY = "_delivery"
"""The column of an appended or merged table that tells from which window or file a row came."""
PART = "_loadstone_part"
"""An INTEGER column of the accepted rows: the index of the row's part."""
LINE = "_loadstone_line"
"""A BIGINT column of the accepted rows: the line on which the record starts."""
COPY_DATA, POSTGRES_TYPE = ".pgcopy", "postgres:"
"""The suffix of a file of `CopyData`, and what its types start with."""
PARENT_LINE = "_loadstone_parent_line"
"""For a source within another: the LINE of a record's parent."""
GROUP_ROWS = 122_880
"""The rows in one of DuckDB's groups. From Parquet whose groups are a little larger, it writes a table twice."""


@frozen
class Rows:
    """Staged rows."""

    sql: str
    """A DuckDB query over local Parquet files."""
    columns: dict[str, str]
    """Their DuckDB types, by name."""
    count: int
    files: Sequence[Path] = field(default=(), compare=False, kw_only=True)
    """Those that `sql` reads, which tell how large the rows are."""
    constants: Mapping[str, str] | None = field(default=None, compare=False, kw_only=True)
    """If `sql` gives all rows of the files: the columns that it adds, each with its one text."""


@frozen
class CopyData(Rows):
    """Rows from PostgreSQL for PostgreSQL, in COPY's binary format. They have no `sql`, and keep their own names.

    Each column's type is PostgreSQL's, behind POSTGRES_TYPE.
    """

    file: Path = field(compare=False)
    """They are the same rows once this has moved into the store."""


def tag_of(tags: Sequence[str]) -> str:
    """As SQL: the one tag, or else that of the row's part."""
    return literal(tags[0]) if len(tags) == 1 else f"[{', '.join(map(literal, tags))}][{PART} + 1]"
