"""Notices a merge that hides that stored rows have lost their `_delivery`, so that the ledger can keep that fact.

A merge keeps the rows that its source has lost, and without their mark they look as if added by hand. A repair goes by
two signs, in `unmarked.py`: no row has a mark, or a row that the source gives has none. A merge removes both.
"""

from dataclasses import field
from typing import Self

from loadstone.destinations.sql import steps
from loadstone.destinations.sql.known import Known
from loadstone.frozen import frozen
from loadstone.rows.staged import DELIVERY


@frozen
class MarkWatch:
    marked_before: steps.Count
    """It must run before the table's first change."""
    unmarked: str
    merges: list[steps.Upsert] = field(default_factory=list)

    @classmethod
    def of(cls, known: Known) -> Self:
        rows, mark = f"select 1 as one from {known.sql.table}", known.sql.column(DELIVERY)
        is_marked = f"{mark} is not null" if DELIVERY in known.stored else "false"
        return cls(steps.Count(f"{rows} where {is_marked} limit 1"), f"{rows} where {mark} is null")

    def hidden(self, number: steps.AnswerAsSql) -> str:
        """A query that finds a row if a sign was removed and unmarked rows remain. It reads no table otherwise."""
        signs = [f"{number(self.marked_before, 'count')} = 0", *(f"{number(it, 'marked')} > 0" for it in self.merges)]
        return f"{self.unmarked} and ({' or '.join(signs)}) limit 1"
