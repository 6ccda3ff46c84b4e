"""PostgreSQL, through psycopg. Rows go in by COPY."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import psycopg

from loadstone.connections import Connection, Connections
from loadstone.databases.postgres import begin, connect
from loadstone.databases.waiting import patience
from loadstone.destinations.postgres.dialect import DIALECT
from loadstone.destinations.postgres.driver import PsycopgLink, translated
from loadstone.destinations.postgres.head_start import PostgresHeadStart
from loadstone.destinations.postgres.home import home_schema
from loadstone.destinations.postgres.indexes import Indexing
from loadstone.destinations.postgres.link import PostgresLink
from loadstone.destinations.postgres.locks import LockTimeout, timeout_sql
from loadstone.destinations.postgres.merge import PostgresStatements
from loadstone.destinations.postgres.second_session import SecondSession
from loadstone.destinations.sql.database import Access, SqlDatabase
from loadstone.destinations.sql.dialect import Table
from loadstone.destinations.sql.link import Link
from loadstone.destinations.sql.publisher import Applied, Publisher
from loadstone.destinations.sql.statements import Statements
from loadstone.errors import Failed
from loadstone.ledger import Entry
from loadstone.ports.publishing import Effect, Publication, TargetState, Traits
from loadstone.ports.writes import Write
from loadstone.sqltext import literal


def open_destination(connection: Connection, _: Connections, root: Path, timezone: str) -> "Postgres":
    return Postgres(connection, timezone)


def _was_reset(session: psycopg.Connection[Any]) -> bool:
    """A write may leave state behind, through a trigger."""
    with suppress(psycopg.Error):
        session.execute("discard all")
        return True
    return False


@dataclass
class Postgres(SqlDatabase):
    connection: Connection
    timezone: str
    dialect = DIALECT
    statements: ClassVar[type[Statements]] = PostgresStatements
    traits = Traits(takes_copy_data=True, has_infinity=True)

    def __post_init__(self) -> None:
        self.connection_id = self.connection.id
        self._idle: list[psycopg.Connection[Any]] | None = None
        self._started: PostgresHeadStart | None = None

    def default_schema(self) -> str:
        return self._home_schema

    @contextmanager
    def staying_connected(self) -> Iterator[None]:
        if self._idle is not None:
            yield
            return
        idle = self._idle = []
        try:
            yield
        finally:
            self._idle = None
            for session in idle:
                session.close()

    @contextmanager
    def for_many_loads(self) -> Iterator[None]:
        with super().for_many_loads(), self.staying_connected():
            yield

    @contextmanager
    def head_start(self, tables: Sequence[str], queries: Sequence[str]) -> Iterator[PostgresHeadStart]:
        """It takes all of the publication's locks at once, so that they are taken in every load's order."""
        self._abandon_head_start()
        ledger, locked = self._ledger, [*map(self._table, tables)]
        self._started = PostgresHeadStart(self._writing, lambda link: link.lock(ledger, locked, queries), self._fill)
        try:
            yield self._started
        finally:
            self._abandon_head_start()

    def publish(self, publication: Publication, *, dry_run: bool = False) -> list[Effect]:
        started = self._started
        try:
            if started and (link := started.live_link()) and not dry_run and started.is_part_of(publication.changes):
                with started.handed_over():
                    tables = self._claimed(link, publication)
                    publisher = Publisher(link, self.statements, publication, tables, ahead=started.applied)
                    return publisher.publish(self._ledger)
        finally:
            self._abandon_head_start()
        return super().publish(publication, dry_run=dry_run)

    @contextmanager
    def _loading(self, publication: Publication, *, dry_run: bool) -> Iterator[tuple[Link, dict[str, Table]]]:
        """Indexes are built and dropped in a transaction of their own, so that the load holds none of those locks."""
        for is_ready in (dry_run, True):
            with self._publishing(publication, dry_run=dry_run) as (link, tables):
                if isinstance(link, PostgresLink):  # Redshift has no indexes
                    indexing = Indexing(link, publication, tables)
                    if indexing.is_due and not is_ready:
                        indexing.carry_out()
                        continue
                    link.looked_up = indexing.looked_up
                yield link, tables
                return

    @contextmanager
    def _writing(self) -> Iterator[PsycopgLink]:
        with self.opened(Access.WRITE) as link:
            assert isinstance(link, PsycopgLink)
            yield link

    def _fill(self, link: Link, write: Write) -> Applied:
        alone = Publication({write.table: TargetState(Entry(), exists=False, has_rows=False)}, [write], {})
        return Publisher(link, self.statements, alone, {write.table: self._table(write.table)}).apply_ahead()

    def _abandon_head_start(self) -> None:
        started, self._started = self._started, None
        if started:
            started.abandon()

    def _survey(self, link: Link, tables: Collection[str], *, heads_only: bool) -> dict[str, TargetState]:
        """What a head start has made is not there until it is committed."""
        states, made = super()._survey(link, tables, heads_only=heads_only), self._started and self._started.applied
        return states | {it: replace(states[it], exists=False, has_rows=False) for it in made or () if it in states}

    @contextmanager
    def transaction(self, access: Access) -> Iterator[PsycopgLink]:
        # The user may have only one connection.
        if access is Access.READ and self._started and (lent := self._started.live_link()):
            try:
                with self._naming_holders(lent):
                    yield lent
            except Exception:
                self._abandon_head_start()
                raise
            return
        with translated(), ExitStack() as closing:
            program = literal(" ".join(filter(None, ["loadstone", self.pipeline])))
            named = "" if "application_name" in self.connection.extra else f"; set local application_name = {program}"
            start = f"{begin(self.timezone, read_only=access is Access.READ)}; {timeout_sql(patience())}{named}"
            session = closing.enter_context(self._session(start))
            link = PostgresLink(session, SecondSession(self.connection, start))
            with self._naming_holders(link):
                yield link
            link.execute("commit" if access is Access.WRITE else "rollback")
            if self._idle is not None and (access is Access.READ or (self._forecast and _was_reset(session))):
                self._idle.append(session)
                closing.pop_all()

    @contextmanager
    def _naming_holders(self, link: PsycopgLink) -> Iterator[None]:
        """Words a wait for a lock that was given up, which ends the transaction."""
        assert isinstance(link, PostgresLink)
        try:
            yield
        except LockTimeout:
            link.execute("rollback")
            raise link.locks.failure(self.connection_id) from None

    def _session(self, start: str) -> psycopg.Connection[Any]:
        """In a transaction that `start` has begun."""
        if self._idle:
            session = self._idle.pop()
            with suppress(psycopg.Error):  # the server may have ended it
                session.execute(start)
                return session
            session.close()
        with ExitStack() as closing:
            session = closing.enter_context(connect(self.connection))
            session.execute(start)
            closing.pop_all()
        return session

    @cached_property
    def _home_schema(self) -> str:
        with self.opened(Access.READ) as link:
            schema = home_schema(link, self.pipeline, self.project, self.tables)
        if schema is None:
            hint = "Grant its user the use of a schema, or set its search_path."
            raise Failed(f"The connection `{self.connection_id}` has no schema to keep the ledger in.", hint=hint)
        return schema
