"""The difference between two sets of rows, as steps. Dry runs, `verify` and file outputs all use it.

Both sets are grouped as one, since grouping takes two nulls or two NaNs to be equal, and counts repeated rows.
Columns go by numbers in these queries, so that no name of the user's can clash with one of ours.
"""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import field
from itertools import groupby, zip_longest
from typing import Any

from loadstone.destinations.sql import steps
from loadstone.destinations.sql.statements import Statements
from loadstone.destinations.sql.steps import Answers, Step
from loadstone.differences import Difference, RowChange, Sums
from loadstone.frozen import frozen
from loadstone.rows.staged import DELIVERY

SHOWN_ROWS = 5
"""Of each kind: changed, removed and added."""
_NUMBER = re.compile(r"u?(tiny|small|big|huge)?int(eger|64)?|(big)?numeric.*|decimal.*|real|float(64)?|double.*", re.I)
_GROUPS_EXACTLY = re.compile(r"bool(ean)?|date(time)?|timestamp[\w ]*|text|string.*|(var)?char.*|bytes.*", re.I)


@frozen
class Side:
    rows: str | None
    """A table or a query in brackets. None if there is none."""
    types: Mapping[str, str]
    """By column."""
    numbers: Mapping[str, str] = field(default_factory=dict)
    """The type to sum a column in, if it holds numbers as text."""


def is_number(kind: str) -> bool:
    return bool(_NUMBER.fullmatch(kind)) and not kind.endswith("]")


class Comparison:
    def __init__(
        self, sql: Statements, name: str, old: Side, new: Side, key: Sequence[str], shown: Collection[str]
    ) -> None:
        """`name` is for a temporary table. Only the values of the `shown` columns leave the database.

        A column that one side lacks is null there. `sql` only spells, and may be any table's.
        """
        self._sql, self._name, self._old, self._new = sql, name, old, new
        names = [it for it in {**new.types, **old.types} if it != DELIVERY]
        self._alias = {name: f"c{index}" for index, name in enumerate(names)}
        lower_key = {it.lower() for it in key}
        self._key = [it for it in names if it.lower() in lower_key]
        self._shown = [it for it in names if it in shown]
        self._totals = [steps.Figures(self._totals_of(it)) if it.rows else None for it in (old, new)]
        self._counts = steps.Figures(self._counting())
        self._samples = [
            self._first("is_changed", 2 * SHOWN_ROWS),
            self._first("not is_changed and net < 0", SHOWN_ROWS),
            self._first("not is_changed and net > 0", SHOWN_ROWS),
        ]

    def program(self) -> list[Step]:
        keeping = steps.Keep(self._name, self._uneven_rows())
        return steps.in_bulk([keeping, *filter(None, self._totals), self._counts, *self._samples])

    def result(self, answers: Answers) -> Difference:
        counts = {name: int(value or 0) for name, value in answers[self._counts].rows[0].items()}
        before, after = (answers[it].rows[0] if it else {"size": 0} for it in self._totals)
        gone, come, changed = counts["gone"], counts["come"], counts["changed"]
        columns = {name: counts[alias] for name, alias in self._alias.items() if alias in counts}
        if not self._key:  # a row that only comes on top differs in every column
            columns = {name: count - max(come - gone, 0) for name, count in columns.items()}
        sums = {
            name: Sums(before=before.get(alias), after=after.get(alias))
            for name, alias in self._alias.items()
            if alias in before or alias in after
        }
        for name, found in sums.items():
            # A sum of floats depends on the order of its rows.
            if gone == come == (changed if self._key else gone) and not columns.get(name) and found.before:
                found.after = found.before
        return Difference(
            added=come - changed,
            removed=gone - changed,
            changed=changed,
            same=int(before["size"]) - gone,
            key=self._key,
            columns={name: count for name, count in columns.items() if count},
            sums=sums,
            rows=[*self._row_changes(answers)],
        )

    def _uneven_rows(self) -> str:
        """Each row that one side has more often, with how many more the new one has. A key's rows share a `pair`."""
        columns = ", ".join(self._alias.values())
        sides = " union all ".join(
            f"select {', '.join(f'{self._value(name, side)} as {alias}' for name, alias in self._alias.items())}, "
            f"{sign} as net from {side.rows} as r"
            for side, sign in ((self._old, -1), (self._new, 1))
            if side.rows
        )
        groups = ", ".join(it for name, alias in self._alias.items() for it in self._terms(name, alias))
        uneven = f"select {columns}, sum(u.net) as net from ({sides}) as u group by {groups} having sum(u.net) <> 0"
        if not self._key:
            return f"select d.*, 0 as pair, false as is_changed from ({uneven}) as d"
        key = ", ".join(it for name in self._key for it in self._terms(name, self._alias[name]))
        paired = f"select d.*, dense_rank() over (order by {key}) as pair from ({uneven}) as d"
        is_changed = "min(net) over (partition by pair) < 0 and max(net) over (partition by pair) > 0"
        return f"select p.*, {is_changed} as is_changed from ({paired}) as p"

    def _compared_type(self, name: str) -> str | None:
        """None if the column is compared as text: its type has changed, or may have no exact `=`."""
        kind, *others = {it.types[name] for it in (self._old, self._new) if name in it.types}
        is_plain = is_number(kind) or (_GROUPS_EXACTLY.fullmatch(kind) and not kind.endswith("]"))
        return kind if is_plain and not others else None

    def _terms(self, name: str, value: str) -> list[str]:
        return self._sql.terms(value, self._compared_type(name) or self._sql.dialect.text_type)

    def _value(self, name: str, side: Side) -> str:
        sql, kind = self._sql, self._compared_type(name)
        if name not in side.types:
            return sql.cast("null", kind or sql.dialect.text_type)
        value = f"r.{sql.dialect.quote(name)}"
        if kind:
            return value
        text = sql.as_text(value, side.types[name])
        if not is_number(side.types[name]):
            return text
        has_decimals = f"{text} like '%.%' and lower({text}) not like '%e%'"
        return f"case when {has_decimals} then rtrim(rtrim({text}, '0'), '.') else {text} end"

    def _counting(self) -> str:
        gone, come = "sum(greatest(-net, 0))", "sum(greatest(net, 0))"
        pairs = f"select least({gone}, {come}) as n from {self._name} where is_changed group by pair"
        values = [f"(select {gone} from {self._name}) as gone", f"(select {come} from {self._name}) as come"]
        values.append(f"(select sum(n) from ({pairs}) as p) as changed")
        rows = f"{self._name} where is_changed" if self._key else self._name
        for name, alias in self._alias.items() if self._old.rows else ():
            new_values = f"select sum(net) as n from {rows} group by pair, {', '.join(self._terms(name, alias))}"
            values += [] if name in self._key else [f"(select sum(n) from ({new_values}) as v where n > 0) as {alias}"]
        return f"select {', '.join(values)}"

    def _totals_of(self, side: Side) -> str:
        sql, values = self._sql, ["count(*) as size"]
        for name in (it for it in self._shown if it not in self._key):
            value, kind = f"r.{sql.dialect.quote(name)}", side.numbers.get(name) or side.types.get(name, "")
            if is_number(kind):
                total = sql.total(sql.cast(value, kind) if name in side.numbers else value, kind, "c.all_rows")
                values.append(f"{total} as {self._alias[name]}")
        counted = f"(select count(*) as all_rows from {side.rows} as r) as c"
        return f"select {', '.join(values)} from {side.rows} as r cross join {counted}"

    def _first(self, condition: str, limit: int) -> steps.Sample:
        columns = "".join(f", {self._alias[it]}" for it in self._shown)
        rows = f"select pair, net > 0 as is_new{columns} from {self._name} where {condition}"
        return steps.Sample(f"{rows} order by pair, is_new{columns} limit {limit}", limit)

    def _row_changes(self, answers: Answers) -> Iterator[RowChange]:
        changed, removed, added = (answers[it].rows for it in self._samples)
        for _, found in groupby(changed, lambda row: row["pair"]):
            rows = list(found)
            old, new = ([self._named(it) for it in rows if it["is_new"] == is_new] for is_new in (False, True))
            yield from (RowChange(before=before, after=after) for before, after in zip_longest(old, new))
        yield from (RowChange(before=self._named(it)) for it in removed)
        yield from (RowChange(after=self._named(it)) for it in added)

    def _named(self, row: Mapping[str, Any]) -> dict[str, Any]:
        return {name: row.get(self._alias[name]) for name in self._shown}
