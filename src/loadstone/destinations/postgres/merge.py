"""Merges into PostgreSQL with one pass over the table, where an update and an insert take two. For `PostgresLink`."""

from collections.abc import Iterator
from contextlib import contextmanager

from loadstone.destinations.sql.link import LiveLink
from loadstone.destinations.sql.statements import Statements
from loadstone.destinations.sql.steps import Answer, Upsert
from loadstone.rows import engine
from loadstone.sqltext import literal, quote

_JOIN_MEMORY = "'32MB'"
"""With the server's default of 4 MB, a large merge is joined in pieces, and each piece writes the same pages again."""
_INTEGERS = {"smallint", "integer", "bigint"}
_SIEVED_ROWS = range(30_000, 1_000_000)
"""With fewer staged rows the join fits the processor's cache anyway, and with more the sieve does not fit it."""


class PostgresStatements(Statements):
    def create(self, *, is_updated_later: bool) -> str:
        """With room on each page, a changed row stays on it, and the table's indexes need no change."""
        plain = super().create(is_updated_later=is_updated_later)
        return f"{plain} with (fillfactor = 85)" if is_updated_later else plain


@contextmanager
def tuned_for(link: LiveLink, step: Upsert) -> Iterator[None]:
    """Turns off JIT and takes a small sample of the staged keys, since more of either costs more than it saves."""
    key = ", ".join(quote(step.sql.source(name)) for name in step.merge.key)
    link.execute(
        "set local jit = off; set local default_statistics_target = 10;"
        f"select set_config('work_mem', {_JOIN_MEMORY}, true) "
        f"where pg_size_bytes(current_setting('work_mem')) < pg_size_bytes({_JOIN_MEMORY});"
        f"analyze {step.sql.stage} ({key})"
    )
    yield
    link.execute(";".join(f"set local {it} to default" for it in ("jit", "default_statistics_target", "work_mem")))


def merge_in_one_pass(link: LiveLink, step: Upsert) -> Answer | None:
    """MERGE gives one count for inserts and updates, so the server's statistics tell them apart.

    Gives None, having changed nothing, if the server lacks MERGE or its statistics would not be exact for the table.
    """
    sql, merge = step.sql, step.merge
    if not (before := _changes_so_far(link, sql.table)):
        return None
    sieve = _sieve(step)
    superseded = link.count(sql.losers(merge, sieve)) if merge.wins_by else 0
    link.execute(sql.merge(merge, sieve))
    inserted, updated = (now - then for now, then in zip(_changes_so_far(link, sql.table), before, strict=True))
    return Answer(inserted, updated=updated, superseded=superseded)


def _changes_so_far(link: LiveLink, table: str) -> list[int]:
    """How many rows the session has inserted and updated. Triggers, rules and partitions would blur that."""
    counted = link.query(
        "select pg_stat_get_xact_tuples_inserted(oid), pg_stat_get_xact_tuples_updated(oid) "
        f"from pg_class where oid = to_regclass({literal(table)}) "
        "and relkind = 'r' and not relhassubclass and not relhasrules and not relhastriggers "
        "and current_setting('track_counts') = 'on' and current_setting('server_version_num')::integer >= 150000"
    )
    return [count for row in counted.rows for count in row]


def _sieve(step: Upsert) -> str:
    """A further join condition that all stored rows with a staged key meet, and few others.

    It tests the low bits of an integer key in a bitmap of the staged keys, which costs far less than a look-up.
    """
    sql, rows = step.sql, step.rows
    key = map(sql.source, step.merge.key)
    whole = (it for it in key if {sql.staged_types[it], sql.shape.types[sql.shape.names[it]]} <= _INTEGERS)
    if rows.count not in _SIEVED_ROWS or not (column := next(whole, None)):
        return ""
    mask = 2 ** (8 * rows.count).bit_length() - 1
    with engine.session() as session:
        # The two databases count a byte's bits from opposite ends.
        marks = f"bitstring_agg(xor(cast({quote(column)} as bigint) & {mask}, 7), 0, {mask})"
        bits = engine.value_of(session, f"select hex(cast({marks} as blob)) from ({rows.sql})")
    place = f"t.{quote(sql.shape.names[column])} & {mask}"
    return f" and get_bit(bytea '\\x{bits}', {place}) <> 0"  # not `= 1`, which the planner takes to be rarely true
