"""Makes `/` and `avg` of integers and decimals exact in users' DuckDB SQL. Floats and intervals stay as they are."""

import json
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any

import duckdb

from loadstone import sqltext
from loadstone.rows.engine import Session, value_of
from loadstone.rows.quotients import MACROS, PLACES

_AVERAGE = re.compile(r"(?<![\w.])(?:avg|mean)\s*\(\s*(?:(distinct|all)\b)?", re.I)
_ARGUMENT_END = re.compile(r"[()]|\border\s+by\b", re.I)
_MIXES_TYPES = re.compile(
    r"\b(union|except|intersect|case|coalesce|if|ifnull|greatest|least|values|unpivot)\b|\[", re.I
)


class Arithmetic:
    """That of one session. SQL that does not divide costs nothing, until other SQL in the session has."""

    def __init__(self, session: Session) -> None:
        self._session, self._is_exact = session, False

    def exact(self, query: str) -> str:
        """Readies the session for a query whose tables are there, and gives the query to run in its place."""
        if divides(query):
            self.begin()
        if not self._is_exact:
            return query
        query = self._with_exact_averages(query)
        self._refuse_rounding(query)
        return query

    def begin(self) -> None:
        if not self._is_exact:
            self._session.execute(";".join(f"create or replace temp macro {it}{body}" for it, body in MACROS.items()))
            self._is_exact = True

    def end(self) -> None:
        """A table's constraints and generated columns need DuckDB's own operators."""
        if self._is_exact:
            self._session.execute(";".join(f"drop macro temp.main.{name}" for name in MACROS))
            self._is_exact = False

    def _with_exact_averages(self, query: str) -> str:
        """No macro can take DISTINCT or FILTER, so each call is replaced where DuckDB accepts the exact one."""
        if not _AVERAGE.search(sqltext.code_of(query)) or sqltext.has_several_statements(query):
            return query
        query = sqltext.bind(query, {})
        calls, names = list(_averages(query)), self._columns(query)
        if names is None:
            return query
        chosen = calls if self._columns(_replaced(query, calls)) else []
        # An average of averages is exact only once the inner one is.
        while more := next((it for it in calls if it not in chosen and self._accepts(query, [*chosen, it])), None):
            chosen = [*chosen, more]
        exact = _replaced(query, chosen)
        if self._columns(exact) == names:
            return exact
        return f"select * from ({exact}) as _loadstone_exact({', '.join(map(sqltext.quote, names))})\n"

    def _accepts(self, query: str, calls: Collection[tuple[int, int, int]]) -> bool:
        return self._columns(_replaced(query, calls)) is not None

    def _columns(self, query: str) -> list[str] | None:
        """None if the query is wrong. It is only planned, so that a transaction survives that."""
        with suppress(duckdb.ProgrammingError):
            return list(self._session.sql(f"select * from ({query})").columns)
        return None

    def _refuse_rounding(self, query: str) -> None:
        """Where two decimals of 38 digits must share a type, DuckDB rounds to the fewer places, in silence."""
        code = sqltext.code_of(query)
        if not _MIXES_TYPES.search(code):
            return
        asked_for = {PLACES, *(int(it or 0) for it in re.findall(r"\(\s*38\s*(?:,\s*(\d+)\s*)?\)", code))}
        if places := set(_roundings(self._plan(query))) - asked_for:
            raise duckdb.BinderException(
                f"A `union`, `case`, `coalesce` or the like would round a decimal to {min(places)} places, to match "
                f"a sum or another DECIMAL(38,{min(places)}). Cast that one to DECIMAL(38,{PLACES})."
            )

    def _plan(self, query: str) -> Any:
        """DuckDB shows no plan that reads Parquet, so empty tables stand in for the views of staged rows."""
        session = self._session
        staged = "database_name = current_database() and schema_name = 'main' and contains(sql, 'read_parquet(')"
        views = session.execute(f"select view_name from duckdb_views() where {staged}").fetchall()
        named = [sqltext.quote(name) for (name,) in views if name.lower() in query.lower()]
        usable = [name for name in named if self._columns(f"from {name}")]
        for name in usable:
            session.execute(f"create temp table {name} as from {name} limit 0")
        plan = value_of(session, f"select json_serialize_plan({sqltext.literal(query)}, optimize := false)")
        for name in usable:
            session.execute(f"drop table temp.main.{name}")
        return json.loads(plan)


def divides(sql: str) -> bool:
    code = sqltext.code_of(sql)
    return "/" in code.replace("//", "") or bool(_AVERAGE.search(code))


def _averages(query: str) -> Iterator[tuple[int, int, int]]:
    """Where each call starts, and where its argument starts and ends."""
    code = sqltext.code_of(query)
    for call in _AVERAGE.finditer(code):
        depth = 0
        for mark in _ARGUMENT_END.finditer(code, call.end()):
            if not depth and mark[0] != "(":
                yield call.start(), call.end() if call[1] else code.index("(", call.start()) + 1, mark.start()
                break
            depth += (mark[0] == "(") - (mark[0] == ")")


def _replaced(query: str, calls: Collection[tuple[int, int, int]]) -> str:
    edits = []
    for start, argument, end in calls:
        name_end = start + len("avg" if query[start] in "aA" else "mean")
        edits += [(start, name_end, "decimal_average"), (argument, argument, " _loadstone_widened("), (end, end, ") ")]
    for start, end, text in sorted(edits, reverse=True):
        query = query[:start] + text + query[end:]
    return query


def _roundings(node: Any) -> Iterator[int]:
    """The places that a plan's casts leave of wide decimals which had more."""
    if isinstance(node, dict) and node.get("type") == "OPERATOR_CAST":
        before, after = _wide_places(node["children"][0]), _wide_places(node)
        if before is not None and after is not None and after < before:
            yield after
    for child in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        yield from _roundings(child)


def _wide_places(expression: dict[str, Any]) -> int | None:
    kind = expression.get("return_type") or expression.get("value", {}).get("type", {})
    size = kind.get("type_info") or {}
    return size.get("scale", 0) if size.get("width") == 38 else None
