"""What a mode may do with an output's built rows, while `transform` makes them ready to be published."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any, Protocol

from loadstone.errors import Blocked, Invalid, Problem, counted, suggest
from loadstone.frozen import frozen
from loadstone.ledger.bookmark import Bookmark
from loadstone.ledger.intake import Intake
from loadstone.modes.targets import Target
from loadstone.ports.writes import Spacing
from loadstone.rows import engine
from loadstone.rows.checks import SAMPLE_ROWS
from loadstone.rows.relation import Fetch, Relation
from loadstone.rows.staged import PART
from loadstone.spec.lineage import Flow
from loadstone.spec.project import Job
from loadstone.stored import Stored
from loadstone.windows import Window


class Staged(Stored):
    """An output that is ready to be published."""

    rows: Relation | None = None
    """None if nothing is new."""
    deletions: Relation | None = None
    other_keys: Relation | None = None
    tags: list[str] = []
    """What `_delivery` holds: one value for all rows, one for each part, or none if there is no such column."""
    counts: dict[str, int] = {}
    """For new files: how many rows each brings, by its id."""
    latest_by_spelling: str | None = None
    spacing: Spacing | None = None
    passes_key_on: bool = False
    intake: Intake | None = None
    position: Bookmark | None = None
    file: str | None = None
    """For a file output, the finished file in the run's folder."""

    @property
    def count(self) -> int:
        return sum(each.count for each in (self.rows, self.deletions) if each)


class Bench(Protocol):
    """Where `transform` builds."""

    @property
    def session(self) -> engine.Session: ...

    def count(self, sql: str) -> int: ...

    def keep(self, sql: str, *, by_part: bool = False) -> Relation: ...

    def write_file(self, flow: Flow, rows: Relation) -> str: ...

    def source_rows(self, name: str) -> Relation | None: ...

    def source_keys(self, name: str) -> Relation | None: ...

    def source_descent(self, name: str) -> Relation | None: ...

    def bound(self, sql: str | None) -> str: ...

    def users_sql(self, what: str, *path: str) -> AbstractContextManager[None]: ...


@frozen
class Fitting:
    job: Job
    flow: Flow
    target: Target
    window: Window
    staged: Staged
    """With the rows as they were built."""
    fetch: Fetch
    _bench: Bench
    rebuilt: Callable[[Mapping[str, Relation]], Relation | None]
    """Gives the rows as they would have been built if some sources had only these."""
    parent: "Fitting | None" = None
    """For `children`: the parent's, with its rows as its mode has left them."""
    built_parent: Relation | None = None

    @property
    def rows(self) -> Relation:
        assert self.staged.rows
        return self.staged.rows

    def column(self, name: str, key: str) -> str:
        """The rows' own spelling of a column that one of the output's keys names. Raises Invalid if there is none."""
        if found := self.rows.column(name):
            return found
        message = f"`{key}` names `{name}`, which `{self.flow.name}` lacks."
        raise Invalid(message, hint=suggest(name, self.rows.columns), where=self.where(key))

    def count(self, sql: str) -> int:
        return self._bench.count(sql)

    def ask(self, sql: str) -> list[Any]:
        return self._bench.session.execute(sql).fetchall()

    def source_rows(self, name: str) -> Relation | None:
        return self._bench.source_rows(name)

    def source_keys(self, name: str) -> Relation | None:
        """Those of the rows that its cursor has passed over."""
        return self._bench.source_keys(name)

    def source_descent(self, name: str) -> Relation | None:
        """Tells which parent each of its records came with."""
        return self._bench.source_descent(name)

    def bound(self, sql: str) -> str:
        """An expression, with the window's values and the settings in it."""
        return f"({self._bench.bound(f'select {sql}')}\n)"

    def type_of(self, expression: str, key: str) -> str:
        """Computes it for every row. Raises Failed, naming the output's key that holds it, if that fails."""
        with self._bench.users_sql(f"The `{key}` of `{self.flow.name}`", self.flow.name, key):
            values = f"select {expression} as value from ({self.rows.sql(self.fetch)})"
            self.ask(f"select count(value) from ({values})")
            return engine.columns_of(self._bench.session, values)["value"]

    def counts_by_tag(self, counting: str = "count(*)") -> dict[str, int]:
        """For rows of several files, by their ids."""
        found = dict(self.ask(f"select {PART}, {counting} from ({self.rows.sql(self.fetch, PART)}) group by 1"))
        return {tag: found.get(part, 0) for part, tag in enumerate(self.staged.tags) if tag}

    def forbid(self, sql: str, which: str, hint: str, key: str) -> None:
        """Raises Blocked, with a few of the rows, if the query has any. `which` completes "it has 3 rows ..."."""
        if count := self.count(sql):
            message = f"`{self.flow.name}` has {counted(count, 'row')} {which}."
            raise Blocked(Problem(message, hint, self.where(key), engine.sample(self._bench.session, sql, SAMPLE_ROWS)))

    def keep(self, sql: str, *, by_part: bool = False) -> Relation:
        """Stores a query's rows. With `by_part`, they have the column of their part."""
        return self._bench.keep(sql, by_part=by_part)

    def write_file(self) -> str:
        """Stores the rows in the format of the output's `file`, and gives its name in the run's folder."""
        return self._bench.write_file(self.flow, self.rows)

    def where(self, key: str) -> str:
        return self.job.where("outputs", self.flow.name, key)
