"""The steps of a publication, which `compiler` and `publisher` build and a `Link` takes, and their answers."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from loadstone.destinations.sql.dialect import StatementError, Table
from loadstone.destinations.sql.statements import Statements
from loadstone.ledger import Amendment
from loadstone.ports.publishing import Merge, TargetState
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


@dataclass(frozen=True, eq=False)
class Step:
    """Steps compare by identity, so two with the same SQL each have an answer of their own."""

    explain: Explain | None = field(default=None, kw_only=True)


@dataclass(frozen=True)
class Answer:
    count: int = 0
    """The rows that the step found, inserted or deleted."""
    rows: list[dict[str, Any]] = field(default_factory=list)
    updated: int = 0
    superseded: int = 0


Answers = Mapping[Step, Answer]


@dataclass(frozen=True, eq=False)
class Claim(Step):
    """The first step: no other load may change these tables before the commit."""

    ledger: Table
    expected: Mapping[Table, TargetState]
    changed: Collection[Table]


@dataclass(frozen=True, eq=False)
class CreateSchema(Step):
    """Does nothing if the schema is there."""

    schema: str


@dataclass(frozen=True, eq=False)
class Define(Step):
    """Makes or alters a table."""

    sql: str


@dataclass(frozen=True, eq=False)
class Stage(Step):
    """Sends rows to the database, where `Link.staged` names them."""

    name: str
    rows: Rows


@dataclass(frozen=True, eq=False)
class Insert(Step):
    """Sends rows, whose types are the table's, straight into it. Answers how many it took."""

    table: Table
    rows: Rows
    columns: Sequence[str]
    """The table's column for each of the rows'."""


@dataclass(frozen=True, eq=False)
class Execute(Step):
    """Answers how many rows the statement changed."""

    sql: str


@dataclass(frozen=True, eq=False)
class Delete(Execute):
    """Blocks if a foreign key carries the delete into another table, unless that is `rebuilt` by a later step."""

    table: Table
    rebuilt: Collection[Table]


@dataclass(frozen=True, eq=False)
class Upsert(Step):
    """Merges staged rows into a table. Answers how many of them were inserted, updated and superseded."""

    sql: Statements
    merge: Merge
    rows: Rows


@dataclass(frozen=True, eq=False)
class Sample(Step):
    """Answers a query's first rows."""

    sql: str
    limit: int


@dataclass(frozen=True, eq=False)
class Find(Step):
    """Answers how many rows a query has, and the first few."""

    sql: str
    reads_only_sent_rows: bool = False
    """It reads a `Stage` and no table, so a link may run it ahead of the transaction."""
    limit: int = SAMPLE_ROWS


@dataclass(frozen=True, eq=False)
class StopIf(Step):
    """Ends the publication with `refusal`'s error if any of these earlier steps found a row."""

    found: Sequence[Find]
    refusal: Callable[[Answers], Exception]

    def enforce(self, answers: Answers) -> None:
        if any(answers[each].count for each in self.found):
            raise self.refusal(answers)


@dataclass(frozen=True, eq=False)
class Record(Step):
    """The last step: writes the ledger. The link fills in each head's `has_rows`, and `produced` if it is derived."""

    ledger: Table
    amendments: Mapping[Table, Amendment]
    derived: Mapping[Table, tuple[str, Step]]
    """For each table that `warehouse_sql` has rebuilt: the output's name, and the step that inserted its rows."""
