"""Merges into PostgreSQL with one pass over the table, where the shared update and insert take two."""

from collections.abc import Iterator
from contextlib import contextmanager

from loadstone import engine
from loadstone.destinations.sql.publisher import Publisher
from loadstone.destinations.sql.statements import Statements
from loadstone.ports.publishing import Merge, Rows
from loadstone.spec.outputs import Mode
from loadstone.sqltext import literal, quote

_JOIN_MEMORY = "'32MB'"
"""With the server's default of 4 MB, a large merge is joined in pieces, and each piece writes the same pages again."""
_INTEGERS = {"smallint", "integer", "bigint"}
_SIEVED_ROWS = range(30_000, 1_000_000)
"""Fewer rows fit the processor's cache, and for more the sieve does not."""


class PostgresPublisher(Publisher):
    def _create(self, table: str, sql: Statements) -> None:
        """With room on each page, a changed row stays on it, and the table's indexes need no change."""
        is_merged = self._publication.ledger[table].head.mode is Mode.MERGE
        self._define(f"{sql.create()} with (fillfactor = 85)" if is_merged else sql.create())

    def _merge(self, sql: Statements, stage: str, merge: Merge, rows: Rows) -> tuple[int, int]:
        key = [sql.source(name) for name in merge.key]
        with self._tuned():
            self._link.execute(f"analyze {stage} ({', '.join(map(quote, key))})")
            before = self._inserts_so_far(sql.table)
            if before is None:
                return super()._merge(sql, stage, merge, rows)
            changed = self._link.execute(sql.merge(stage, merge, _sieve(sql, key, rows)))
        inserted = (self._inserts_so_far(sql.table) or 0) - before
        return inserted, changed - inserted

    @contextmanager
    def _tuned(self) -> Iterator[None]:
        """Compiling a merge, or a large sample of its keys, takes longer than it saves."""
        self._link.execute(
            "set local jit = off; set local default_statistics_target = 10;"
            f"select set_config('work_mem', {_JOIN_MEMORY}, true) "
            f"where pg_size_bytes(current_setting('work_mem')) < pg_size_bytes({_JOIN_MEMORY})"
        )
        yield
        self._link.execute(
            ";".join(f"set local {it} to default" for it in ("jit", "default_statistics_target", "work_mem"))
        )

    def _inserts_so_far(self, table: str) -> int | None:
        """MERGE gives one count for both. None where it is missing, or the server's own count would not be exact."""
        counted = self._link.query(
            f"select pg_stat_get_xact_tuples_inserted(oid) from pg_class where oid = to_regclass({literal(table)}) "
            "and relkind = 'r' and not relhassubclass and not relhasrules and not relhastriggers "
            "and current_setting('track_counts') = 'on' and current_setting('server_version_num')::integer >= 150000"
        )
        return next((int(row[0]) for row in counted.rows), None)


def _sieve(sql: Statements, key: list[str], rows: Rows) -> str:
    """A condition that all stored rows with a staged key meet, and few others. It costs far less than a look-up."""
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
