"""What a query reads, and what it aggregates."""

import re
from dataclasses import dataclass
from functools import lru_cache

import sqlglot
from sqlglot import exp
from sqlglot.errors import SqlglotError
from sqlglot.optimizer.normalize_identifiers import normalize_identifiers
from sqlglot.optimizer.scope import Scope, traverse_scope

_ROW_BY_ROW = (exp.Lag, exp.Lead, exp.FirstValue, exp.LastValue, exp.Rank, exp.DenseRank)


@dataclass(frozen=True)
class QueryFacts:
    """Names are in lower case, as DuckDB compares them."""

    tables: frozenset[str]
    aggregated: frozenset[str]
    """The tables whose rows it sums, counts or otherwise condenses."""
    understood: bool = True
    """False when it could not be parsed. `tables` then holds every word in it."""


@lru_cache(maxsize=1024)
def query_facts(sql: str) -> QueryFacts:
    try:
        scopes = traverse_scope(normalize_identifiers(sqlglot.parse_one(sql, read="duckdb"), dialect="duckdb"))
    except (SqlglotError, RecursionError):
        scopes = []
    if not scopes:
        words = frozenset(re.findall(r"\w+", sql.lower()))
        return QueryFacts(words, words if re.search(r"\bgroup\s+by\b|\bpivot\b", sql, re.I) else frozenset(), False)
    return QueryFacts(
        frozenset(name for scope in scopes for name in _tables_of(scope)),
        frozenset(name for scope in scopes if _aggregates(scope) for name in _tables_under(scope, set())),
    )


def reads_the_clock(sql: str) -> bool:
    return bool(re.search(r"\b(now|today|age|getdate|sysdate|(current_|local|clock_)(date|time)\w*)\b", sql, re.I))


def _tables_of(scope: Scope) -> set[str]:
    named = (table for table in scope.tables if isinstance(table.this, exp.Identifier))
    return {
        ".".join(filter(None, (table.db, table.name)))
        for table in named
        if table.db or table.name not in scope.cte_sources
    }


def _tables_under(scope: Scope, seen: set[int]) -> set[str]:
    if id(scope) in seen:
        return set()
    seen.add(id(scope))
    inner = [source for _, source in scope.selected_sources.values() if isinstance(source, Scope)]
    return _tables_of(scope).union(*(_tables_under(each, seen) for each in [*inner, *scope.set_operation_scopes]))


def _aggregates(scope: Scope) -> bool:
    functions = (each for each in scope.find_all(exp.AggFunc) if not isinstance(each, _ROW_BY_ROW))
    return bool(scope.expression.args.get("group") or scope.pivots or next(functions, None))
