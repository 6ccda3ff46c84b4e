"""Reads a view's SQL to tell which of its columns are made from a column that it reads.

It goes by names, not by scopes. So it may find a column too many, and it gives up where names do not tell.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress

import sqlglot
from sqlglot import exp

from loadstone.mirror.mentions import mentions, unquoted

_UNDECLARED = re.compile(r"_?rowid_?|oid|unnamed_subquery\d*")
"""Other names for an integer key in SQLite and MySQL, and DuckDB's for the row of a subquery with no alias."""


class _UnclearError(Exception):
    pass


def columns_from(read: str, sql: str, columns: Sequence[str], dialect: str) -> set[str] | None:
    """Those of the view's `columns` that may be made from `read`. None if that cannot be told.

    That includes a view that only chooses or orders its rows by it, which may tell as much.
    """
    with suppress(_UnclearError, sqlglot.errors.SqlglotError, RecursionError):
        tree = sqlglot.parse_one(sql, read=dialect)
        query = tree.expression if isinstance(tree, exp.Create) else tree
        if not isinstance(query, exp.Query) or any(map(_hides_names, query.walk())):
            return None
        carriers, shown = _Carriers(read, query, dialect), _projections(query)
        if has_star := any(it.is_star for it, *_ in shown):
            if isinstance(tree.this, exp.Schema):  # as in `create view v(a, b) as select *`
                return None
            carriers.follow(shown)
            found = {*filter(carriers.are_in, columns)}
        elif len(shown) == len(columns):
            found = {name for name, each in zip(columns, shown, strict=True) if any(map(carriers.feed, each))}
        else:
            return None
        if found or not carriers.are_in(query.sql(dialect)):
            # DuckDB lists the columns that a star gave when the view was made, and its table may have more by now.
            return found | carriers.names if has_star else found
    return None


class _Carriers:
    """The names under which a column's values pass through a query."""

    def __init__(self, read: str, query: exp.Query, dialect: str) -> None:
        self.names, self._dialect = {read.lower()}, dialect
        self._rows = {it.name.lower() for it in query.find_all(exp.Table, exp.TableAlias)}
        inner = [_projections(it) for it in _derived_tables(query)]
        # Where a subquery or a star gives a name twice, DuckDB numbers the second.
        may_repeat = inner or any(it.is_star for it in query.find_all(exp.Select))
        self._ending = r"(_\d+)*" if dialect == "duckdb" and may_repeat else ""
        known = 0
        while known < len(self.names):
            known = len(self.names)
            for select in query.find_all(exp.Select):  # an alias can be used beside its definition
                self.names |= {it.alias.lower() for it in select.selects if it.alias and self.feed(it)}
            for projections in inner:
                self.follow(projections)

    def follow(self, projections: Sequence[Sequence[exp.Expr]]) -> None:
        for each in projections:
            if each[0].is_star:
                if self.are_in(each[0].sql(self._dialect)):
                    raise _UnclearError  # it may spread a struct into its fields
            elif any(map(self.feed, each)):
                if not isinstance(each[0], exp.Alias | exp.Column):
                    raise _UnclearError  # the database makes up its name
                self.names.add(each[0].alias_or_name.lower())

    def feed(self, projection: exp.Expr) -> bool:
        return self.are_in(projection.sql(self._dialect)) or any(_is_row(it, self._rows) for it in projection.walk())

    def are_in(self, text: str) -> bool:
        text = unquoted(text)
        return any(mentions(text, unquoted(it), self._ending) for it in self.names)


def _derived_tables(query: exp.Query) -> Iterator[exp.Expr]:
    for node in query.find_all(exp.CTE, exp.Subquery):
        if isinstance(node, exp.CTE) or _is_source(node):
            yield node.this


def _is_source(node: exp.Expr) -> bool:
    while isinstance(node.parent, exp.Subquery) and node.arg_key == "this":
        node = node.parent
    return isinstance(node.parent, exp.From | exp.Join) and node.arg_key == "this"


def _projections(query: exp.Expr) -> list[tuple[exp.Expr, ...]]:
    """For each place in the result, what each branch of a union has there. The first gives the name."""
    if isinstance(query, exp.Subquery):
        return _projections(query.this)
    if not isinstance(query, exp.SetOperation):
        return [(it,) for it in query.selects] if isinstance(query, exp.Select) else []
    left, right = _projections(query.left), _projections(query.right)
    if len(left) != len(right) or any(it.is_star for it, *_ in (*left, *right)):
        raise _UnclearError
    return [one + other for one, other in zip(left, right, strict=True)]


def _is_row(node: exp.Expr, tables: Collection[str]) -> bool:
    """As in `to_json(t)` and `to_json(t.*)`."""
    if isinstance(node, exp.Star):
        return not isinstance(node.parent, exp.Count)
    is_value = node.arg_key == "this" and not isinstance(node.parent, exp.Table | exp.TableAlias)
    name = node.name.lower() if isinstance(node, exp.Identifier) and is_value else None
    return name is not None and (name in tables or bool(_UNDECLARED.fullmatch(name)))


def _hides_names(node: exp.Expr) -> bool:
    """Whether it takes columns by their place or a pattern, or gives them names of its own."""
    if _is_source(node) and not isinstance(node, exp.Query):
        return not (isinstance(node, exp.Table) and isinstance(node.this, exp.Identifier))
    renames = ("rename", "replace") if isinstance(node, exp.Star) else ("by_name", "columns")
    is_odd = isinstance(node, exp.Columns | exp.PositionalColumn | exp.Pivot | exp.Explode | exp.Values | exp.Command)
    return is_odd or any(map(node.args.get, renames))
