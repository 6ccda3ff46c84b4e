"""Holds the rows of a merged table against the number that loads have put there. For `sparing`.

A merge keeps the rows that its source has lost, and only `_delivery` tells them from rows that were added by hand.
Someone may empty it, or copy it. So a row without one goes only if the keys of all loaded rows are known, and its own
is not one. If more rows than that number are found, by their marks or by those keys, a mark was copied.
"""

from collections.abc import Sequence

from loadstone.destinations.sql import steps
from loadstone.destinations.sql.dialect import Table
from loadstone.destinations.sql.statements import Statements
from loadstone.errors import Blocked
from loadstone.frozen import frozen
from loadstone.rows.staged import DELIVERY


@frozen
class Census:
    stored: Statements
    right: Statements
    """For the rows that the table should have, with those that are spared."""
    key: Sequence[str]
    loaded_rows: int
    loaded_keys: str
    """A temporary table with some of their keys."""

    def maybe_loaded(self, unmarked: str) -> str:
        """A query for those of these rows that a load may have written."""
        lacks_keys = f"(select count(*) from ({self._found('false')}) as f) < {self.loaded_rows}"
        # Loads leave one row for each key, so one beside a marked row is none of theirs.
        rows = f"select 1 as one from ({unmarked}) as t where not {self._has_mark}"
        return " union all ".join(f"{rows} and {it}" for it in (lacks_keys, self._has_key_in(self.loaded_keys)))

    def surplus(self, spared: str) -> str:
        """A query for how many of the `spared` rows have a mark that no load gave them, as `surplus`."""
        found = f"select {self.stored.cast('coalesce(sum(size), 0)', self.stored.dialect.type_of('BIGINT'))}"
        too_many = f"({found} from ({self._found(self._has_mark)}) as f) - {self.loaded_rows}"
        return f"select greatest(least({too_many}, (select count(*) from {spared} as k)), 0) as surplus"

    @property
    def _has_mark(self) -> str:
        marked = f"select * from {self.stored.table} as m where {self.stored.column(DELIVERY)} is not null"
        return self._has_key_in(f"({marked})")

    def _has_key_in(self, rows: str) -> str:
        return self.stored.is_in(rows, self.key, self.stored)

    def _found(self, passes: str) -> str:
        """A query with a row for each key that is loaded or `passes` for it, and how many rows have it as `size`."""
        sql, key = self.stored, ", ".join(map(self.stored.column, self.key))
        parts = [
            # It has no rows, but lends the key its collation, by which `a` and `A` may be one.
            f"select {key}, 0 as _loadstone_rows from {sql.table} as t where false",
            f"select {key}, 1 as _loadstone_rows from {self.right.table} as t where {passes}",
            f"select {key}, 0 as _loadstone_rows from {self.loaded_keys} as k",
        ]
        rows = " union all ".join(parts)
        terms = ", ".join(it for name in self.key for it in sql.terms(sql.column(name), sql.type_of(name)))
        return f"select greatest(sum(_loadstone_rows), 1) as size from ({rows}) as b group by {terms}"


def recount(right: Statements, key: Sequence[str], loaded_keys: str) -> steps.Count:
    """The loaded rows after a repair. The loaded keys count even if they are gone, as the next repair finds them."""
    gone = f"select 1 as one from {loaded_keys} as t where not {right.is_in(right.table, key, right)}"
    return steps.Count(f"select 1 as one from {right.table} as t union all {gone}")


def refuse_surplus(table: Table, surplus: str) -> list[steps.Step]:
    refusal = Blocked(
        f"More rows of {table} have a `{DELIVERY}` than loads have written. "
        "A repair cannot tell those that were added by hand from those that the sources have lost.",
        hint="Delete the rows that were added by hand. Or add --adopt, which keeps them as if they were loaded.",
    )
    found = steps.Find(f"select 1 as one from ({surplus}) as n where surplus > 0")
    return [found, steps.StopIf([found], lambda _: refusal)]
