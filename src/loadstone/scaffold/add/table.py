"""Proposes the source for a database's table, with the types that the database gives."""

import re

from loadstone.ports.reading import Reading
from loadstone.records import SourceReport
from loadstone.rows.headers import header_key, snake_case
from loadstone.scaffold.add.proposal import Proposal
from loadstone.sources.query.session import INSTANT, TEXT, Columns
from loadstone.sources.query.source import describe_table
from loadstone.sources.query.spec import QuerySource
from loadstone.spec.columns import Column

_TYPES = {
    **dict.fromkeys(["TINYINT", "SMALLINT", "INTEGER", "BIGINT", "UTINYINT", "USMALLINT", "UINTEGER"], "integer"),
    "DOUBLE": "float",
    "BOOLEAN": "boolean",
    "DATE": "date",
    "TIMESTAMP": "timestamp",
    INSTANT: "timestamptz",
    "JSON": "json",
}
_LIKELY_CURSOR = re.compile(r"(last)?(updated?|modified|changed)(at|on|date|time)?")


def propose_table(connection: str, table: str, reading: Reading) -> tuple[Proposal, dict[str, str], Columns]:
    """The proposal, its remarks, and the table's types. No row is fetched."""
    query, types = describe_table(connection, table, reading)
    columns = {snake_case(name): column for name, kind in types.items() if (column := _column(kind))}
    remarks = {}
    if len(columns) < len(types) or "" in columns:
        # A contract would turn a UUID or bytes into text.
        columns, remarks["connection"] = {}, "with no `columns`, each keeps the database's own type"
    if cursor := next((name for name in types if _LIKELY_CURSOR.fullmatch(header_key(name))), None):
        remarks["query"] = f"for changed rows only, add `cursor: {cursor}`, and `mode: merge` with a `key`"
    spec = QuerySource(query=query, connection=connection, columns=columns)
    return Proposal(spec, {}, SourceReport(), {}), remarks, types


def _column(kind: str) -> Column | None:
    if digits := re.fullmatch(r"DECIMAL\((\d+),(\d+)\)", "DECIMAL(20,0)" if kind == "UBIGINT" else kind):
        return Column(type="decimal", precision=int(digits[1]), scale=int(digits[2]))
    if kind == TEXT:
        return Column(trim=False)
    return Column.model_validate(_TYPES[kind]) if kind in _TYPES else None
