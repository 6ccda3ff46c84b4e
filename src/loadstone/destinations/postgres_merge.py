"""Merges into PostgreSQL with one pass over the table, where the shared update and insert take two."""

from loadstone import engine
from loadstone.destinations.sql.publisher import Publisher
from loadstone.destinations.sql.statements import Statements
from loadstone.ports.publishing import Merge, Rows
from loadstone.sqltext import literal, quote

_JOIN_MEMORY = "'32MB'"
"""With the server's default of 4 MB, a large merge is joined in pieces, and each piece writes the same pages again."""
_INTEGERS = {"smallint", "integer", "bigint"}
_SIEVED_ROWS = range(30_000, 1_000_000)
"""Fewer rows fit the processor's cache, and for more the sieve does not."""


class PostgresPublisher(Publisher):
    def _merge(self, sql: Statements, stage: str, merge: Merge, rows: Rows) -> tuple[int, int]:
        key = [sql.source(name) for name in merge.key]
        self._link.execute(f"analyze {stage} ({', '.join(map(quote, key))})")
        before = self._inserts_so_far(sql.table)
        if before is None:
            return super()._merge(sql, stage, merge, rows)
        self._link.execute(
            f"select set_config('work_mem', {_JOIN_MEMORY}, true) "
            f"where pg_size_bytes(current_setting('work_mem')) < pg_size_bytes({_JOIN_MEMORY})"
        )
        changed = self._link.execute(sql.merge(stage, merge, _sieve(sql, key, rows)))
        self._link.execute("set local work_mem to default")
        inserted = (self._inserts_so_far(sql.table) or 0) - before
        return inserted, changed - inserted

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
    last = 2 ** (8 * rows.count).bit_length() - 1
    with engine.session() as session:
        marks = f"bitstring_agg(abs(cast({quote(column)} as bigint) % {last}), 0, {last})"
        bits = engine.value_of(session, f"select hex(cast({marks} as blob)) from ({rows.sql})")
    place = f"cast(abs(t.{quote(sql.shape.names[column])} % {last}) as integer)"
    # The planner would take `= 1` to be rarely true.
    return f" and get_bit(x'{bits}', {place}) <> 0"
