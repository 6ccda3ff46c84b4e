"""Stored rows that have lost what ties them to a delivery, as when `_delivery` was dropped.

They look just like rows that were added by hand, which a repair deletes.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from loadstone.destinations.sql import steps
from loadstone.destinations.sql.dialect import Table
from loadstone.destinations.sql.site import Site
from loadstone.destinations.sql.statements import Statements
from loadstone.errors import Blocked
from loadstone.frozen import frozen
from loadstone.ports.comparing import Marking
from loadstone.ports.writes import Erase


@frozen
class Unmarked:
    """Of a table without a key."""

    site: Site
    stored: Statements
    right: Statements
    """For the rows that the table should have, with those that are spared so far."""
    marking: Marking
    columns: Collection[str]
    """Those in which equal rows are equal."""

    def spare(self, into: Table, *, blocks: bool) -> Iterator[steps.Step]:
        """Those that the sources do not give are right if the spared deliveries lack as many."""
        counts, sql, marking = self._counts(), self.stored, self.marking
        numbered = f"row_number() over (partition by {self._digest(sql)}) as _loadstone_number"
        rows = f"select t.*, {self._digest(sql)} as _loadstone_digest, {numbered} {self._unmarked_rows}"
        is_extra = "c.digest = u._loadstone_digest and u._loadstone_number <= c.extra"
        extra = f"select u.* from ({rows}) as u join {counts.name} as c on {is_extra}"
        yield counts
        if marking.rows is not None:
            found = f"select count(*) from {self.right.table} as t where {is_among(self.right, marking.deliveries)}"
            lacking, total = f"{marking.rows} - ({found})", f"(select sum(extra) from {counts.name})"
            extra += f" where {total} <= {lacking}"
            if blocks:
                is_too_many = f"{lacking} between 1 and {total} - 1"
                doubtful = f"select 1 as one from {counts.name} where extra > 0 and {is_too_many}"
                yield from refuse_unmarked(self.site.table, marking, doubtful, "Delete those that are wrong")
        yield steps.Transfer(into, replace(self.right, stage=f"({extra})"))

    @property
    def _unmarked_rows(self) -> str:
        return f"from {self.stored.table} as t where {self.stored.column(self.marking.column)} is null"

    def _digest(self, sql: Statements) -> str:
        return _digest(sql, self.columns, self.marking)

    def _counts(self) -> steps.Keep:
        """For each set of equal rows of which some are unmarked: how many of those are `extra`."""
        is_unmarked = f"case when {self.stored.column(self.marking.column)} is null then 1 else 0 end"
        both = " union all ".join(
            f"select {self._digest(sql)} as digest, {unmarked} as unmarked, {stored} as stored, {1 - stored} as given "
            f"from {sql.table} as t where exists (select 1 {self._unmarked_rows})"
            for sql, unmarked, stored in ((self.stored, is_unmarked, 1), (self.right, "0", 0))
        )
        sums = ", ".join(f"sum({it}) as {it}" for it in ("unmarked", "stored", "given"))
        counts = f"select digest, {sums} from ({both}) as b group by digest"
        extra = "greatest(least(unmarked, stored - given), 0) as extra"
        return self.site.keep("unmarked", f"select c.*, {extra} from ({counts}) as c where unmarked > 0")


def _digest(sql: Statements, columns: Collection[str], marking: Marking) -> str:
    compared = [it for it in columns if it.lower() != marking.column.lower()]
    return sql.fingerprint(compared) if compared else "md5('')"


def unmarked_and_wrong(stored: Statements, right: Statements, columns: Collection[str], marking: Marking) -> str:
    """A query for the unmarked rows that no right one equals in these columns."""
    digest = f"{_digest(stored, columns, marking)} as _loadstone_digest"
    unmarked = f"select t.*, {digest} from {stored.table} as t where {stored.column(marking.column)} is null"
    is_right = f"select 1 from (select {digest} from {right.table} as t) as r"
    return (
        f"select * from ({unmarked}) as u where not exists ({is_right} where r._loadstone_digest = u._loadstone_digest)"
    )


def refuse_unmarked(table: Table, marking: Marking, doubtful: str, remedy: str) -> list[steps.Step]:
    refusal = Blocked(
        f"Rows of {table} have no `{marking.column}`, and the sources do not give them. "
        "A repair cannot tell those that were loaded from those that were added or edited by hand.",
        hint=f"{remedy}. Or add --allow-shrink, which keeps none of them.",
    )
    found = steps.Find(doubtful)
    return [found, steps.StopIf([found], lambda _: refusal)]


def is_among(sql: Statements, erased: Sequence[Erase]) -> str:
    return " or ".join(f"({sql.is_erased(it)})" for it in erased) or "false"
