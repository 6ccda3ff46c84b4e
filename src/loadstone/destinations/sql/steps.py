"""The steps of a publication, which `compiler` and `publisher` build and a `Link` takes, and their answers."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import field
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from loadstone.destinations.sql.dialect import StatementError, Table
from loadstone.destinations.sql.statements import Statements
from loadstone.frozen import frozen
from loadstone.ledger import Amendment
from loadstone.ports.publishing import TargetState
from loadstone.ports.writes import Merge, ShrinkLimit
from loadstone.rows.checks import SAMPLE_ROWS
from loadstone.rows.staged import Rows

Explain = Callable[[StatementError], Exception | None]
"""Words a database's error for the user, or gives None to let it pass as it is."""


@contextmanager
def explained(explain: Explain | None) -> Iterator[None]:
    try:
        yield
    except StatementError as error:
        if explain and (worded := explain(error)):
            raise worded from error
        raise


@frozen(eq=False)
class Step:
    """Steps compare by identity, so two with the same SQL each have an answer of their own."""

    explain: Explain | None = field(default=None, kw_only=True)


@frozen
class Answer:
    count: int = 0
    """The rows that the step found, inserted or deleted."""
    rows: list[dict[str, Any]] = field(default_factory=list)
    updated: int = 0
    unchanged: int = 0
    superseded: int = 0
    marked: int | None = None
    """The stored rows without a `_delivery` that a merge has given one. Unless it tells, all that it wrote count."""
    file: Path | None = None


Answers = Mapping[Step, Answer]


class Term(NamedTuple):
    """A number of a step's answer, which is added or taken away."""

    sign: int
    step: Step
    name: str = "count"


@frozen(eq=False)
class Claim(Step):
    """The first step: no other load may change these tables before the commit."""

    ledger: Table
    expected: Mapping[Table, TargetState]
    changed: Collection[Table]


@frozen(eq=False)
class CreateSchema(Step):
    """Does nothing if the schema is there."""

    schema: str


@frozen(eq=False)
class Borrow(Step):
    """Names tables that later steps may make, and that are gone once the publication has ended."""

    tables: Sequence[Table]


@frozen(eq=False)
class Define(Step):
    """Makes a table or alters one."""

    sql: str
    altered: Table | None = None
    made: Table | None = None


@frozen(eq=False)
class Stage(Step):
    """Sends rows to the database, where `Link.staged` names them."""

    name: str
    rows: Rows


@frozen(eq=False)
class Execute(Step):
    """A statement that changes no table of the user's."""

    sql: str


@frozen(eq=False)
class Keep(Step):
    """Keeps a query's rows in a temporary table of this name."""

    name: str
    query: str

    @property
    def sql(self) -> str:
        return f"create temporary table {self.name} as {self.query}"


@frozen(eq=False)
class Bulk(Step):
    """Begins or ends a stretch of steps that join whole tables, some of which the database has no statistics for."""

    is_on: bool
    stored: Collection[Table] = ()
    """If given, the steps read no others besides temporary ones, and find their rows by the write's `lookup`."""


def in_bulk(inner: Sequence[Step], *stored: Table) -> list[Step]:
    return [Bulk(True, stored), *inner, Bulk(False)]


@frozen(eq=False)
class Change(Step):
    """Changes a table's rows."""

    table: Table
    is_own: bool = field(default=False, kw_only=True)
    """Whether Loadstone made the table, and so may alter it."""


@frozen(eq=False)
class Insert(Change):
    """Sends rows, whose types are the table's, straight into it. Answers how many it took."""

    rows: Rows
    columns: Sequence[str]
    """The table's column for each of the rows'."""


@frozen(eq=False)
class Transfer(Change):
    """Inserts all rows of a stage. Answers how many the table took."""

    sql: Statements


@frozen(eq=False)
class Delete(Change):
    """Answers how many rows went. Blocks if a foreign key carries that into a table which no later step rebuilds."""

    sql: str
    doomed: str
    """A query for the rows that are to go."""
    rebuilt: Collection[Table]
    is_plain: bool = False
    """Whether `doomed` only filters the table, so that it costs little to look whether there is a row at all."""


@frozen(eq=False)
class Amend(Change):
    """An insert, if it `adds`, or else an update. Answers how many rows it wrote."""

    sql: str
    adds: bool
    undone: str | None = None
    """A query that must then have no rows. It is asked where a trigger or a rule may have interfered."""


@frozen(eq=False)
class Upsert(Change):
    """Merges staged rows. Answers how many of them were inserted, updated, unchanged and superseded."""

    sql: Statements
    merge: Merge
    rows: Rows


@frozen(eq=False)
class Save(Step):
    """Copies a query's rows out for `undo`, as text, into a file in `folder`. Answers their number and that file.

    A link that answers nothing holds them itself, under `name`. One that answers no file could not take so many.
    """

    name: str
    query: str
    types: Mapping[str, str]
    scratch: Callable[[], Path]
    until: datetime
    of: Step | None
    """The step that follows, if these are the rows that it deletes or overwrites. A link may do both in one go."""

    @property
    def folder(self) -> Path:
        """It is made on demand, as most loads overwrite nothing."""
        return self.scratch()


@frozen(eq=False)
class Guard(Step):
    """Ends the publication if too few rows have come in place of those that an earlier step deleted."""

    limit: ShrinkLimit
    deleted: Step
    inserted: Sequence[Step]
    known_rows: int = 0
    """Rows that have come besides those of `inserted`."""

    def enforce(self, answers: Answers) -> None:
        self.limit.enforce(
            answers[self.deleted].count, self.known_rows + sum(answers[it].count for it in self.inserted)
        )


@frozen(eq=False)
class Sample(Step):
    """Answers a query's first rows."""

    sql: str
    limit: int


@frozen(eq=False)
class Figures(Step):
    """Answers a query's only row. It is not masked as a sample is, so a count that equals a setting stays a number."""

    sql: str


@frozen(eq=False)
class Count(Step):
    """Answers how many rows a query has."""

    sql: str


@frozen(eq=False)
class Size(Count):
    """Counts a table before or after a write. For one that is `looked_up`, a link may go on from the ledger's size."""

    table: Table
    recorded: int | None = None
    before: "Size | None" = None
    """If this is the count after the write."""
    growth: str | None = None
    """A query for the difference from `before`, unless that is the rows that came less those that went."""


@frozen(eq=False)
class Find(Step):
    """Answers how many rows a query has, and the first few."""

    sql: str
    reads_only_sent_rows: bool = False
    """It reads a `Stage` and no table, so a link may run it ahead of the transaction."""
    limit: int = SAMPLE_ROWS


@frozen(eq=False)
class StopIf(Step):
    """Ends the publication with `refusal`'s error if any of these earlier steps found a row."""

    found: Sequence[Find]
    refusal: Callable[[Answers], Exception]

    def enforce(self, answers: Answers) -> None:
        if any(answers[each].count for each in self.found):
            raise self.refusal(answers)


@frozen(eq=False)
class Record(Step):
    """The last step: writes the ledger. The link fills in each head's `has_rows`, and `produced` if it is derived."""

    ledger: Table
    amendments: Mapping[Table, Amendment]
    derived: Mapping[Table, tuple[str, Step]]
    """For each table that `warehouse_sql` has rebuilt: the output's name, and the step that inserted its rows."""
    sizes: Mapping[Table, Step]
    """For each table whose head gets a `size`, the step that counted it."""
    loaded_rows: Mapping[Table, tuple[int, Sequence[Term]]]
    """For each table whose head gets `loaded_rows`: a number, and what is to be added to it."""
