"""Reads a query's syntax tree, for `queries`. Importing the parser takes a tenth of a second."""

from collections.abc import Iterator

import sqlglot
from sqlglot import TokenType, exp
from sqlglot.errors import SqlglotError
from sqlglot.optimizer.normalize_identifiers import normalize_identifiers
from sqlglot.optimizer.scope import Scope, traverse_scope

from loadstone.spec.definition import Definition

Tables = frozenset[str]
_ROW_BY_ROW = (exp.Lag, exp.Lead, exp.FirstValue, exp.LastValue, exp.Rank, exp.DenseRank)
_NOT_REPEATABLE = (exp.Anonymous, exp.AnonymousAggFunc, exp.Rand, exp.TableSample, exp.NextValueFor)
_OF_THE_SESSION = ("current", "local", "utc", "sys")
"""How the parser's names for the clock and the session's state begin."""
_THE_CLOCK_IN_WORDS = ("now", "today", "tomorrow", "yesterday", "sysdate")


def scopes_of(sql: str) -> list[Scope] | None:
    """Inner ones first, with names in lower case. None if the query cannot be parsed."""
    try:
        return traverse_scope(normalize_identifiers(sqlglot.parse_one(sql, read="duckdb"), dialect="duckdb")) or None
    except (SqlglotError, RecursionError):
        return None


def tables_by_role(scopes: list[Scope]) -> tuple[Tables, Tables, tuple[tuple[Tables, ...], ...]]:
    """The tables that are read, aggregated, and on each side of each union."""
    read = frozenset(name for scope in scopes for name in _tables_of(scope))
    aggregated = frozenset(name for scope in scopes if aggregates(scope) for name in _tables_under(scope, set()))
    unions = tuple(
        tuple(frozenset(_tables_under(side, set())) for side in scope.set_operation_scopes)
        for scope in scopes
        if isinstance(scope.expression, exp.Union) and not scope.expression.find_ancestor(exp.Where)
    )
    return read, aggregated, unions


def tables_by_tokens(sql: str) -> tuple[Tables, Tables]:
    """For a query that cannot be parsed: every word may be a table, and may be aggregated if it groups at all."""
    try:
        tokens = sqlglot.tokenize(sql, read="duckdb")
    except SqlglotError:
        tokens = []
    words = frozenset(token.text.lower() for token in tokens)
    groups = any(token.token_type in (TokenType.GROUP_BY, TokenType.PIVOT) for token in tokens)
    return words, words if groups else frozenset()


def is_repeatable(scopes: list[Scope]) -> bool:
    """Whether the same tables are sure to give the same rows. An unknown function may do anything."""
    return not any(map(_may_vary, scopes[-1].expression.walk()))


def depends_on_the_run(node: exp.Expr) -> bool:
    """Whether it is sure to read the clock, the session or chance. The parser has no name for `now()` and its like."""
    if isinstance(node, exp.Anonymous):
        return not node.expressions and not isinstance(node.parent, exp.Window)
    return isinstance(node, exp.Rand | exp.Uuid) or (
        isinstance(node, exp.Func) and node.key.startswith(_OF_THE_SESSION)
    )


def may_read_unnamed_tables(scopes: list[Scope]) -> bool:
    """As `query_table('s')` and `duckdb_columns()` do. An unknown table function may, unless it reads files or JSON."""
    functions = (it.this for it in scopes[-1].expression.root().find_all(exp.Table, exp.Lateral))
    return any(isinstance(it, exp.Anonymous) and not it.name.lower().startswith(("read_", "json_")) for it in functions)


def compares_rows(scopes: list[Scope]) -> bool:
    tree = scopes[-1].expression.root()
    return bool(tree.find(exp.Window, exp.AggFunc) or any(it.args.get("on") for it in tree.find_all(exp.Distinct)))


def drops_repeats(scopes: list[Scope]) -> bool:
    tree = scopes[-1].expression.root()
    return bool(tree.find(exp.Distinct, exp.Group) or any(it.args.get("distinct") for it in tree.find_all(exp.Union)))


def unnests(scopes: list[Scope]) -> bool:
    tree = scopes[-1].expression.root()
    of_json = (it for it in tree.find_all(exp.Anonymous) if it.name.lower() == "json_each")
    return bool(tree.find(exp.Unnest, exp.Explode) or next(of_json, None))


def definitions(scopes: list[Scope]) -> Iterator[Definition]:
    """Each `as NAME`, each column of a joined table, and all of a query that names columns by their position."""
    tree = scopes[-1].expression.root()
    for alias in tree.find_all(exp.Alias):
        columns = list(alias.find_all(exp.Column))
        is_copy = isinstance(alias.this, exp.Column)
        if not (is_copy and alias.this.name == alias.alias):
            untrimmed = frozenset(each.name for each in columns if not isinstance(each.parent, exp.Trim))
            text = alias.transform(lambda it: exp.column(it.this) if isinstance(it, exp.Column) else it).sql("duckdb")
            yield Definition(alias.alias, text, frozenset(each.name for each in columns), untrimmed, is_copy)
    for select in tree.find_all(exp.Select):
        joined = {it.this.alias_or_name: it.this.name for it in select.args.get("joins") or ()}
        for value in select.selects:
            if isinstance(value, exp.Cast):  # in PostgreSQL, it keeps its column's name
                yield Definition(value.output_name, value.sql("duckdb"))
            for table in (it.table for it in value.find_all(exp.Column) if it.table in joined):
                yield Definition(value.output_name, f"{value.output_name} of the joined {joined[table]}")
    if tree.find(exp.Union, exp.Pivot, exp.Columns) or any(each.columns for each in tree.find_all(exp.TableAlias)):
        yield Definition(None, tree.sql("duckdb", comments=False))


def copied_from(scope: Scope, name: str) -> tuple[str, str] | None:
    """The table and column that a query's column is a plain copy of, if that is sure."""
    select = scope.expression
    if not isinstance(select, exp.Select) or scope.pivots or select.find(exp.Columns):
        return None
    stars = [it.this if isinstance(it, exp.Column) else it for it in select.selects if it.is_star]
    named = [it for it in select.selects if not it.is_star and it.alias_or_name == name]
    if any(it.alias == name for star in stars for it in star.find_all(exp.Alias)) or len(named or stars) != 1:
        return None
    value = named[0].unalias() if named else stars[0].parent
    if named and not isinstance(value, exp.Column):
        return None
    table = value.table if isinstance(value, exp.Column) else ""
    name = value.name if named and value else name
    found = [scope.sources[it] for it, _ in scope.references if it in scope.sources and table in ("", it)]
    if len(found) != 1 or any(each.columns for each in select.find_all(exp.TableAlias)):
        return None
    source = found[0]
    return copied_from(source, name) if isinstance(source, Scope) else (source.name, name)


def aggregates(scope: Scope) -> bool:
    functions = (each for each in scope.find_all(exp.AggFunc) if not isinstance(each, _ROW_BY_ROW))
    return bool(scope.expression.args.get("group") or scope.pivots or next(functions, None))


def _may_vary(node: exp.Expr) -> bool:
    if isinstance(node, exp.Column | exp.Literal):
        return node.name.strip().lower().partition(" ")[0] in _THE_CLOCK_IN_WORDS
    if isinstance(node, exp.Table):
        return not isinstance(node.this, exp.Identifier | exp.GenerateSeries)  # such as a file
    if not isinstance(node, exp.Func):
        return isinstance(node, _NOT_REPEATABLE)
    takes_nothing = next(node.iter_expressions(), None) is None and not isinstance(node.parent, exp.Window)
    return takes_nothing or isinstance(node, _NOT_REPEATABLE) or node.key.startswith(_OF_THE_SESSION)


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
    named = (scope.sources.get(name) for name, _ in scope.references)
    inner = [it for it in (*named, *scope.derived_table_scopes) if isinstance(it, Scope)]  # several may have no name
    return _tables_of(scope).union(*(_tables_under(each, seen) for each in [*inner, *scope.set_operation_scopes]))
