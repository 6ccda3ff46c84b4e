"""Finds where SQL picks rows by the window, as `where day = $date` does, for `lineage` and the modes.

A cut-off such as `day <= $date` is no pick: the latest window's run still sees all rows.
`aliases` are those of the tables that a query reads.
"""

from collections.abc import Iterator, Mapping
from datetime import timedelta

from sqlglot import exp
from sqlglot.optimizer.scope import Scope

from loadstone import sqltext
from loadstone.frozen import frozen
from loadstone.spec.query_tree import aggregates
from loadstone.spec.window_aliases import Aliases, is_from_a_label, predicate_around, spelt_out

Labels = frozenset[str]
"""The columns whose value tells to which window a row belongs."""
_DAYS = {"minute": 1 / 1440, "hour": 1 / 24, "day": 1, "week": 7, "month": 31, "quarter": 92, "year": 366}
"""How long a value stays the same once it is cut to each unit."""
_UNIT_OF: dict[type, str] = {
    exp.Date: "day",
    exp.Week: "week",
    exp.Month: "month",
    exp.Quarter: "quarter",
    exp.Year: "year",
}
_FINEST_FIRST = {"%M": "minute", "%H": "hour", "%d": "day", "%j": "day", "%W": "week", "%V": "week", "%m": "month"}
_CONDITIONS = (exp.Where, exp.Join, exp.Having, exp.Qualify)
_COMPARISONS = (exp.LT, exp.LTE, exp.GT, exp.GTE)


@frozen
class Picks:
    labels: Labels | None = None
    """None if the rows are not picked by the window."""
    is_aggregated: bool = False
    """Whether the query sums up rows that are."""


def picks_of(sql: str, picked_tables: Mapping[str, Labels], window: timedelta, aliases: Mapping[str, Aliases]) -> Picks:
    """`picked_tables` are those whose rows are picked already. `window` is how long the longest window is."""
    found: dict[int, Labels] = {}
    is_aggregated, scopes = False, spelt_out(sql, aliases) or []
    for scope in scopes:  # inner ones first
        inputs = [found.get(id(it)) if isinstance(it, Scope) else picked_tables.get(it.name) for it in _inputs(scope)]
        picked = list(_picked(scope.expression, window))
        if picked or any(each is not None for each in inputs):
            names = frozenset(it.name for each in picked for it in each.find_all(exp.Column)).union(
                *filter(None, inputs)
            )
            found[id(scope)] = _labels(scope.expression, names, picked, window)
            is_aggregated = is_aggregated or aggregates(scope)
    return Picks(found[id(scopes[-1])], is_aggregated) if scopes and id(scopes[-1]) in found else Picks()


def picks_one_window(condition: str, window: timedelta) -> bool:
    """Whether no row can meet a condition in two windows."""
    return picks_of(f"select * from t where {condition}", {}, window, {}).labels is not None


def filters_by_window(sql: str, aliases: Mapping[str, Aliases]) -> bool:
    """Whether a later window's run may leave out rows that an earlier one had. So may a query that cannot be parsed."""
    if not (scopes := spelt_out(sql, aliases)):
        return bool(sqltext.parameters(sql))
    return any(_is_in_a_condition(it) and not _is_cut_off(it) for it in scopes[-1].expression.find_all(exp.Placeholder))


def selects_by_window(sql: str, aliases: Mapping[str, Aliases]) -> bool:
    """Whether it filters so that the rows are the window's own, and today's tables can give an earlier window again."""
    if not (scopes := spelt_out(sql, aliases)):
        return bool(sqltext.parameters(sql))
    return any(_tells_rows_apart(it) and not _is_cut_off(it) for it in scopes[-1].expression.find_all(exp.Placeholder))


def asks_by_window(sql: str, aliases: Mapping[str, Aliases]) -> bool:
    """Whether the window has any say in which rows a query reads, also as a cut-off or a table function's argument."""
    if not (scopes := spelt_out(sql, aliases)):
        return bool(sqltext.parameters(sql))
    parameters = scopes[-1].expression.find_all(exp.Placeholder)
    return any(_tells_rows_apart(it) or (it.find_ancestor(exp.Table) and not is_from_a_label(it)) for it in parameters)


def _tells_rows_apart(parameter: exp.Expr) -> bool:
    """`dayofweek($date) = 1` keeps all of today's rows or none. In doubt a label picks none, which keeps the past."""
    is_label, is_for_some_totals = is_from_a_label(parameter), _filters_only_some_totals(parameter)
    if not _is_in_a_condition(parameter):
        return not is_label and _totals_only_the_window(parameter)
    if is_label and is_for_some_totals:
        return False
    test = predicate_around(parameter, exp.Window, *_CONDITIONS)
    if not (test and isinstance(test, exp.Predicate)):
        return not is_label
    if not test.find(exp.Column, exp.Columns, exp.PositionalColumn, exp.Query):
        return not is_label and (isinstance(test.parent, exp.If) or bool(test.find_ancestor(exp.Lambda)))
    return _holds_near(test) if is_label or is_for_some_totals else True


def _filters_only_some_totals(parameter: exp.Expr) -> bool:
    """As in `select count(*) filter (where due > $date), count(*)`, which counts all of today's rows."""
    total = parameter.find_ancestor(exp.Filter, exp.Select)
    select = total.parent_select if isinstance(total, exp.Filter) and not _is_in_a_condition(total) else None
    return any(it.find(exp.AggFunc) and not it.find(exp.Placeholder) for it in (select.selects if select else ()))


def _totals_only_the_window(parameter: exp.Expr) -> bool:
    """As `sum(case when day = $date then n end)` does, if all other totals of its query do too."""
    select = parameter.parent_select
    if not (select and isinstance(parameter.find_ancestor(exp.AggFunc, exp.Select), exp.AggFunc)):
        return False
    totals = (it for each in select.selects for it in each.find_all(exp.AggFunc))
    return all(
        not isinstance(total.parent, exp.Window)
        and any(it.find(exp.Placeholder) and _holds_near(it) for it in total.find_all(exp.Predicate))
        for total in totals
    )


def _holds_near(test: exp.Expr) -> bool:
    """Whether it keeps a column at the window, or in a span by it. `expires >= $date` is true of any stock."""
    if isinstance(test, exp.Between):
        return not test.this.find(exp.Placeholder)
    if not isinstance(test, _COMPARISONS):
        return isinstance(test, exp.EQ | exp.In)
    low, column = _in_order(test)
    if column.find(exp.Placeholder) or low.find(exp.Column):
        return False
    bounds = map(_in_order, (test.find_ancestor(exp.AggFunc, *_CONDITIONS) or test).find_all(*_COMPARISONS))
    return bool(low.find(exp.Sub)) or any(same == column and high.find(exp.Placeholder) for same, high in bounds)


def _is_in_a_condition(node: exp.Expr) -> bool:
    """A joined query, as in `from stock, (select $date as day)`, is no part of the join's condition."""
    while holder := node.parent:
        joined = node.this if isinstance(node, exp.Lateral) else node
        is_joined_query = isinstance(holder, exp.Join) and isinstance(joined, exp.Subquery | exp.Values)
        if isinstance(holder, _CONDITIONS) and not (is_joined_query and node.arg_key == "this"):
            return True
        node = holder
    return False


def _is_cut_off(parameter: exp.Expr) -> bool:
    side = parameter
    while isinstance(side.parent, exp.Cast | exp.Add | exp.Paren) or (
        isinstance(side.parent, exp.Sub) and side.arg_key == "this"
    ):
        side = side.parent
    if not isinstance(side.parent, _COMPARISONS) or side.find_ancestor(exp.Not):
        return False
    return _in_order(side.parent)[1] is side


def _inputs(scope: Scope) -> list[Scope | exp.Table]:
    """A joined list of keys is left out: it only names those whose whole totals are worked out again."""
    sources = [source for _, source in scope.selected_sources.values()]
    joined = (it for it in sources[1:] if not isinstance(it, Scope) or not _lists_keys(it.expression))
    return [*sources[:1], *joined, *scope.set_operation_scopes]


def _lists_keys(query: exp.Expr) -> bool:
    return bool(query.args.get("distinct") or query.args.get("group")) and not query.find(exp.AggFunc)


def _picked(query: exp.Expr, window: timedelta) -> Iterator[exp.Expr]:
    """Each value that its `where` holds to one window, and what that is set equal to."""
    where = query.args.get("where")
    condition = where.this.unnest() if where else None
    terms = list(condition.flatten()) if isinstance(condition, exp.And) else [condition] if condition else []
    bounds: list[tuple[exp.Expr, exp.Expr, bool]] = []
    """The lesser side, the greater side, and whether they may be equal."""
    for term in terms:
        if term.find(exp.Select) or (is_from_a_label(term) and not term.find(exp.Column)):
            continue
        if isinstance(term, exp.EQ | exp.In) and len(sides := list(term.iter_expressions())) == 2:
            yield from sides if any(_is_label(side, frozenset(), window) for side in sides) else ()
        elif isinstance(term, exp.Between):
            bounds += [(term.args["low"], term.this, True), (term.this, term.args["high"], True)]
        elif isinstance(term, _COMPARISONS):
            bounds.append((*_in_order(term), isinstance(term, exp.LTE | exp.GTE)))
    for low, value, has_low in bounds:
        for same, high, has_high in bounds:
            if _bare(value) == _bare(same) and _spans_one_window(low, high, has_low + has_high):
                yield value


def _in_order(comparison: exp.Binary) -> tuple[exp.Expr, exp.Expr]:
    left, right = comparison.left, comparison.right
    return (right, left) if isinstance(comparison, exp.GT | exp.GTE) else (left, right)


def _spans_one_window(low: exp.Expr, high: exp.Expr, closed_ends: int) -> bool:
    (first, first_shift), (last, last_shift) = _shifted(low), _shifted(high)
    if (first, last) == ("start", "end"):
        return first_shift == last_shift
    if first == last == "date" and isinstance(first_shift, int) and isinstance(last_shift, int):
        return last_shift - first_shift + closed_ends - 1 == 1
    return False


def _shifted(value: exp.Expr) -> tuple[str | None, int | str]:
    """The parameter in `$date - 1`, and what is added to it: days, or else SQL."""
    value = _bare(value)
    if isinstance(value, exp.Placeholder):
        return value.name, 0
    if not isinstance(value, exp.Add | exp.Sub) or not isinstance(parameter := _bare(value.left), exp.Placeholder):
        return None, 0
    sign, step = 1 if isinstance(value, exp.Add) else -1, value.right
    days = step.this if isinstance(step, exp.Interval) and step.text("unit").lower().startswith("day") else step
    return parameter.name, sign * int(days.name) if days.name.isdecimal() else f"{sign} {step.sql()}"


def _bare(value: exp.Expr) -> exp.Expr:
    return _bare(value.this) if isinstance(value, exp.Cast | exp.Paren) else value


def _labels(query: exp.Expr, names: Labels, picked: list[exp.Expr], window: timedelta) -> Labels:
    """Those among the columns that it selects."""
    if not isinstance(query, exp.Select):
        return names
    selected = {it.alias_or_name for it in query.expressions if it.unalias() in picked or _is_label(it, names, window)}
    return frozenset(selected | (names if query.is_star else set()))


def _is_label(value: exp.Expr, names: Labels, window: timedelta) -> bool:
    """Whether a value is made from the window or a label, and is not cut to a unit in which several windows lie."""

    def is_too_coarse(part: exp.Expr) -> bool:
        return timedelta(_DAYS.get(_unit_of(part), 0)) > window

    parts = (it for it in value.walk(prune=is_too_coarse) if not is_too_coarse(it))
    return any(isinstance(it, exp.Placeholder) or (isinstance(it, exp.Column) and it.name in names) for it in parts)


def _unit_of(value: exp.Expr) -> str:
    if isinstance(value, exp.DateTrunc | exp.TimestampTrunc):
        return value.text("unit").lower()
    if isinstance(value, exp.Extract):
        return value.name.lower()
    if isinstance(value, exp.TimeToStr):
        return next((unit for code, unit in _FINEST_FIRST.items() if code in value.text("format")), "year")
    is_day = (isinstance(value, exp.Cast) and value.is_type("date")) or (
        isinstance(value, exp.Placeholder) and value.name == "date"
    )
    return "day" if is_day else _UNIT_OF.get(type(value), "")
