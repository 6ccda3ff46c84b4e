"""Every check is a query for the rows that must not exist, whether it runs on staged rows or in a warehouse."""

from collections.abc import Callable, Mapping
from typing import Any

from loadstone import sql_settings, sqltext
from loadstone.errors import Blocked, Problem, counted
from loadstone.frozen import frozen
from loadstone.records import CheckReport
from loadstone.spec.outputs import Check
from loadstone.spec.values import allowed_rows
from loadstone.windows import Window

SAMPLE_ROWS = 5
Probe = Callable[[str], tuple[int, list[dict[str, Any]]]]
"""Runs a query, and gives the number of its rows and the first few."""


@frozen
class Rule:
    name: str
    sql: str
    broken: str
    """What it means when the query has rows. `{rows}` stands for how many."""
    hint: str
    warn: bool


@frozen
class Subject:
    """The rows under check."""

    output: str
    window: Window
    previous_count: int | None
    quote: Callable[[str], str] = sqltext.quote
    literal: Callable[[sqltext.Scalar], str] = sqltext.literal
    as_instant: Callable[[str], str] = str

    def rules(self, checks: Mapping[str, Check]) -> list[Rule]:
        """The rules read the rows under the output's name."""
        return [Rule(name, *self._rule(check), warn=check.warn) for name, check in checks.items()]

    def _rule(self, check: Check) -> tuple[str, str, str]:
        if check.sql:
            sql = sql_settings.bind(check.sql, self.window.parameters, self.literal)
            return sql, "its query found {rows}", "Fix the data, or the check."
        if check.column and check.max_age is not None:
            oldest = self.window.local_end - check.max_age
            newest = f"select max({self.quote(check.column)}) as newest from {self.quote(self.output)}"
            too_old = f"{self.as_instant('newest')} < {self.literal(oldest)}"
            sql = f"select * from ({newest}) as found where newest is null or {too_old}"
            return sql, f"it has no value from {oldest:%Y-%m-%d %H:%M} on", "See whether the source is still updated."
        if check.max_change is None:
            return *self._row_count(check.min_rows, check.max_rows), "See whether the source is whole."
        hint = "If the change is right, raise `max_change` for one run."
        if self.previous_count is None:
            return *self._row_count(0, None), hint
        change = allowed_rows(check.max_change, self.previous_count)
        sql, broken = self._row_count(max(self.previous_count - change, 0), self.previous_count + change)
        return sql, f"{broken}, as the last published run had {self.previous_count:,}", hint

    def _row_count(self, least: int | None, most: int | None) -> tuple[str, str]:
        count = f"select count(*) as row_count from {self.quote(self.output)}"
        outside = f"row_count < {least or 0}" + ("" if most is None else f" or row_count > {most}")
        wanted = f"at least {least or 0:,}" if most is None else f"{least or 0:,} to {most:,}"
        return f"select * from ({count}) as found where {outside}", f"it must have {wanted} rows"


@frozen
class Verdict:
    reports: list[CheckReport]
    warnings: list[Problem]
    failures: list[Problem]

    def enforce(self) -> None:
        if self.failures:
            raise Blocked(*self.failures)


def judge(output: str, rules: list[Rule], probe: Probe, where: Callable[[str], str]) -> Verdict:
    """Run every rule, so that all that fail are told at once. `where` gives the file and line of a check."""
    verdict = Verdict([], [], [])
    for rule in rules:
        count, rows = probe(rule.sql)
        if not count:
            verdict.reports.append(CheckReport(name=rule.name, outcome="passed"))
            continue
        broken = rule.broken.format(rows=counted(count, "bad row"))
        problem = Problem(f"`{output}` failed the check `{rule.name}`: {broken}.", rule.hint, where(rule.name), rows)
        (verdict.warnings if rule.warn else verdict.failures).append(problem)
        verdict.reports.append(CheckReport(name=rule.name, outcome="warned" if rule.warn else "failed", bad_rows=count))
    return verdict
