"""The schema that has a pipeline's ledger, and its tables whose names have no schema. Redshift's is found alike."""

from collections.abc import Sequence
from itertools import chain

from loadstone.destinations.sql.dialect import Table
from loadstone.destinations.sql.ledger_table import LEDGER_TABLE, LedgerTable, targets_of
from loadstone.destinations.sql.link import Link


def home_schema(link: Link, pipeline: str | None, project: str | None, tables: Sequence[str]) -> str | None:
    """The first on the search path whose ledger knows the pipeline, or else one of its tables. Otherwise the first.

    So a schema that comes to the front later, such as one named like the user, moves nothing, even after a renaming.
    """
    [(path,)] = link.query("select current_schemas(false)").rows
    heads = {str(schema): _heads(link, schema) for schema in path} if pipeline and len(path) > 1 else {}
    knows_the_pipeline = (schema for schema, rows in heads.items() if targets_of(rows, pipeline, project))
    knows_a_table = (schema for schema, rows in heads.items() if _names(link, schema, tables) & {it for it, _ in rows})
    return next(chain(knows_the_pipeline, knows_a_table, map(str, path)), None)


def _heads(link: Link, schema: str) -> list[Sequence[str]]:
    ledger = Table(schema, LEDGER_TABLE)
    may_read = f"select 1 where has_table_privilege({link.dialect.literal(link.name(ledger))}, 'select')"
    if not (link.columns(ledger) and list(link.query(may_read).rows)):
        return []
    return list(link.query(LedgerTable(link.dialect, link.name(ledger)).select_heads()).rows)


def _names(link: Link, schema: str, tables: Sequence[str]) -> set[str]:
    """As a ledger in this schema would spell them."""
    return {str(link.dialect.table(table, lambda: schema)) for table in tables}
