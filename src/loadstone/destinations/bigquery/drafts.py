"""Points a query at the private copies that a dry run changes in place of the tables, for `BigQueryLink`."""

from collections.abc import Mapping
from typing import Any

import sqlglot
from sqlglot import exp

from loadstone.destinations.bigquery.service import Service
from loadstone.destinations.sql.dialect import StatementError, Table


def on_drafts(sql: str, drafts: Mapping[Table, Table], service: Service) -> str:
    """`drafts` gives each table's copy. Raises StatementError if the query cannot be parsed."""
    try:
        query = sqlglot.parse_one(sql, read="bigquery")
    except sqlglot.errors.SqlglotError as error:
        raise StatementError("a dry run cannot tell which tables it reads, though a real run may work") from error
    for found in list(query.find_all(exp.Table)):
        table = Table(found.db or service.dataset, found.name)
        in_project = found.catalog in ("", service.client.project)
        if in_project and table in drafts and not _names_a_cte(found):
            copy = exp.to_table(service.name(drafts[table]), dialect="bigquery")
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
