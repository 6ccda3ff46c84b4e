"""Keeps a merged table's `Head.loaded_rows` from the answers that a load gets anyway. For `publisher`.

A repair deletes an unmarked row only if it knows that many keys, so in doubt the number must come out too high.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

from loadstone.destinations.sql import steps
from loadstone.destinations.sql.compiler import Program
from loadstone.destinations.sql.known import Known
from loadstone.ports.keyed_writes import Deleting
from loadstone.ports.writes import TakenBack, Write
from loadstone.rows.staged import DELIVERY


@dataclass
class LoadedRows:
    start: int | None
    """None if the ledger does not know, and the table is to be counted."""
    terms: list[steps.Term] = field(default_factory=list)

    @staticmethod
    def is_needed_for(change: Write) -> bool:
        """A merge that deletes missing keys keeps no row that its source has lost."""
        return not (isinstance(change, Deleting) and change.missing)

    def following(self, change: Write, program: Program, known: Known) -> Iterator[steps.Step]:
        """The program's steps. A row that was added by hand was never counted, so its deletion must not be."""
        for step in program.steps:
            if not (isinstance(step, steps.Change) and step.table == known.table):
                pass
            elif not isinstance(step, steps.Delete):
                self.terms += [steps.Term(1, step)]
                self.terms += [steps.Term(1, step, "marked")] if isinstance(step, steps.Upsert) else []
            elif step is program.delete and change.rewrites_all:
                self.start, self.terms = 0, []
            elif step is program.delete and isinstance(change.erase, TakenBack):  # it finds its rows by their marks
                self.terms.append(steps.Term(-1, step))
            else:
                is_marked = f"{known.sql.column(DELIVERY)} is not null"
                yield (marked := steps.Count(f"select 1 as one from ({step.doomed}) as d where {is_marked}"))
                self.terms.append(steps.Term(-1, marked))
            yield step
