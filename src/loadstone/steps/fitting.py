"""Makes an output's rows fit its mode, or blocks: keys for `merge`, and the window for `window`."""

from collections.abc import Sequence
from dataclasses import dataclass

from loadstone import engine
from loadstone.checks import SAMPLE_ROWS
from loadstone.errors import Blocked, Invalid, Problem, counted, suggest
from loadstone.modes.table_load import window_range
from loadstone.ports.publishing import DELIVERY
from loadstone.ports.staged import PART
from loadstone.spec.lineage import Flow
from loadstone.spec.outputs import Output
from loadstone.spec.project import Job
from loadstone.sqltext import literal, quote
from loadstone.steps.builder import Builder
from loadstone.steps.relation import Fetch, Relation, tag_of
from loadstone.windows import Window


@dataclass(frozen=True)
class Fitting:
    job: Job
    flow: Flow
    rows: Relation
    builder: Builder
    fetch: Fetch

    def check_room_for_tag(self) -> None:
        if self.rows.column(DELIVERY):
            message = f"`{self.flow.name}` has a column `{DELIVERY}`, which its mode needs for itself."
            raise Invalid(message, hint=f"Leave it out, with `select * exclude ({DELIVERY})`.", where=self._where())

    def check_window(self, window: Window) -> None:
        column = self._column(self.flow.output.window_column or "", "window_column")
        bounds = window_range(column, self.rows.columns, window)
        inside = f"{quote(column)} >= {literal(bounds.start)} and {quote(column)} < {literal(bounds.end)}"
        self._forbid(
            f"select * from ({self.rows.sql(self.fetch)}) where ({inside}) is not true",
            f"whose `{column}` is outside the window {window}",
            "Leave them out with `where`, or load late rows with `mode: merge` or `append`.",
            "window_column",
        )

    def one_row_per_key(self, merge: Output, tags: Sequence[str]) -> Relation:
        key = [quote(self._column(name, "key")) for name in merge.key]
        keys, named = ", ".join(key), ", ".join(merge.key)
        order = [f"{quote(self._column(merge.latest_by, 'latest_by'))} desc nulls last"] if merge.latest_by else []
        plain = self.rows.sql(self.fetch)
        self._forbid(
            f"select * from ({plain}) where {' or '.join(f'{name} is null' for name in key)}",
            f"whose key ({named}) is null",
            "Make the column `required` in the contract, so that such rows are rejected.",
            "key",
        )
        distinct = f"select count(*) from (select distinct {keys} from ({plain}))"
        if engine.value_of(self.builder.session, distinct) == self.rows.count:
            return self.rows
        by_part = len(tags) > 1
        order += [f"{tag_of(tags)} desc"] if by_part else []
        ranked = self.rows.sql(self.fetch, *([PART] if by_part else []))
        if order:
            ranked = (
                f"select * from ({ranked}) qualify rank() over (partition by {keys} order by {', '.join(order)}) = 1"
            )
        columns = ", ".join(map(quote, self.rows.columns))
        part = f", min({PART}) as {PART}" if by_part else ""
        winners = self.builder.keep(f"select {columns}{part} from ({ranked}) group by {columns}", by_part=by_part)
        tie = f" and the same `{merge.latest_by}`" if merge.latest_by else ""
        self._forbid(
            f"from ({winners.sql(self.fetch)}) qualify count(*) over (partition by {keys}) > 1 order by {keys}",
            f"with the same key ({named}){tie}, but different values",
            "Name a column whose greater value wins in `latest_by`, or add a column to `key`.",
            "key",
        )
        return winners

    def _column(self, name: str, key: str) -> str:
        if found := self.rows.column(name):
            return found
        message = f"`{key}` names `{name}`, which `{self.flow.name}` lacks."
        raise Invalid(message, hint=suggest(name, self.rows.columns), where=self._where(key))

    def _forbid(self, sql: str, which: str, hint: str, key: str) -> None:
        session = self.builder.session
        if count := engine.value_of(session, f"select count(*) from ({sql})"):
            message = f"`{self.flow.name}` has {counted(count, 'row')} {which}."
            raise Blocked(Problem(message, hint, self._where(key), engine.sample(session, sql, SAMPLE_ROWS)))

    def _where(self, *key: str) -> str:
        return self.job.where("outputs", self.flow.name, *key)
