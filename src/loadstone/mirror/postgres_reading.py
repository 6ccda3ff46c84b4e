"""Reads from PostgreSQL only the rows that were written since the last run, and finds deletes by counting."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import field, replace
from typing import Self

from loadstone.errors import Failed
from loadstone.frozen import frozen
from loadstone.ledger.mirrored import Mirrored
from loadstone.mirror.as_copy_data import CopyCarrier
from loadstone.mirror.carrying import Carrier
from loadstone.mirror.choosing import Chosen
from loadstone.mirror.postgres import Count, PostgresSnapshot
from loadstone.mirror.reading import Read, Reader

_INTEGERS = ("smallint", "integer", "bigint")
_BLOCK_KEYS = 1024


@frozen
class PostgresReader(Reader):
    snapshot: PostgresSnapshot
    counts: Mapping[str, Count] = field(default_factory=dict)
    """By target, for the tables whose rows can be told from those that their copies have."""

    def with_counts(self, tables: Sequence[Chosen]) -> Self:
        since = {it.target: (it.table, condition) for it in tables if (condition := self._written_since(it))}
        return replace(self, counts=dict(zip(since, self.snapshot.count([*since.values()]), strict=True)))

    def read(self, tables: Sequence[Chosen]) -> Iterator[Read]:
        for chosen in tables:
            count = self.counts.get(chosen.target) if chosen.target in self.held else None
            if count and count.written == 0 and count.total == self.held[chosen.target].rows:
                continue
            basis, since = self._version(chosen), self._written_since(chosen)
            chosen = self._with_sound_key(chosen)
            sql = self._query(chosen)
            carrier, read = self._carrier(chosen, sql), None
            if since and count and count.written < count.total and chosen.key:
                read = self._changes(chosen, carrier, since, count)
            read = read or self._whole(chosen, basis, sql, carrier)
            if self._is_followed(chosen):
                read.position = {"xid": self.snapshot.oldest, "key_range": self._key_range(chosen)}
            yield read

    def _changes(self, chosen: Chosen, carrier: Carrier, is_written: str, count: Count) -> Read | None:
        """None if the table must be read whole after all."""
        total, written, _ = count
        before, old = self.held[chosen.target], total - written
        rows = carrier.fetch(self._query(chosen, count.narrowed(is_written)), chosen.columns)
        read = Read(chosen, before.basis, rows, total, before.layout.columns, is_whole=False)
        if rows.count != written:
            raise Failed(f"`{chosen.name}` gained or lost a partition while it was read.", hint="Run again.")
        if old > before.rows or read.layout != before.layout:
            return None
        if old == before.rows and not chosen.rule.mode:  # all of the copy's rows are there, untouched
            return read
        absent = None if chosen.rule.mode else self._count_absent(chosen, before, total)
        if absent is None or absent > old:
            read.other_keys = carrier.fetch(self._query(chosen, f"not ({is_written})"), chosen.key)
        elif absent:
            read.absent_keys = carrier.fetch(self._absent(chosen, before), chosen.key)
        return read

    def _count_absent(self, chosen: Chosen, before: Mirrored, total: int) -> int | None:
        """Keys from a sequence leave few numbers unused, so it is cheaper to send those than all keys."""
        if not before.key_range:
            return None
        (least, greatest), key = before.key_range, self.snapshot.session.quote(chosen.key[0])
        beyond = f"select count(*) from {self._table(chosen)} where {key}"
        [(outside,)] = self.snapshot.ask(f"select ({beyond} < {least}) + ({beyond} > {greatest})")
        return greatest - least + 1 - (total - int(outside))

    def _absent(self, chosen: Chosen, before: Mirrored) -> str:
        """A query for the numbers in the copy's range of keys that are no key now.

        The key's index counts each block of numbers, and only a block that is not full is looked into.
        """
        assert before.key_range
        (least, greatest), table, name = before.key_range, self._table(chosen), chosen.key[0]
        key, kind = self.snapshot.session.quote(name), chosen.table.columns[name].own_type
        within = f"from {table} as t where t.{key} between block.low and block.high"
        return f"""
            select cast(k.number as {kind}) as {key} from (
                select low, high from (
                    select low, least(low::numeric + {_BLOCK_KEYS - 1}, {greatest})::bigint as high
                    from generate_series('{least}'::bigint, {greatest}, {_BLOCK_KEYS}) as low
                ) as block
                where (select count(*) {within}) <= high - low offset 0
            ) as block,
            lateral (select generate_series(low, high) except all select t.{key} {within}) as k(number)"""

    def _key_range(self, chosen: Chosen) -> tuple[int, int] | None:
        table, key = chosen.table, chosen.key
        if (
            len(key) != 1
            or key != table.key
            or key[0] in chosen.hashed
            or table.columns[key[0]].own_type not in _INTEGERS
        ):
            return None
        name = self.snapshot.session.quote(key[0])
        [(least, greatest)] = self.snapshot.ask(f"select min({name}), max({name}) from {self._table(chosen)}")
        return None if least is None else (least, greatest)

    def _is_followed(self, chosen: Chosen) -> bool:
        """A `where` may read the clock or another table, so that rows come and go without being written."""
        versions = [chosen.table.version, *(chosen.table.columns[it].version for it in chosen.columns)]
        return None not in versions and not chosen.rule.where

    def _version(self, chosen: Chosen) -> str:
        columns = (chosen.table.columns[it] for it in chosen.columns)
        versions = (it.version or it.own_type for it in columns)
        return self._basis(chosen, self.snapshot.epoch, self.job.pipeline.timezone, chosen.table.version, *versions)

    def _written_since(self, chosen: Chosen) -> str | None:
        before = self._before(chosen, self._version(chosen))
        return self.snapshot.written_since(before.xid) if before and before.xid and self._is_followed(chosen) else None

    def _carrier(self, chosen: Chosen, sql: str) -> Carrier:
        if not self.warehouse.traits.takes_copy_data:
            return self._parquet(chosen, sql)
        return CopyCarrier(self.snapshot.session, chosen, self.reading.scratch)
