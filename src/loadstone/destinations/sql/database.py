"""The base of every SQL destination: it gives all of `Warehouse` from a dialect and a way to open a transaction."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from enum import Enum, auto
from typing import ClassVar

from loadstone.destinations.sql.dialect import Dialect, StatementError, Table
from loadstone.destinations.sql.ledger_table import LEDGER_TABLE, LedgerTable, read_entries
from loadstone.destinations.sql.link import Link
from loadstone.destinations.sql.publisher import Publisher
from loadstone.destinations.sql.statements import Statements
from loadstone.errors import Blocked, Failed
from loadstone.ledger import Entry
from loadstone.ports.publishing import Effect, LedgerMoved, Publication, Result, TargetState


class Access(Enum):
    READ = auto()
    """One snapshot, with no right to write."""
    WRITE = auto()
    """Under the lock that all loads share, and committed at the end."""
    DRY_RUN = auto()
    """As WRITE, but rolled back."""


class SqlDatabase(ABC):
    dialect: Dialect
    connection_id: str
    statements: ClassVar[type[Statements]] = Statements

    @abstractmethod
    def transaction(self, access: Access) -> AbstractContextManager[Link]:
        """Commits when the block ends, if `access` is WRITE and nothing was raised. Otherwise it rolls back."""

    @abstractmethod
    def default_schema(self) -> str:
        """Where the ledger is, and the tables whose names have no schema."""

    def staying_connected(self) -> AbstractContextManager[None]:
        return nullcontext()

    def name_of(self, table: str) -> str:
        return str(self._table(table))

    def select_all(self, table: str) -> str:
        with self.opened(Access.READ) as link:
            return f"select * from {link.name(self._table(table))}"

    def survey(self, tables: Sequence[str], *, heads_only: bool = False) -> dict[str, TargetState]:
        with self.opened(Access.READ) as link:
            return self._survey(link, tables, heads_only=heads_only)

    def publish(self, publication: Publication, *, dry_run: bool = False) -> list[Effect]:
        tables = {name: self._table(name) for name in publication.expected}
        with self.opened(Access.DRY_RUN if dry_run else Access.WRITE) as link:
            self._check_unmoved(link, publication)
            return Publisher(link, self.statements, publication, tables).publish(self._ledger)

    @contextmanager
    def query(self, sql: str) -> Iterator[Result]:
        with self.opened(Access.READ) as link:
            yield link.query(sql)

    @contextmanager
    def opened(self, access: Access) -> Iterator[Link]:
        """A transaction whose errors are raised as Failed or, if the rows are the cause, as Blocked."""
        try:
            with self.transaction(access) as link:
                yield link
        except StatementError as error:
            kind = Blocked if error.by_data and access is not Access.READ else Failed
            raise kind(f"{self.dialect.title} (`{self.connection_id}`) says: {error}") from error

    def entries(self, link: Link, tables: Collection[str], *, heads_only: bool) -> dict[str, Entry]:
        select = LedgerTable(self.dialect, link.name(self._ledger)).select(tables, heads_only=heads_only)
        return read_entries(tables, link.query(select).rows if link.columns(self._ledger) else [])

    @property
    def _ledger(self) -> Table:
        return Table(self.default_schema(), LEDGER_TABLE)

    def _table(self, name: str) -> Table:
        return self.dialect.table(name, self.default_schema)

    def _survey(self, link: Link, tables: Collection[str], *, heads_only: bool) -> dict[str, TargetState]:
        entries = self.entries(link, tables, heads_only=heads_only)
        return {name: TargetState(entries[name], *link.state(self._table(name))) for name in tables}

    def _check_unmoved(self, link: Link, publication: Publication) -> None:
        for name, state in self._survey(link, publication.expected, heads_only=True).items():
            expected = publication.expected[name]
            if (state.entry.head, state.has_rows) != (expected.entry.head, expected.has_rows):
                raise LedgerMoved
