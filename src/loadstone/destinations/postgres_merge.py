"""Merges into PostgreSQL with one pass over the table, where the shared update and insert take two."""

from loadstone.destinations.sql.publisher import Publisher
from loadstone.destinations.sql.statements import Statements
from loadstone.ports.publishing import Merge
from loadstone.sqltext import literal


class PostgresPublisher(Publisher):
    def _merge(self, sql: Statements, stage: str, merge: Merge) -> tuple[int, int]:
        before = self._inserts_so_far(sql.table)
        if before is None:
            return super()._merge(sql, stage, merge)
        changed = self._link.execute(sql.merge(stage, merge))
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
