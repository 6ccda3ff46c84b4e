"""Puts the window back where a query uses a name for it, as after `with span as (select $date as day)`.

`window_picks` then judges the query as if it were written that way. The tables' own columns are not known here.

A label is such a name on rows of data, as in `select $date as day, * from stock`. Comparing it with another table,
such as a calendar, looks something up for those rows and picks none of them. There it stays a column.
"""

from collections.abc import Iterator, Mapping
from itertools import islice

from sqlglot import exp
from sqlglot.optimizer.scope import Scope, traverse_scope

from loadstone import sql_settings
from loadstone.spec.query_tree import scopes_of

Aliases = Mapping[str, exp.Expr]
"""The columns that are made of the window, each with its value."""
_OF_MANY_ROWS = (exp.AggFunc, exp.Window, exp.Query)
_MOST_NODES = 100
"""Of a value that is copied whole. Names that each use the last one twice would otherwise double it every time."""


def spelt_out(sql: str, tables: Mapping[str, Aliases]) -> list[Scope] | None:
    """As `scopes_of`. `tables` are those that have such columns already, by their lower-case names."""
    if not (scopes := _scopes(sql)):
        return None
    _Speller(tables).rewrite(scopes)
    return traverse_scope(scopes[-1].expression)


def aliases_of(sql: str, tables: Mapping[str, Aliases]) -> Aliases:
    """Those among the columns that the query gives."""
    scopes = _scopes(sql)
    return _Speller(tables).rewrite(scopes) if scopes else {}


def is_from_a_label(value: exp.Expr) -> bool:
    return any(it.meta.get("is_label") for it in value.find_all(exp.Placeholder))


def predicate_around(node: exp.Expr, *limits: type[exp.Expr]) -> exp.Expr | None:
    """Or one of `limits`, if that is nearer. The parser takes `any(...)` for a test, though it is one side of one."""
    test = node.find_ancestor(exp.Predicate, *limits)
    return predicate_around(test, *limits) if isinstance(test, exp.Any | exp.All) else test


def _scopes(sql: str) -> list[Scope] | None:
    """The parser needs a name of its own for each table in a `from`, which DuckDB's subqueries may lack."""
    if not (scopes := scopes_of(sql_settings.for_reading(sql))):
        return None
    for scope in scopes:
        names = set()
        for place, (name, node) in enumerate(scope.references):
            if name in names:
                table = node if isinstance(node, exp.Table | exp.UDTF) else node.parent or node
                table.set("alias", exp.TableAlias(this=exp.to_identifier(f"{name} {place}")))
            names.add(name)
    return traverse_scope(scopes[-1].expression)


class _Speller:
    def __init__(self, tables: Mapping[str, Aliases]) -> None:
        self._tables = tables
        self._columns: dict[int, list[tuple[str, exp.Expr | None]]] = {}
        """What each query gives, in order. None is a value that is not made of the window."""
        self._with_data: set[int] = set()
        """The queries that give anything from a table."""

    def rewrite(self, scopes: list[Scope]) -> Aliases:
        for scope in scopes:  # inner ones first
            if isinstance(scope.expression, exp.Select):
                self._spell_shared_columns(scope)
                self._spell_names(scope, scope.expression)
            given = list(self._given_by(scope))
            if self._gives_data(scope):
                self._with_data.add(id(scope))
            if id(scope) in self._with_data and not _is_joined(scope.expression):
                given = [(name, value and _as_label(value)) for name, value in given]
            self._columns[id(scope)] = given
            if scope.is_subquery and (values := [value for _, value in self._columns[id(scope)] if value]):
                _spell_subquery(scope.expression, values[0])
        return {name: value for name, value in self._columns[id(scopes[-1])] if value}

    def _gives_data(self, scope: Scope) -> bool:
        query = scope.expression
        if isinstance(query, exp.Select) and not any(it.find(exp.Column, exp.Star) for it in query.selects):
            return False
        sources = [source for _, source in scope.selected_sources.values()]
        tables = (it for it in sources if isinstance(it, exp.Table) and isinstance(it.this, exp.Identifier))
        inner = (*sources, *scope.set_operation_scopes, *scope.subquery_scopes)
        return any(id(it) in self._with_data for it in inner) or any(
            all(map(is_from_a_label, self._tables.get(it.name, {}).values())) for it in tables
        )

    def _given_by(self, scope: Scope) -> Iterator[tuple[str, exp.Expr | None]]:
        query = scope.expression
        if isinstance(query, exp.Select):
            for each in query.selects:
                if not each.is_star:
                    yield each.alias_or_name, _window_value(each.unalias())
                    continue
                changed = {it.alias_or_name for key in each.find_all(exp.Star) for it in key.args.get("except_") or ()}
                for table, aliases in self._sources(scope).items():
                    if each.text("table") in ("", table):
                        yield from (it for it in aliases.items() if it[0] not in changed)
                yield from ((it.alias, _window_value(it.this)) for it in each.find_all(exp.Alias))
        elif isinstance(query, exp.Values):
            for column in zip(*(row.expressions or [row] for row in query.expressions), strict=False):
                yield "", next(filter(None, map(_window_value, column)), None)
        elif sides := scope.set_operation_scopes or scope.subquery_scopes or scope.table_scopes:
            columns = [self._columns.get(id(it), []) for it in sides]
            for place, (name, _) in enumerate(columns[0]):
                values = [it[place][1] if place < len(it) else None for it in columns]
                if (value := next(filter(None, values), None)) and not all(values):  # only some rows have the window
                    value = _window_value(exp.Anonymous(this="one_of", expressions=[value.copy(), exp.column(name)]))
                yield name, value
        else:
            yield "", _window_value(query)

    def _sources(self, scope: Scope) -> dict[str, Aliases]:
        """For each table in its `from`, in order."""
        found: dict[str, Aliases] = {}
        for table, (node, source) in scope.selected_sources.items():
            if isinstance(source, Scope):
                columns = self._columns.get(id(source), [])
                renamed = node.alias_column_names or source.outer_columns or source.expression.alias_column_names
            elif isinstance(source.this, exp.Func):
                columns, renamed = [(table, _window_value(source.this))], node.alias_column_names
            else:
                columns, renamed = [*self._tables.get(source.name, {}).items()], []
            names = [*renamed, *(name for name, _ in columns[len(renamed) :])]
            found[table] = {name: value for name, (_, value) in zip(names, columns, strict=False) if value}
        return found

    def _sources_around(self, scope: Scope) -> dict[str, Aliases]:
        """Those of all outer queries whose columns it can name. In DuckDB, a joined query needs no `lateral`."""
        outer = scope.parent if scope.can_be_correlated or scope.is_derived_table else None
        return {**self._sources_around(outer), **self._sources(outer)} if outer else {}

    def _spell_shared_columns(self, scope: Scope) -> None:
        """`using (day)` compares with the window if that is what `day` is on just one side."""
        sources = self._sources(scope)
        for join in scope.expression.args.get("joins") or ():
            right = sources.get(join.this.alias_or_name, {})
            left = {name: value for it in sources.values() if it is not right for name, value in it.items()}
            shared = [it.name for it in join.args.get("using") or ()]
            for name in [*right] if join.method == "NATURAL" else shared:
                if (name in left) != (name in right) and not is_from_a_label(value := {**left, **right}[name]):
                    join.append("using", exp.EQ(this=exp.column(name, "_"), expression=value.copy()))

    def _spell_names(self, scope: Scope, select: exp.Select) -> None:
        sources = self._sources(scope)
        around = self._sources_around(scope)
        columns = [it for it in scope.find_all(exp.Column) if not it.is_star and not _picks_no_rows(it)]
        sure = {
            id(it): value for it in columns if (value := _named(it, {**around, **sources} if it.table else sources))
        }
        named = [it for it in columns if id(it) in sure and not _compares_window_with_itself(it, sure)]
        for column in [it for it in named if not (is_from_a_label(sure[id(it)]) and _looks_up(it, sources))]:
            _put(sure[id(column)], column)
        # A table's own column of the same name would win. That is the likelier, unless another column is compared.
        own = {it.alias: _as_label(value) for it in select.selects if (value := _window_value(it.unalias()))}
        for column in [it for it in columns if it.parent and id(it) not in sure]:
            value, test = _named(column, {"": own, **around}), predicate_around(column) or column
            if value and not test.find(exp.Placeholder):
                if column.name not in own and is_from_a_label(value):
                    continue  # a subquery looks something up for the rows around it
                others = {it.name for it in test.find_all(exp.Column) if it != column}
                others |= {it.name for it in value.find_all(exp.Column) if it is not column}
                if (others or column.find_ancestor(exp.Table)) and column.name not in others:
                    _put(value, column)


def _window_value(value: exp.Expr) -> exp.Expr | None:
    """A total or a rank of rows is none, whatever part the window had in it."""
    if not (parameter := value.find(exp.Placeholder)):
        return None
    if value.find(*_OF_MANY_ROWS) and value.find(exp.Column, exp.Star):
        return None
    is_plain = not value.find(*_OF_MANY_ROWS) and not next(islice(value.walk(), _MOST_NODES, None), None)
    return value if is_plain else exp.Anonymous(this="made_of", expressions=[parameter.copy()])


def _is_joined(query: exp.Expr) -> bool:
    """As in `from sales, (select $date as d, rate from fx)`, which hands the window to the rows before it."""
    return isinstance(query.parent, exp.Subquery) and isinstance(query.parent.parent, exp.Join)


def _as_label(value: exp.Expr) -> exp.Expr:
    label = value.copy()
    for parameter in label.find_all(exp.Placeholder):
        parameter.meta["is_label"] = True
    return label


def _looks_up(label: exp.Column, sources: Mapping[str, Aliases]) -> bool:
    """Whether it is compared with what may be another table's column."""
    if not (test := predicate_around(label, exp.Select)) or isinstance(test, exp.Select):
        return False
    owner = label.table or next(table for table, it in sources.items() if label.name in it)
    ours = (owner, "") if len(sources) == 1 else (owner,)
    others = (it for it in test.find_all(exp.Column) if it is not label)
    return bool(test.find(exp.Query)) or any(it.table not in ours or owner not in sources for it in others)


def _named(column: exp.Column, sources: Mapping[str, Aliases]) -> exp.Expr | None:
    tables = (it for table, it in sources.items() if column.table in ("", table))
    return next((it[column.name] for it in tables if column.name in it), None)


def _picks_no_rows(column: exp.Column) -> bool:
    """All rows have the same window, so `partition by day`, `exclude (day)` and `day is not null` pick none."""
    return isinstance(column.parent, exp.Group | exp.Ordered | exp.Window | exp.Star) or (
        isinstance(column.parent, exp.Is) and isinstance(column.parent.expression, exp.Null)
    )


def _compares_window_with_itself(column: exp.Column, values: Mapping[int, exp.Expr]) -> bool:
    """As a join of two labelled tables does, on `a.day = b.day`."""
    test = predicate_around(column)
    compared = [values.get(id(it)) for it in test.find_all(exp.Column)] if test else []
    return len(compared) > 1 and all(it and not it.find(exp.Column) for it in compared)


def _put(value: exp.Expr, column: exp.Column) -> None:
    spelt = exp.paren(value) if isinstance(value, exp.Binary) else value.copy()
    column.replace(exp.alias_(spelt, column.name) if isinstance(column.parent, exp.Select) else spelt)


def _spell_subquery(query: exp.Expr, value: exp.Expr) -> None:
    """`day = (select * from span)` becomes `day = (select $date from span)`, which is `day = $date`."""
    if not (isinstance(query, exp.Select) and isinstance(holder := query.parent, exp.Subquery)):
        return
    if query.is_star:
        query.set("expressions", [value.copy()])
    is_one_value = holder.arg_key != "query" and not isinstance(holder.parent, exp.SubqueryPredicate | exp.Lateral)
    if is_one_value and not value.find(exp.Column) and not query.find(exp.Where, exp.Join):
        holder.replace(exp.paren(value))
