"""Finds where a query picks one window's rows out of a snapshot, as `where day = $date` does.

`lint` needs it to tell a day's totals from whole ones. A cut-off (`day <= $date`) or a rolling range picks no window.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from sqlglot import exp
from sqlglot.optimizer.scope import Scope

from loadstone.spec.query_tree import aggregates, scopes_of

Labels = frozenset[str]
"""The columns whose value tells to which window a row belongs."""
_WITHIN_A_DAY = ("day", "hour", "minute", "second")


@dataclass(frozen=True)
class Picks:
    labels: Labels | None = None
    """None if the rows are not those of one window."""
    is_aggregated: bool = False
    """Whether the query sums up one window's rows."""


def picks_of(sql: str, picked_tables: Mapping[str, Labels], *, whole_days: bool) -> Picks:
    """`picked_tables` are those that hold one window's rows already. `whole_days` tells whether windows are days."""
    found: dict[int, Labels] = {}
    is_aggregated = False
    for scope in scopes_of(sql) or ():  # inner ones first
        inputs = [found.get(id(it)) if isinstance(it, Scope) else picked_tables.get(it.name) for it in _inputs(scope)]
        picked = list(_picked(scope))
        if picked or any(each is not None for each in inputs):
            names = frozenset(it.name for it in picked if isinstance(it, exp.Column)).union(*filter(None, inputs))
            selected = scope.expression.expressions if isinstance(scope.expression, exp.Select) else []
            aliases = {
                it.alias for it in selected if it.unalias() in picked or _is_label(it.unalias(), names, whole_days)
            }
            found[id(scope)] = names | aliases
            is_aggregated = is_aggregated or aggregates(scope)
    return Picks(frozenset().union(*found.values()), is_aggregated) if found else Picks()


def _inputs(scope: Scope) -> list[Scope | exp.Table]:
    """A joined subquery is left out: it may only name the keys whose whole totals are worked out again."""
    sources = [source for _, source in scope.selected_sources.values()]
    return [*sources[:1], *(it for it in sources[1:] if isinstance(it, exp.Table)), *scope.set_operation_scopes]


def _picked(scope: Scope) -> Iterator[exp.Expr]:
    """Both sides of each equation with the window, and each value that is kept between the window's two ends."""
    where = scope.expression.args.get("where")
    condition = where.this.unnest() if where else None
    terms = list(condition.flatten()) if isinstance(condition, exp.And) else [condition] if condition else []
    from_start, up_to = [], []
    for term in (each for each in terms if not each.find(exp.Select)):
        if isinstance(term, exp.EQ) and term.find(exp.Placeholder):
            yield from (term.left, term.right)
        elif isinstance(term, exp.Between) and _is_parameter(term.args["low"]):
            yield term.this
        elif isinstance(term, exp.GT | exp.GTE | exp.LT | exp.LTE):
            less, greater = (term.right, term.left) if isinstance(term, exp.GT | exp.GTE) else (term.left, term.right)
            from_start += [greater] if _is_parameter(less) else []
            up_to += [less] if greater.find(exp.Placeholder) else []
    yield from (each for each in from_start if each in up_to)


def _is_parameter(value: exp.Expr) -> bool:
    return isinstance(value.this if isinstance(value, exp.Cast) else value, exp.Placeholder)


def _is_label(value: exp.Expr, names: Labels, whole_days: bool) -> bool:
    """Whether a selected value differs from each window to the next. The month of a day does not."""
    if isinstance(value, exp.Placeholder):
        return whole_days or value.name != "date"
    if isinstance(value, exp.Column):
        return value.name in names
    if isinstance(value, exp.DateTrunc | exp.TimestampTrunc):
        unit = value.text("unit").lower()
        return unit in _WITHIN_A_DAY and (whole_days or unit != "day") and _is_label(value.this, names, whole_days)
    return whole_days and isinstance(value, exp.Cast | exp.Date) and _is_label(value.this, names, whole_days)
