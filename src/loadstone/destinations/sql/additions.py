"""Inserts the small windows of a refresh many at a time, as a statement costs more than their rows. For `publisher`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from loadstone.destinations.sql import steps
from loadstone.destinations.sql.compiler import Program
from loadstone.ports.publishing import Derive
from loadstone.ports.writes import Write
from loadstone.rows import engine
from loadstone.rows.staged import DELIVERY, Rows
from loadstone.sqltext import literal, quote

_MOST_AT_ONCE = 50
_MOST_BYTES = 256_000
"""Of one change's Parquet."""


def alike_additions(changes: Sequence[Write | Derive]) -> Iterator[list[int]]:
    """All indexes in order. Neighbours come together if they only add a few rows of the same columns to one table."""

    def likeness(index: int) -> object:
        change = changes[index]
        if not (isinstance(change, Write) and change.rows.files and _only_adds(change)):
            return index
        is_small = sum(file.stat().st_size for file in change.rows.files) <= _MOST_BYTES
        return (change.output, change.table, [*change.rows.columns.items()]) if is_small else index

    return ([*indexes] for _, indexes in groupby(range(len(changes)), likeness))


def joined_inserts(model: Program, followers: Sequence[Write | Derive]) -> list[Program]:
    """A program for each change that follows the `model` and is like it. None at all if rows must be converted.

    The link checks that an `Insert` takes all its rows, so that each change's count is known.
    """
    if not isinstance(model.insert, steps.Insert):
        return []
    programs, additions = [], [it.rows for it in followers if isinstance(it, Write)]
    for start in range(0, len(additions), _MOST_AT_ONCE):
        first, *others = some = additions[start : start + _MOST_AT_ONCE]
        insert = replace(model.insert, rows=_joined(some))
        programs.append(Program([insert], insert, None, share=first.count))
        programs += [Program([], None, None, share=it.count) for it in others]
    return programs


def _only_adds(change: Write) -> bool:
    """A `limit` is on the rows that a change erases."""
    plain = Write(change.output, change.table, change.rows, refresh=change.refresh)
    return change == replace(plain, is_redone=change.is_redone, refills=change.refills, limit=change.limit)


def _joined(several: Sequence[Rows]) -> Rows:
    files = [file for it in several for file in it.files]
    sql = _in_one_scan(several) or "select * from ({})".format(" union all ".join(f"({it.sql})" for it in several))
    return Rows(sql, several[0].columns, sum(it.count for it in several), files=files)


def _in_one_scan(several: Sequence[Rows]) -> str | None:
    """DuckDB plans it in a fraction of a union's time. None unless each is just one file's rows, with their tag."""
    columns = several[0].columns
    tags = [it.constants[DELIVERY] for it in several if it.constants and len(it.files) == 1]
    if len(tags) < len(several) or "JSON" in columns.values() or "file_index" in map(str.lower, columns):
        return None
    values = {name: f"cast({quote(name)} as {kind})" for name, kind in columns.items()}
    values[DELIVERY] = f"[{', '.join(map(literal, tags))}][cast(file_index as bigint) + 1]"
    selected = ", ".join(f"{value} as {quote(name)}" for name, value in values.items())
    return f"select {selected} from {engine.parquet([it.files[0] for it in several])}"
