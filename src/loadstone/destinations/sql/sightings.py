"""The steps that note in a history's companion what one delivery held. For `history`.

The companion has each distinct row once for every stretch of deliveries that all held it, from SEEN_FROM up to
SEEN_TO. So a snapshot that repeats the last one adds nothing, and a late one only cuts the stretches that it breaks.
"""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from functools import cached_property

from loadstone.destinations.sql import steps
from loadstone.destinations.sql.known import Known
from loadstone.destinations.sql.site import Site, delete_where
from loadstone.destinations.sql.statements import Statements
from loadstone.destinations.sql.steps import Step
from loadstone.frozen import frozen
from loadstone.ports.keyed_writes import CHANGED_AT, IS_DELETION, SEEN_FROM, Versions
from loadstone.ports.writes import Merge
from loadstone.rows.staged import DELIVERY

SEEN_TO = "_loadstone_seen_to"
"""The first delivery that lacked the row. Null if the newest has it."""
COLUMN_SET = "_loadstone_column_set"
"""Which columns its delivery had. A null in any other is no value, but means that none is known."""
IS_NEW, IS_GONE = "_loadstone_is_new", "_loadstone_is_gone"
INSTANT = "TIMESTAMP WITH TIME ZONE"
OWN_COLUMNS = {SEEN_FROM: INSTANT, SEEN_TO: INSTANT, COLUMN_SET: "INTEGER", IS_DELETION: "BOOLEAN"}


@frozen
class Sightings:
    change: Versions
    site: Site
    companion: Known
    staged_types: Mapping[str, str]

    @cached_property
    def given(self) -> Statements:
        """Between the staged rows, in just their own columns, and the companion."""
        return self.companion.sql.beside(self.companion.sql.stage, self.staged_types)

    @property
    def identity(self) -> Merge:
        """What tells the rows of a delivery apart."""
        return Merge([*self.change.key, *(it for it in (CHANGED_AT, DELIVERY) if it in self.staged_types)], [])

    @cached_property
    def difference(self) -> steps.Keep:
        """The staged rows that are new for this delivery, and the identities of those that it no longer has."""
        sql, sighting, first = self.given, self.change.sighting, self.change.key[0]
        identity = {sql.source(name) for name in self.identity.key}
        either = {it: f"coalesce({sql.value(it)}, t.{sql.column(it)})" for it in identity}
        values = [f"{either.get(it) or sql.value(it)} as {sql.column(it)}" for it in self.staged_types]
        values += [f"{sql.value(first)} is not null as {IS_NEW}", f"t.{sql.column(first)} is not null as {IS_GONE}"]
        is_same = f"t.{COLUMN_SET} = {self.change.column_set} and {sql.is_same(self.identity)}"
        is_same += "" if IS_DELETION in self.staged_types else f" and not t.{IS_DELETION}"
        compared = f"select * from {sql.table} as t where {' and '.join([self._held(sql), *self._told_of()])}"
        return self.site.keep(
            "difference",
            f"select {', '.join(values)} from {sql.stage} as s {'left' if sighting and sighting.only_adds else 'full'} "
            f"join ({compared}) as t on {sql.same_key(self.identity)} "
            f"where {sql.value(first)} is null or ({is_same}) is not true",
        )

    def steps(self) -> Iterator[Step]:
        sql, sighting, known = self.companion.sql, self.change.sighting, self.companion
        if sighting and sighting.others:
            yield self.site.stage(sighting.others, "keys")[0]
        yield self.difference
        if sighting is None:
            yield from [delete_where(known, self._is_gone)] if self.change.corrected_files else []
            yield self._insert_new({})
            return
        at, following = self._instant(sighting.at), self._instant(sighting.following)
        if sighting.following:
            names = [sql.dialect.quote(it) for it in {**known.stored, **sql.shape.types} if it != SEEN_FROM]
            lasting = f"{self._is_gone(sql)} and (t.{SEEN_TO} is null or t.{SEEN_TO} > {following})"
            yield self._insert([*names, SEEN_FROM], [*names, following], f"{sql.table} as t where {lasting}")
        if sighting.is_again:
            yield delete_where(known, lambda it: f"{self._is_gone(it)} and {it.t}.{SEEN_FROM} = {at}")
        ending = f"update {sql.table} as t set {SEEN_TO} = {at} where {self._is_gone(sql)}"
        yield steps.Amend(known.table, ending, adds=False, is_own=True)
        yield self._insert_new({SEEN_FROM: at, SEEN_TO: following})

    def _held(self, sql: Statements) -> str:
        """Whether the companion says that this delivery has a row. For a new one, that goes by the one before it."""
        if sighting := self.change.sighting:
            at = self._instant(sighting.at)
            return f"{sql.t}.{SEEN_FROM} <= {at} and ({sql.t}.{SEEN_TO} is null or {sql.t}.{SEEN_TO} > {at})"
        files = ", ".join(map(sql.dialect.literal, self.change.corrected_files))
        return f"{sql.t}.{DELIVERY} in ({files})" if files else "false"

    def _told_of(self) -> Iterator[str]:
        sighting, by_key = self.change.sighting, Merge(self.change.key, [])
        if sighting and not sighting.tells_of_all_keys:
            yield self.given.is_staged(by_key)
        if sighting and sighting.others:
            yield f"not {self.given.beside(*self.site.stage(sighting.others, 'keys')[1:]).is_staged(by_key)}"

    def _is_gone(self, sql: Statements) -> str:
        same = sql.same_as("d", self.identity.key, sql, self.identity.key)
        return f"{self._held(sql)} and exists (select 1 from {self.difference.name} as d where {same} and d.{IS_GONE})"

    def _insert_new(self, instants: Mapping[str, str]) -> Step:
        values = {IS_DELETION: "false", COLUMN_SET: str(self.change.column_set), **instants}
        values = {self.companion.sql.column(name): value for name, value in values.items()}
        values |= {column: column for column in map(self.given.column, self.staged_types)}
        return self._insert([*values], [*values.values()], f"{self.difference.name} as d where {IS_NEW}")

    def _insert(self, names: Sequence[str], values: Sequence[str], source: str) -> Step:
        into = f"insert into {self.companion.sql.table} ({', '.join(names)})"
        statement = f"{into} select {', '.join(values)} from {source}"
        return steps.Amend(self.companion.table, statement, adds=True, is_own=True)

    def _instant(self, moment: datetime | None) -> str:
        dialect = self.companion.sql.dialect
        return dialect.literal(moment) if moment else f"cast(null as {dialect.type_of(INSTANT)})"
