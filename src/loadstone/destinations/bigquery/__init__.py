"""BigQuery. A load job fills a private table, and one script moves its rows and the ledger in one transaction."""

import uuid
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import cast

from loadstone import sqltext
from loadstone.connections import Connection, Connections
from loadstone.destinations.bigquery.dialect import DIALECT
from loadstone.destinations.bigquery.ledger import ScriptedLedger
from loadstone.destinations.bigquery.link import BigQueryLink
from loadstone.destinations.bigquery.publisher import BigQueryPublisher
from loadstone.destinations.bigquery.service import Service
from loadstone.destinations.sql.database import Access, SqlDatabase
from loadstone.destinations.sql.dialect import StatementError
from loadstone.errors import Failed, Invalid
from loadstone.ports.publishing import Derive, Effect, LedgerMoved, Publication, Result, TableState


def open_destination(connection: Connection, _: Connections, root: Path, timezone: str) -> "BigQuery":
    dataset = connection.schema or connection.extra.get("dataset")
    if not dataset:
        hint = "Put the dataset for the ledger and your tables in its `schema`, or in `dataset` in its extra."
        raise Invalid(f"The connection `{connection.id}` names no dataset.", hint=hint)
    return BigQuery(Service(connection, timezone, dataset))


class BigQuery(SqlDatabase):
    dialect = DIALECT

    def __init__(self, service: Service) -> None:
        self.service, self.connection_id = service, service.connection.id

    def default_schema(self) -> str:
        return self.service.dataset

    def transaction(self, access: Access) -> closing[BigQueryLink]:
        """The transaction itself is in the link's script."""
        return closing(BigQueryLink(self.service))

    def survey(self, tables: Sequence[str], *, heads_only: bool = False) -> dict[str, TableState]:
        """Its queries share no snapshot, so it is repeated if a load committed between them."""
        with self._opened(Access.READ) as link:
            while True:
                states = self._survey(link, tables, heads_only=heads_only)
                after = self._entries(link, tables, heads_only=True)
                if all(state.entry.head == after[name].head for name, state in states.items()):
                    return states

    def publish(self, publication: Publication, *, dry_run: bool = False) -> list[Effect]:
        tables = {name: self._table(name) for name in publication.expected}
        with self._opened(Access.REHEARSE if dry_run else Access.WRITE) as opened:
            link = cast(BigQueryLink, opened)
            self._check_unmoved(link, publication)
            ledger, moved = ScriptedLedger(link, self._ledger, tables), ""
            if dry_run:
                for name in {change.table for change in publication.changes}:
                    link.draft(tables[name])
            else:
                ledger.prepare()
                moved = ledger.guard(publication.expected, uuid.uuid4().hex)

            link.start_pass()
            writer = BigQueryPublisher(link, publication, tables)
            for change in publication.changes:
                writer.apply(change)
            derived = {change.table: change.output for change in publication.changes if isinstance(change, Derive)}
            for name, amendment in () if dry_run else publication.ledger.items():
                ledger.amend(name, amendment, writer.final_head(name, has_rows=False), derived.get(name))

            answers = link.run_script()
            if answers.get(moved):
                raise LedgerMoved
            reader = BigQueryPublisher(link, publication, tables)
            effects = [reader.apply(change) for change in publication.changes]
            if not answers["committed"]:
                raise Failed("BigQuery rolled the load back, though no check failed.")
            return effects

    @contextmanager
    def query(self, sql: str) -> Iterator[Result]:
        """BigQuery has no read-only session, so it is first asked what kind of statement this is."""
        with self._opened(Access.READ):
            if sqltext.has_several_statements(sql) or self.service.describe(sql)[0] != "SELECT":
                raise StatementError("only one SELECT can be run here.")
            yield self.service.query(sql)
