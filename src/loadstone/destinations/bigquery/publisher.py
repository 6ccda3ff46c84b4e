"""Where publishing to BigQuery departs from the shared publisher."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import sqlglot
from sqlglot import exp

from loadstone import checks
from loadstone.destinations.bigquery.dialect import DIALECT, BigQueryStatements
from loadstone.destinations.bigquery.link import BigQueryLink
from loadstone.destinations.sql.dialect import StatementError, Table
from loadstone.destinations.sql.publisher import Publisher
from loadstone.destinations.sql.statements import Statements
from loadstone.errors import Blocked
from loadstone.ports.publishing import Derive, Effect, Publication, Write
from loadstone.records import PREVIEW_ROWS

_EXACT_WIDENINGS = {("INT64", "NUMERIC"), ("INT64", "BIGNUMERIC"), ("NUMERIC", "BIGNUMERIC")}


class BigQueryPublisher(Publisher):
    statements = BigQueryStatements
    _link: BigQueryLink

    def __init__(self, link: BigQueryLink, publication: Publication, tables: Mapping[str, Table]) -> None:
        super().__init__(link, DIALECT, publication, tables)
        self._deriving = False
        self._only_warn: set[str] = set()

    def apply(self, change: Write | Derive) -> Effect:
        self._deriving = isinstance(change, Derive)
        return super().apply(change)

    def _define(self, statement: str) -> None:
        self._link.define(statement)

    def _retype(self, change: Write | Derive, sql: Statements, name: str, stored: str) -> None:
        wanted = sql.shape.types[name]
        if (stored, wanted) not in _EXACT_WIDENINGS:
            message = f"`{name}` of {change.table} is {stored}, and BigQuery cannot make it {wanted} in a transaction."
            raise Blocked(message, hint=f"Drop that column and run again, or cast it to {stored} in the query.")
        super()._retype(change, sql, name, stored)

    def _build(self, stage: str, query: str) -> dict[str, str]:
        query, link = self._on_drafts(query), self._link
        _, columns = link.once(lambda: link.service.describe(query))
        link.once(lambda: link.script.change(f"create temporary table {stage} as {query}"))
        return columns

    def _preview(self, stage: str) -> list[dict[str, Any]]:
        return self._link.sample(f"select * from {stage}", PREVIEW_ROWS)

    def _judge(self, change: Derive, rules: list[checks.Rule]) -> checks.Verdict:
        rules = [replace(rule, sql=self._on_drafts(rule.sql)) for rule in rules]
        self._only_warn = {rule.sql for rule in rules} - {rule.sql for rule in rules if not rule.warn}
        return super()._judge(change, rules)

    def _probe(self, sql: str) -> tuple[int, list[dict[str, Any]]]:
        return self._link.probe(sql, checks.SAMPLE_ROWS, decisive=sql not in self._only_warn)

    def _first_rows(self, sql: str, limit: int) -> list[dict[str, Any]]:
        """Looks for misfits. Rows that were loaded can be looked at now, but derived ones only in the transaction."""
        return self._probe(sql)[1] if self._deriving else super()._first_rows(sql, limit)

    def _on_drafts(self, sql: str) -> str:
        """A dry run's query must read the copies that it changed. A real run's is never rewritten."""
        link = self._link
        if not link.drafts:
            return sql
        try:
            query = sqlglot.parse_one(sql, read="bigquery")
        except sqlglot.errors.SqlglotError as error:
            raise StatementError("a dry run cannot tell which tables it reads, though a real run may work") from error
        for found in list(query.find_all(exp.Table)):
            table = Table(found.db or link.service.dataset, found.name)
            in_project = found.catalog in ("", link.service.client.project)
            if in_project and table in link.drafts and not _names_a_cte(found):
                copy = exp.to_table(link.name(table), dialect="bigquery")
                found.replace(exp.alias_(copy, found.alias_or_name, table=True, quoted=True))
        return query.sql("bigquery") + "\n"


def _names_a_cte(table: exp.Table) -> bool:
    node: Any = table
    while not table.db and node.parent:
        earlier = node.parent.expressions[: node.index] if isinstance(node, exp.CTE) else []
        around = [] if isinstance(node, exp.With) else getattr(node.parent, "ctes", [])
        if any(cte.alias.lower() == table.name.lower() for cte in [*earlier, *around]):
            return True
        node = node.parent
    return False
