"""Finds a query's tables in its syntax tree."""

import sqlglot
from sqlglot import exp
from sqlglot.errors import SqlglotError
from sqlglot.optimizer.normalize_identifiers import normalize_identifiers
from sqlglot.optimizer.scope import Scope, traverse_scope

Tables = frozenset[str]
_ROW_BY_ROW = (exp.Lag, exp.Lead, exp.FirstValue, exp.LastValue, exp.Rank, exp.DenseRank)


def tables_by_role(sql: str) -> tuple[Tables, Tables, tuple[tuple[Tables, ...], ...]] | None:
    """The tables that are read, aggregated, and on each side of each union. None if the query cannot be parsed."""
    try:
        scopes = traverse_scope(normalize_identifiers(sqlglot.parse_one(sql, read="duckdb"), dialect="duckdb"))
    except (SqlglotError, RecursionError):
        return None
    read = frozenset(name for scope in scopes for name in _tables_of(scope))
    aggregated = frozenset(name for scope in scopes if _aggregates(scope) for name in _tables_under(scope, set()))
    unions = tuple(
        tuple(frozenset(_tables_under(side, set())) for side in scope.set_operation_scopes)
        for scope in scopes
        if isinstance(scope.expression, exp.Union) and not scope.expression.find_ancestor(exp.Where)
    )
    return (read, aggregated, unions) if scopes else None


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
