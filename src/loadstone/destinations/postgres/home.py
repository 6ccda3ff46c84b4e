"""The schema that has a pipeline's ledger, and its tables whose names have no schema. Redshift's is found alike."""

from loadstone.destinations.sql.dialect import Table
from loadstone.destinations.sql.ledger_table import LEDGER_TABLE, LedgerTable, targets_of
from loadstone.destinations.sql.link import Link


def home_schema(link: Link, pipeline: str | None, project: str | None) -> str | None:
    """The first on the search path whose ledger knows the pipeline, and else the first of all.

    So a schema that comes to the front later, such as one named like the user, moves nothing.
    """
    [(path,)] = link.query("select current_schemas(false)").rows
    for schema in path if pipeline and len(path) > 1 else ():
        ledger = Table(schema, LEDGER_TABLE)
        may_read = f"select 1 where has_table_privilege({link.dialect.literal(link.name(ledger))}, 'select')"
        if link.columns(ledger) and list(link.query(may_read).rows):
            heads = link.query(LedgerTable(link.dialect, link.name(ledger)).select_heads()).rows
            if targets_of(heads, pipeline, project):
                return str(schema)
    return str(path[0]) if path else None
