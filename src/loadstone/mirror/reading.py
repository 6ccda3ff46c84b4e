"""Reads from a snapshot as little of each table as is sure to make its copy exact. In doubt, it reads all."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from loadstone import hash_key, sql_settings
from loadstone.errors import Blocked
from loadstone.frozen import frozen
from loadstone.ledger.mirrored import Layout, Mirrored
from loadstone.mirror.carrying import Carrier, Fetched
from loadstone.mirror.choosing import Chosen
from loadstone.mirror.snapshot import Snapshot
from loadstone.ports.publishing import Warehouse
from loadstone.ports.reading import Reading
from loadstone.rows import engine
from loadstone.sources.cursors.origin import digest
from loadstone.sources.query.session import TEXT
from loadstone.spec.project import Job
from loadstone.spec.values import listed

if TYPE_CHECKING:
    from loadstone.mirror.as_parquet import ParquetCarrier, ParquetRows


@dataclass
class Read:
    """What was read of one table."""

    chosen: Chosen
    basis: str
    rows: Fetched
    total: int
    """How many rows the table has."""
    so_far: Mapping[str, str]
    """The types that its columns are to keep, if they can."""
    is_whole: bool = True
    other_keys: Fetched | None = None
    """The keys of the rows that were not read. Any stored key that is in neither goes."""
    absent_keys: Fetched | None = None
    """In their place: keys that the table lacks, among them all that were deleted."""
    position: dict[str, Any] = field(default_factory=dict)
    """The fields of `Mirrored` from which the next read goes on."""

    @cached_property
    def digest(self) -> str:
        """A copy that has taken one read gains nothing from another with the same."""
        parts = (it.digest() if it else None for it in (self.rows, self.other_keys, self.absent_keys))
        return digest(str((self.is_whole, self.total)), self.layout.model_dump_json(), *parts)

    @cached_property
    def layout(self) -> Layout:
        types = self.rows.types(self.so_far)
        names = dict(zip(self.chosen.columns, types, strict=True))
        hashed = {it: hash_key.fingerprint() for it in self.chosen.hashed}
        return Layout(columns=types, key=[names[it] for it in self.chosen.key], hashed=hashed)


@frozen
class Reader:
    """For each database but PostgreSQL."""

    job: Job
    snapshot: Snapshot
    reading: Reading
    bench: engine.Session
    warehouse: Warehouse
    held: Mapping[str, Mirrored]
    """By target, the copies that are as the ledger says, and so need only their changes."""

    def with_counts(self, tables: Sequence[Chosen]) -> Self:
        """Does the part of `read` that still holds if `held` then loses some copies."""
        return self

    def read(self, tables: Sequence[Chosen]) -> Iterator[Read]:
        """Leaves out those that are known to be unchanged."""
        for chosen in map(self._with_sound_key, tables):
            sql = self._query(chosen)
            carrier = self._parquet(chosen, sql)
            basis = self._basis(chosen, str(carrier.kinds))
            yield (self._by_cursor if chosen.rule.cursor else self._whole)(chosen, basis, sql, carrier)

    def _by_cursor(self, chosen: Chosen, basis: str, sql: str, carrier: "ParquetCarrier") -> Read:
        from loadstone.sources.query.cursor import Cursor
        from loadstone.sources.query.resuming import resume
        from loadstone.sources.query.spec import QuerySource

        session, before, rule = self.snapshot.session, self._before(chosen, basis), chosen.rule
        database, bookmark = session.database(), before and before.bookmark
        reading = replace(self.reading, name=chosen.name)
        if bookmark and bookmark.database and bookmark.database.is_same_as(database):
            reading = replace(reading, since=bookmark.position, bookmarks={chosen.name: bookmark})
        spec = QuerySource(query=sql, connection="", cursor=rule.cursor, lookback=rule.lookback)
        cursor = Cursor(spec, reading, carrier.kinds)
        cursor.find_greatest(sql, session)
        resumed = resume(cursor, session, reading, database, {})
        position = {"bookmark": resumed.bookmark}
        if before and resumed.start:
            cursor.start_at(resumed.start)
            rows = carrier.write(cursor.changed(sql, carrier.kinds, session), chosen.columns)
            passed_over = cursor.passed_over(sql, {it: carrier.kinds[it] for it in chosen.key}, session)
            keys = carrier.write(passed_over, chosen.key)
            read = Read(
                chosen, basis, rows, rows.count + keys.count, before.layout.columns, False, keys, None, position
            )
            if read.layout == before.layout and self._holds_unread_rows(read, keys, before):
                return read
        return replace(self._whole(chosen, basis, sql, carrier), position=position)

    def _holds_unread_rows(self, read: Read, keys: "ParquetRows", before: Mirrored) -> bool:
        """A key that the copy lacks has come in behind the cursor. A count misses it if another row has left."""
        if not keys.count or read.digest == before.digest:
            return True
        types = before.layout.key_types
        if keys.count > before.rows or keys.types(types) != types:
            return False
        return self.warehouse.has_keys(read.chosen.target, keys.rows(types), is_history=bool(read.chosen.rule.mode))

    def _whole(self, chosen: Chosen, basis: str, sql: str, carrier: Carrier) -> Read:
        rows, before = carrier.fetch(sql, chosen.columns), self._before(chosen, basis)
        return Read(chosen, basis, rows, rows.count, before.layout.columns if before else {})

    def _before(self, chosen: Chosen, basis: str) -> Mirrored | None:
        before = self.held.get(chosen.target)
        return before if before and before.basis == basis else None

    def _basis(self, chosen: Chosen, *of_the_source: str | None) -> str:
        rule, key = chosen.rule, hash_key.fingerprint() if chosen.hashed else None
        asked = [chosen.columns, chosen.key, chosen.hashed, rule.where, rule.cursor, rule.mode]
        settings = sql_settings.values_in(rule.where) if rule.where else None
        return digest(str(chosen.table), str(asked), str(settings), key, *of_the_source)

    def _table(self, chosen: Chosen) -> str:
        return ".".join(map(self.snapshot.session.quote, (chosen.table.schema, chosen.table.name)))

    def _query(self, chosen: Chosen, condition: str | None = None) -> str:
        session, condition = self.snapshot.session, condition or chosen.rule.where
        sql = f"select {', '.join(map(session.quote, chosen.columns))} from {self._table(chosen)}"
        return session.bound(f"{sql} where {condition}\n" if condition else sql)

    def _parquet(self, chosen: Chosen, sql: str) -> "ParquetCarrier":
        from loadstone.mirror.as_parquet import ParquetCarrier

        session = self.snapshot.session
        kinds = dict(zip(chosen.columns, (kind for _, kind in session.columns(sql)), strict=True))
        return ParquetCarrier(session, kinds, chosen.hashed, self.reading.scratch, self.bench, self.warehouse.traits)

    def _with_sound_key(self, chosen: Chosen) -> Chosen:
        """SQLite lets a primary key be null, and such a table is copied as one with no key."""
        rule, session = chosen.rule, self.snapshot.session
        if not chosen.key or (chosen.table.is_key_sure and chosen.key == chosen.table.key):
            return chosen
        key = [*map(session.quote, chosen.key)]
        unsound = " or ".join(["count(*) > 1", *(f"{it} is null" for it in key)])
        sql = f"select 1 as one from ({self._query(chosen)}) as t group by {', '.join(key)} having {unsound} limit 1"
        if not sum(it.num_rows for it in session.rows(sql, {"one": TEXT})):
            return chosen
        if not (rule.key or rule.mode or rule.cursor):
            return replace(chosen, key=[])
        raise Blocked(
            f"`{chosen.name}` has rows whose key, {listed(chosen.key, 'and')}, is null or repeated.",
            hint="Name columns that tell all rows apart in the rule's `key`, or leave such rows out with `where`.",
            where=self.job.where("mirror", "rules", chosen.rule_name, "key"),
        )
