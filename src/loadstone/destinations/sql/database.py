"""The base of every SQL destination: it gives all of `Warehouse` from a dialect and a way to open a transaction."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from enum import Enum, auto
from functools import cache, partial
from typing import ClassVar

from loadstone.destinations.sql import steps
from loadstone.destinations.sql.dialect import Dialect, StatementError, Table
from loadstone.destinations.sql.forecast import Forecast
from loadstone.destinations.sql.ledger_table import LEDGER_TABLE, LedgerTable, read_entries, targets_of
from loadstone.destinations.sql.link import Link
from loadstone.destinations.sql.publisher import Publisher
from loadstone.destinations.sql.shape import plan_shape
from loadstone.destinations.sql.statements import Statements
from loadstone.differences import Difference
from loadstone.errors import Blocked, Failed
from loadstone.ledger import Entry, Head
from loadstone.ledger.excerpt import Excerpt, Held, Span, span_to_read
from loadstone.ports.comparing import Audit
from loadstone.ports.keyed_writes import VALID_TO
from loadstone.ports.publishing import (
    Derive,
    Effect,
    HeadStart,
    LedgerMoved,
    Provenance,
    Publication,
    Rehearsal,
    Result,
    TargetState,
    Traits,
)
from loadstone.ports.writes import Merge
from loadstone.rows.staged import DELIVERY, Rows
from loadstone.spec.outputs import Output
from loadstone.windows import Window

Parts = Mapping[str, tuple[Span, ...] | None]
"""For each table, the deliveries to read. None stands for all."""


class Access(Enum):
    READ = auto()
    """One snapshot, with no right to write."""
    WRITE = auto()
    """Committed at the end. Other loads of its tables wait: for the transaction, or else for `Link.lock`."""
    DRY_RUN = auto()
    """As WRITE, but rolled back."""


class SqlDatabase(ABC):
    dialect: Dialect
    connection_id: str
    statements: ClassVar[type[Statements]] = Statements
    traits = Traits()
    staging_access = Access.DRY_RUN
    """The least with which rows can be staged."""
    pipeline: str | None = None
    project: str | None = None
    tables: Sequence[str] = ()
    _forecast: Forecast | None = None
    """Only while many loads follow each other."""

    @abstractmethod
    def transaction(self, access: Access) -> AbstractContextManager[Link]:
        """Commits when the block ends, if `access` is WRITE and nothing was raised. Otherwise it rolls back."""

    @abstractmethod
    def default_schema(self) -> str:
        """Where the ledger is, and the tables whose names have no schema."""

    def staying_connected(self) -> AbstractContextManager[None]:
        return nullcontext()

    @contextmanager
    def for_many_loads(self) -> Iterator[None]:
        self._forecast = Forecast()
        try:
            yield
        finally:
            self._forecast = None

    def head_start(self, tables: Sequence[str], queries: Sequence[str]) -> AbstractContextManager[HeadStart | None]:
        return nullcontext()

    def serve(self, pipeline: str, project: str | None, tables: Sequence[str]) -> None:
        self.pipeline, self.project, self.tables = pipeline, project, tables

    def name_of(self, table: str) -> str:
        return str(self._table(table))

    def select_all(self, table: str) -> str:
        with self.opened(Access.READ) as link:
            return f"select * from {link.name(self._table(table))}"

    def survey(self, tables: Sequence[str], *, heads_only: bool = False) -> dict[str, TargetState]:
        with self.opened(Access.READ) as link:
            return self._survey(link, tables, heads_only=heads_only)

    def survey_near(self, tables: Sequence[str], window: Window | None) -> dict[str, TargetState]:
        def choose(_: Link, states: Mapping[str, TargetState]) -> Parts:
            spans = {name: span_to_read(it.entry.head, window) for name, it in states.items() if it.entry.head}
            return {name: (it,) if it else None for name, it in spans.items() if it != Span()}

        foreseen = self._forecast.take(tables, window) if self._forecast else {}
        states = {name: TargetState(it, exists=True, has_rows=True) for name, it in foreseen.items()}
        states = states or self._survey_parts(tables, choose)
        for name, state in states.items():
            if (head := state.entry.head) and head.summary and (span := span_to_read(head, window)):
                held = Excerpt(head.summary, span, state.entry.deliveries, cache(partial(self._deliveries, name, head)))
                states[name] = replace(state, entry=Entry(head, held))
        return states

    def survey_some(
        self, tables: Sequence[str], choose: Callable[[str, TargetState], tuple[Span, ...] | None]
    ) -> dict[str, TargetState]:
        edited: list[str] = []

        def unless_edited(link: Link, states: Mapping[str, TargetState]) -> Parts:
            parts = {name: choose(name, it) for name, it in states.items() if it.entry.head}
            in_part = {name: head for name, spans in parts.items() if spans and (head := states[name].entry.head)}
            edited[:] = self._edited(link, in_part)
            return parts | dict.fromkeys(edited)

        states = self._survey_parts(tables, unless_edited)
        for name in edited:
            entry = states[name].entry
            assert entry.head
            entry = replace(entry, head=entry.head.model_copy(update={"summary": None}))
            states[name] = replace(states[name], entry=entry)
        return states

    def _survey_parts(
        self, tables: Sequence[str], choose: Callable[[Link, Mapping[str, TargetState]], Parts]
    ) -> dict[str, TargetState]:
        """The heads, and then the deliveries that are chosen by them."""
        while True:
            with self.opened(Access.READ) as link:
                states = self._survey(link, tables, heads_only=True)
                read = self._parts(link, choose(link, states))
            # The queries may not share a snapshot.
            if all(it.head == states[name].entry.head for name, it in read.items()):
                return states | {name: replace(states[name], entry=it) for name, it in read.items()}

    def _edited(self, link: Link, heads: Mapping[str, Head]) -> list[str]:
        """The tables that have more or fewer deliveries than their summary knows of, as someone has deleted some."""
        known = {name: sum(it.summary.recipes.values()) for name, it in heads.items() if it.summary}
        ledger = LedgerTable(self.dialect, link.name(self._ledger))
        counted = link.query(ledger.count_deliveries(known)).rows if known else []
        return [name for name, count in counted if count != known[name]]

    def _parts(self, link: Link, spans: Parts) -> dict[str, Entry]:
        ledger = LedgerTable(self.dialect, link.name(self._ledger))
        return read_entries(spans, link.query(ledger.select_parts(spans)).rows) if spans else {}

    def _deliveries(self, table: str, head: Head) -> Held:
        with self.opened(Access.READ) as link:
            entry = self.entries(link, [table], heads_only=False)[table]
        if entry.head != head:
            raise LedgerMoved
        return entry.deliveries

    def survey_own(self) -> dict[str, TargetState]:
        self.default_schema()  # it may need a transaction of its own
        with self.opened(Access.READ) as link:
            own = self._own_tables(link)
        return self.survey(own, heads_only=True) if own else {}

    def sizes(self, tables: Sequence[str]) -> dict[str, int]:
        if not tables:
            return {}
        with self.opened(Access.READ) as link:
            return dict(zip(tables, link.sizes([*map(self._table, tables)]), strict=True))

    def has_keys(self, table: str, keys: Rows, *, is_history: bool) -> bool:
        own, dialect, name = self._table(table), self.dialect, "_loadstone_keys"
        types = {column: dialect.type_of(kind) for column, kind in keys.columns.items()}
        with self.opened(self.staging_access) as link:
            if not (stored := link.columns(own)):
                return False
            held, stage = link.name(own), link.staged(name, keys)
            held = f"(select * from {held} where {dialect.quote(VALID_TO)} is null)" if is_history else held
            sql = self.statements(dialect, held, stage, plan_shape(dialect, types, stored, {}, reshape=False), types)
            lacking = steps.Count(f"select 1 as one from {stage} as s where not {sql.is_stored(Merge([*types], []))}")
            link.run([steps.Stage(name, keys), *steps.in_bulk([lacking])])
            return not link.finish()[lacking].count

    def provenance(self, table: str) -> Provenance:
        own = self._table(table)
        with self.opened(Access.READ) as link:
            columns, tags = frozenset(link.columns(own)), frozenset[str | None]([None])
            if DELIVERY in columns:
                found = link.query(f"select distinct {self.dialect.quote(DELIVERY)} from {link.name(own)}")
                tags = frozenset(tag for (tag,) in found.rows)
            others = [name for name in self._own_tables(link) if name != table]
            return Provenance(columns, tags, self._survey(link, others, heads_only=False) if others else {})

    def publish(self, publication: Publication, *, dry_run: bool = False) -> list[Effect]:
        with self._loading(publication, dry_run=dry_run) as (link, tables):
            effects = Publisher(link, self.statements, publication, tables).publish(self._ledger)
        if self._forecast and not dry_run:
            self._forecast.note(publication, link.recorded)
        return effects

    def rehearse(self, publication: Publication, outputs: Mapping[str, Output]) -> Rehearsal:
        from loadstone.destinations.sql.rehearsal import Rehearser

        with self._loading(publication, dry_run=True) as (link, tables):
            rehearser = Rehearser(link, self.statements, publication, tables, outputs)
            return Rehearsal(rehearser.publish(self._ledger), rehearser.differences())

    def audit(self, audit: Audit, *, dry_run: bool = False) -> Mapping[str, Difference]:
        from loadstone.destinations.sql.auditor import Auditor

        publication = audit.publication
        with self._publishing(publication, dry_run=dry_run) as (link, tables):
            auditor = Auditor(link, self.statements, publication, tables, audit.outputs, audit)
            auditor.publish(self._ledger)
            return auditor.differences()

    def _loading(
        self, publication: Publication, *, dry_run: bool
    ) -> AbstractContextManager[tuple[Link, dict[str, Table]]]:
        """As `_publishing`, for changes that go into the tables themselves. Override it to make those ready."""
        return self._publishing(publication, dry_run=dry_run)

    @contextmanager
    def _publishing(self, publication: Publication, *, dry_run: bool) -> Iterator[tuple[Link, dict[str, Table]]]:
        """A transaction that holds the locks of a publication's tables, which are still as it expects."""
        self.default_schema()  # it may need a transaction of its own
        with self.opened(Access.DRY_RUN if dry_run else Access.WRITE) as link:
            yield link, self._claimed(link, publication)

    def _claimed(self, link: Link, publication: Publication) -> dict[str, Table]:
        tables = {name: self._table(name) for name in publication.expected}
        derived = [it for it in publication.changes if isinstance(it, Derive)]
        queries = [sql for it in derived for sql in (it.sql, *(check.sql for check in it.checks.values())) if sql]
        link.lock(self._ledger, tables.values(), queries)
        self._check_unmoved(link, publication)
        return tables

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

    def _own_tables(self, link: Link) -> list[str]:
        select = LedgerTable(self.dialect, link.name(self._ledger)).select_heads()
        return targets_of(link.query(select).rows, self.pipeline, self.project) if link.columns(self._ledger) else []

    def _survey(self, link: Link, tables: Collection[str], *, heads_only: bool) -> dict[str, TargetState]:
        entries = self.entries(link, tables, heads_only=heads_only)
        states = link.states([*map(self._table, tables)])
        return {name: TargetState(entries[name], *state) for name, state in zip(tables, states, strict=True)}

    def _check_unmoved(self, link: Link, publication: Publication) -> None:
        for name, state in self._survey(link, publication.expected, heads_only=True).items():
            expected = publication.expected[name]
            if (state.entry.head, state.has_rows) != (expected.entry.head, expected.has_rows):
                raise LedgerMoved
        given = self._forecast.given if self._forecast and not link.follows_own_commit else {}
        found = self._parts(link, {name: (span,) if span else None for name, (span, _) in given.items()})
        if any(found[name] != entry for name, (_, entry) in given.items()):
            raise LedgerMoved
