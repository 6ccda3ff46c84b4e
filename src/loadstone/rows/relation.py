"""Rows in the store, and the SQL that reads them."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from loadstone.rows import engine
from loadstone.rows.batches import WIDE_ROW, batch_rows, open_parquet
from loadstone.rows.staged import COPY_DATA, DELIVERY, GROUP_ROWS, LINE, PART, CopyData, Rows, tag_of
from loadstone.sqltext import literal, quote
from loadstone.stored import Stored

Fetch = Callable[[str], Path]
"""Gives a local file for a name in the run's folder."""
_KEPT_AS_TEXT = ("INTERVAL", "TIME WITH TIME ZONE")  # Parquet would cut the one and shift the other
_READ_ALIKE = re.compile(r"int32|int64|double|bool|string|date32\[day\]|timestamp\[us\]|decimal128.*")
"""Arrow's types whose values it gives to Python as DuckDB does."""
_OVERSHOOT = 2048  # DuckDB ends a group only after a whole vector


class Relation(Stored):
    files: list[str]
    columns: dict[str, str]
    """Their DuckDB types, without the hidden columns."""
    count: int
    hidden: list[str] = []
    """Which of PART and LINE the files have."""
    parts: list[int] | None = None
    """The only parts that count."""

    @property
    def is_copy_data(self) -> bool:
        return bool(self.files) and self.files[0].endswith(COPY_DATA)

    def sql(self, fetch: Fetch, *extra: str) -> str:
        """`extra` are further expressions, which may read the hidden columns."""
        values = [
            f"cast({quote(name)} as {kind}) as {quote(name)}" if kind in _KEPT_AS_TEXT else quote(name)
            for name, kind in self.columns.items()
        ]
        chosen = "" if self.parts is None else f" where {among(self.parts)}"
        return f"select {', '.join([*values, *extra])} from {engine.parquet([*map(fetch, self.files)])}{chosen}"

    def for_table(self, fetch: Fetch, tags: Sequence[str]) -> Rows:
        """The rows as a table takes them: with their `_delivery`, and with lists and structs as JSON."""
        if self.is_copy_data:
            return CopyData("", self.columns, self.count, fetch(self.files[0]))
        columns = {name: "JSON" if _is_nested(kind) else kind for name, kind in self.columns.items()}
        values = [
            f"to_json({quote(name)}) as {quote(name)}" if _is_nested(kind) else quote(name)
            for name, kind in self.columns.items()
        ]
        if tags:
            columns[DELIVERY] = "VARCHAR"
            values.append(f"{tag_of(tags)} as {DELIVERY}")
        sql = f"select {', '.join(values)} from ({self.sql(fetch, *self.hidden)})"
        added = {DELIVERY: tags[0]} if tags else {}
        constants = added if self.parts is None and len(tags) <= 1 else None
        return Rows(sql, columns, self.count, files=[*map(fetch, self.files)], constants=constants)

    def first_rows(self, fetch: Fetch, limit: int) -> list[dict[str, Any]] | None:
        """Of a file that Arrow has written: what `engine.sample` gives, without a session. None if it cannot tell."""
        if len(self.files) != 1 or self.parts is not None or not self.count:
            return None
        # Python's dates end with the year 9999, and Arrow cannot open all nesting.
        with suppress(OverflowError, ValueError, OSError), open_parquet(fetch(self.files[0])) as file:
            if all(_READ_ALIKE.fullmatch(str(it)) for it in file.schema_arrow.types):
                first = next(file.iter_batches(limit, use_threads=False)).drop_columns(self.hidden)
                values = [*zip(*(column.to_pylist() for column in first.columns), strict=True)]
                return engine.shown_rows([*self.columns], values) if len(values) == min(limit, self.count) else None
        return None

    def digest(self, fetch: Fetch) -> str:
        """It is the same for the rows in any order."""
        with engine.reading() as session:
            total = "count(*) || ' ' || coalesce(sum(md5_number_lower(cast(to_json(_loadstone_row) as text))), 0)"
            return str(engine.value_of(session, f"select {total} from ({self.sql(fetch)}) as _loadstone_row"))

    def column(self, name: str) -> str | None:
        """A column's own spelling, since DuckDB compares names without case."""
        return next((each for each in self.columns if each.lower() == name.lower()), None)


def among(parts: Sequence[int]) -> str:
    return f"{PART} in ({', '.join(map(str, parts))})" if parts else "false"


def save(session: engine.Session, sql: str, path: Path, row_bytes: int = 0) -> tuple[dict[str, str], int]:
    """Write a query's rows to Parquet with no loss, and give its visible columns and its number of rows."""
    columns = {name: kept_as(kind) for name, kind in engine.columns_of(session, f"select * from ({sql})").items()}
    values = ", ".join(
        f"cast({quote(name)} as {'VARCHAR' if kind in _KEPT_AS_TEXT else kind}) as {quote(name)}"
        for name, kind in columns.items()
    )
    group = batch_rows(row_bytes) if row_bytes > WIDE_ROW else GROUP_ROWS - _OVERSHOOT
    options = f"format parquet, row_group_size {group}"
    count = engine.value_of(session, f"copy (select {values} from ({sql})) to {literal(str(path))} ({options})")
    if count is None:  # DuckDB runs a pivot as several statements, and tells no count for them
        count = engine.value_of(session, f"select count(*) from {engine.parquet([path])}")
    return visible(columns), count


def visible(columns: dict[str, str]) -> dict[str, str]:
    return {name: kind for name, kind in columns.items() if name not in (PART, LINE)}


def kept_as(kind: str) -> str:
    """The type to keep a value as. Parquet would take a sum of integers, which is a HUGEINT, through a float."""
    if kind.startswith("ENUM") or kind in ('"NULL"', "BIT", "BIGNUM", "TIME_NS"):
        return "VARCHAR"
    if kind in ("TIMESTAMP_S", "TIMESTAMP_MS"):
        return "TIMESTAMP"
    return "JSON" if kind == "VARIANT" else re.sub(r"\bU?HUGEINT\b", "DECIMAL(38,0)", kind)


def _is_nested(kind: str) -> bool:
    return kind.endswith("]") or kind.startswith(("STRUCT", "MAP", "UNION", "TUPLE"))
