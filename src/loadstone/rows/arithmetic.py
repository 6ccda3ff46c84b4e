"""Makes `/` and `avg` of integers and decimals exact in users' DuckDB SQL. Floats and intervals stay as they are."""

import json
import re
from collections.abc import Collection
from contextlib import suppress
from typing import Any

import duckdb

from loadstone import sqltext
from loadstone.rows.engine import Session
from loadstone.rows.quotients import MACROS, PLACES, QUOTIENT
from loadstone.rows.rewriting import Call, Rewrite

_WIDENED = (" (", f") + cast(0 as {QUOTIENT}) ")
_EXACT_AVERAGE = Rewrite("avg|mean", "decimal_average", _WIDENED)
_WIDE_SUM = Rewrite("sum", "sum", _WIDENED)
_ROUND_BY_A_COLUMN = Rewrite("round", "_loadstone_round_by")
_MIXES_TYPES = re.compile(
    r"\b(union|except|intersect|case|coalesce|if|ifnull|greatest|least|values|unpivot)\b|\[", re.I
)


class Arithmetic:
    """That of one session. SQL that does not divide costs nothing, until other SQL in the session has."""

    def __init__(self, session: Session) -> None:
        self._session, self.is_exact = session, False

    def exact(self, query: str) -> str:
        """Readies the session for a query whose tables are there, and gives the query to run in its place."""
        if divides(query):
            self.begin()
        may_round = _MIXES_TYPES.search(sqltext.code_of(query)) and (self.is_exact or _WIDE_SUM.calls(query))
        if not (self.is_exact or may_round) or sqltext.has_several_statements(query):
            return query
        written = query = sqltext.bind(query, {})
        if self.is_exact:
            written = self._with_rounding_by_columns(query)
            query = self._with_exact_averages(written)
        query = self._without_rounding(query) if may_round else query
        if query == written or (names := self._columns(written)) == self._columns(query):
            return query
        return f"select * from ({query}) as _loadstone_exact({', '.join(map(sqltext.quote, names or ()))})\n"

    def begin(self) -> None:
        if not self.is_exact:
            self._session.execute(";".join(f"create or replace temp macro {it}{body}" for it, body in MACROS.items()))
            self.is_exact = True

    def end(self) -> None:
        """A table's constraints and generated columns need DuckDB's own operators."""
        if self.is_exact:
            self._session.execute(";".join(f"drop macro temp.main.{name}" for name in MACROS))
            self.is_exact = False

    def _with_rounding_by_columns(self, query: str) -> str:
        """DuckDB rounds a decimal only to a constant number of places."""
        if not _ROUND_BY_A_COLUMN.calls(query) or self._columns(query):
            return query
        return _ROUND_BY_A_COLUMN.applied_where_needed(query, lambda it: bool(self._columns(it))) or query

    def _with_exact_averages(self, query: str) -> str:
        """No macro can take DISTINCT or FILTER, so each call is replaced where DuckDB accepts the exact one."""
        if not (calls := _EXACT_AVERAGE.calls(query)) or not self._columns(query):
            return query
        chosen = calls if self._accepts(query, calls) else []
        # An average of averages is exact only once the inner one is.
        while more := next((it for it in calls if it not in chosen and self._accepts(query, [*chosen, it])), None):
            chosen = [*chosen, more]
        return _EXACT_AVERAGE.applied(query, chosen)

    def _accepts(self, query: str, calls: Collection[Call]) -> bool:
        return self._columns(_EXACT_AVERAGE.applied(query, calls)) is not None

    def _columns(self, query: str) -> list[str] | None:
        """None if the query is wrong. It is only planned, so that a transaction survives that."""
        with suppress(duckdb.ProgrammingError):
            return list(self._session.sql(f"select * from ({query})").columns)
        return None

    def _without_rounding(self, query: str) -> str:
        """Where a decimal must share its type with one of 38 digits, such as a sum, DuckDB rounds it in silence."""
        sizes = re.findall(r"\(\s*38\s*(?:,\s*(\d+)\s*)?\)", sqltext.code_of(query))
        asked_for = {PLACES, *(int(it or 0) for it in sizes)}

        def roundings(sql: str) -> set[tuple[int, int]]:
            return {it for it in _roundings(self._plan(sql)) if it[1] not in asked_for}

        if not (found := roundings(query)):
            return query
        if widened := _WIDE_SUM.applied_where_needed(query, lambda it: bool(self._columns(it)) and not roundings(it)):
            return widened
        for places in sorted(after for before, after in found if before == PLACES):
            raise duckdb.BinderException(
                f"A `union`, `case`, `coalesce` or the like would round a quotient to {places} places, to match a "
                f"DECIMAL(38,{places}) such as an earlier output's sum. Cast that one to {QUOTIENT}."
            )
        return query

    def _plan(self, query: str) -> str:
        """DuckDB shows no plan that reads Parquet, so empty tables stand in for the views of staged rows."""
        session = self._session
        staged = "database_name = current_database() and schema_name = 'main' and contains(sql, 'read_parquet(')"
        views = session.execute(f"select view_name from duckdb_views() where {staged}").fetchall()
        named = [sqltext.quote(name) for (name,) in views if name.lower() in query.lower()]
        usable = [name for name in named if self._columns(f"from {name}")]
        for name in usable:
            session.execute(f"create temp table {name} as from {name} limit 0")
        asking = f"select json_serialize_plan({sqltext.literal(query)}, optimize := false)"
        [(plan,)] = session.execute(asking).fetchall()
        for name in usable:
            session.execute(f"drop table temp.main.{name}").fetchall()
        return str(plan)


def divides(sql: str) -> bool:
    return "/" in sqltext.code_of(sql).replace("//", "") or bool(_EXACT_AVERAGE.calls(sql))


def _roundings(plan: str) -> set[tuple[int, int]]:
    """A plan's casts to wide decimals that cut places: how many there were, and how many are left."""
    found = set()

    def noted(node: dict[str, Any]) -> dict[str, Any]:
        if node.get("type") == "OPERATOR_CAST":
            before, after = _size(node["children"][0]).get("scale", 0), _size(node)
            if after.get("width") == 38 and after.get("scale", 0) < before:
                found.add((before, after.get("scale", 0)))
        return node

    json.loads(plan, object_hook=noted)
    return found


def _size(expression: dict[str, Any]) -> dict[str, Any]:
    kind = expression.get("return_type") or expression.get("value", {}).get("type", {})
    return kind.get("type_info") or {}
