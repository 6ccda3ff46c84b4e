"""Adds to what a table should hold those stored rows that its sources no longer speak for. For `auditor`."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace

from loadstone.destinations.sql import steps
from loadstone.destinations.sql.census import Census, recount, refuse_surplus
from loadstone.destinations.sql.dialect import Table
from loadstone.destinations.sql.known import Known
from loadstone.destinations.sql.site import Site, as_it_is, delete_where
from loadstone.destinations.sql.statements import Statements
from loadstone.destinations.sql.steps import Step
from loadstone.destinations.sql.unmarked import Unmarked, is_among, refuse_unmarked, unmarked_and_wrong
from loadstone.errors import Blocked
from loadstone.frozen import frozen
from loadstone.ports.comparing import Expectation, Loaded, Pending
from loadstone.ports.keyed_writes import VALID_TO, Children, Versions
from loadstone.ports.writes import Merge
from loadstone.rows.staged import DELIVERY, Rows


@frozen
class Twin:
    real: Table
    right: Table
    """A private table for the rows that the real one should have."""


@dataclass
class Sparing:
    site: Site
    twins: Sequence[Twin]
    """The table's, and then its companion's."""
    expectation: Expectation
    compared: Collection[str]
    """The columns that can make a row differ."""
    kept: list[str] = field(default_factory=list, init=False)
    """The temporary tables with the keys that are spared."""
    surplus: steps.Figures | None = field(default=None, init=False)
    """For a merge, `Census.surplus`."""
    loaded_rows: steps.Count | None = field(default=None, init=False)
    """For a merge, how many it has once it is mended."""

    def by_key(self, key: Sequence[str]) -> Iterator[Step]:
        """A spared row, or a spared deletion, takes the place of all that is older for its key."""
        by_key, by_rank, spared_rows = Merge(key, []), Merge(key, self.expectation.ranks_by), None
        for number, twin in enumerate(self.twins):
            if not (stored := self._stored(twin)) or not (is_spared := self._is_spared(stored)):
                continue
            conditions = [f"({is_spared})"]
            for rival in (replace(stored, stage=self.site.link.name(it.right)) for it in self.twins):
                conditions.append(f"not {rival.is_beaten(by_rank)}")
                # Against its own delivery, a row that was given a later `latest_by` by hand must not win.
                if DELIVERY in by_rank.wins_by:
                    conditions.append(f"not {rival.is_staged(Merge([*key, DELIVERY], []))}")
            rows = f"select * from {stored.table} as t where {' and '.join(conditions)}"
            kept = self.site.keep(f"kept_{number}", rows)
            spared_rows = spared_rows if number else kept.name
            yield kept
            yield from (self._delete(each, _has_key_in(kept.name, by_key)) for each in self.twins)
            yield self._insert(twin, kept.name)
        self.kept += [spared_rows] if spared_rows else []
        if loaded := self.expectation.loaded:
            yield from self._take_census(loaded, key, spared_rows)

    def until_the_next_run(self, pending: Pending, key: Sequence[str]) -> Iterator[Step]:
        twin, by_key = self.twins[0], Merge(key, [])
        if not (stored := self._stored(twin)):
            return
        sending, keys = self._keys_in(pending.rows, stored, key, "pending")
        if pending.deletes:
            current = f" where {VALID_TO} is null" if isinstance(self.site.change, Versions) else ""
            is_there = _has_key_in(f"(select * from {self._right(twin).table}{current})", by_key)(stored)
            keys += (
                f" union all select {', '.join(map(stored.column, key))} from {stored.table} as t where not {is_there}"
            )
        kept = self.site.keep("pending", keys)
        self.kept.append(kept.name)
        is_kept = _has_key_in(kept.name, by_key)
        yield from (*sending, kept, self._delete(twin, is_kept))
        yield self._insert(twin, f"(select * from {stored.table} as t where {is_kept(stored)})")

    def by_delivery(self) -> Iterator[Step]:
        [twin] = self.twins
        if not (stored := self._stored(twin)):
            return
        if self.expectation.spared.shrunk:
            lost = self.site.keep("lost", self._lost_by_the_source(stored, self._right(twin)))
            doubtful = steps.Find(f"select 1 as one from {lost.name} where not is_sure")

            def is_lost(sql: Statements) -> str:
                return f"{sql.fingerprint([*self.compared])} in (select digest from {lost.name} where is_sure)"

            yield lost
            if not self.expectation.spared.may_lose_rows:
                yield from (doubtful, steps.StopIf([doubtful], lambda _: _cannot_tell(twin.real)))
            yield self._delete(twin, is_lost)
            yield self._insert(twin, f"(select * from {stored.table} as t where {is_lost(stored)})")
        marking = self.expectation.spared.marking
        if is_spared := self._is_spared(stored):
            is_marked = f" and {stored.column(marking.column)} is not null" if marking else ""
            yield self._insert(twin, f"(select * from {stored.table} as t where ({is_spared}){is_marked})")
        if marking:
            unmarked = Unmarked(self.site, stored, self._right(twin), marking, self.compared)
            yield from unmarked.spare(twin.right, blocks=not self.expectation.spared.may_lose_rows)

    def with_parents(self, change: Children, parent: "Sparing") -> Iterator[Step]:
        """A parent that is spared keeps its children, and so does one whose children alone are no longer given."""
        [twin], parents = self.twins, parent._right(parent.twins[0])
        stored, own = self._stored(twin), self._right(twin)

        def has_parent_in(rows: str) -> Callable[[Statements], str]:
            return lambda sql: sql.is_in(rows, change.parent_key, parents, change.key)

        spared = [*parent.kept]
        if stored and (is_spared := self._is_spared(stored)):
            pairs = zip(change.parent_key, change.key, strict=True)
            key = ", ".join(f"t.{own.column(mine)} as {parents.column(its)}" for mine, its in pairs)
            spared.append(f"(select distinct {key} from {stored.table} as t where {is_spared})")
        for rows in spared:
            yield self._delete(twin, has_parent_in(rows))
            if stored:
                yield self._insert(twin, f"(select * from {stored.table} as t where {has_parent_in(rows)(stored)})")
        yield self._delete(twin, lambda sql: f"not {has_parent_in(parents.table)(sql)}")
        yield from self._protect_unmarked(self.compared)

    def _take_census(self, loaded: Loaded, key: Sequence[str], spared_rows: str | None) -> Iterator[Step]:
        right, stored, census = self._right(self.twins[0]), self._stored(self.twins[0]), None
        sending, keys = self._keys_in([loaded.keys] if loaded.keys else [], right, key, "loaded")
        listed = self.site.keep("loaded", keys or f"select * from {right.table} as t where false")
        self.loaded_rows = recount(right, key, listed.name)
        yield from (*sending, listed, self.loaded_rows)
        if stored and loaded.rows is not None:
            census = Census(stored, right, key, loaded.rows, listed.name)
        # Where a spared row may outrank the sources' row, not only a key that they lack can be lost.
        yield from self._protect_unmarked(self.compared if self.expectation.ranks_by else key, census)
        if census and spared_rows and loaded.blocks_on_more:
            yield from refuse_surplus(self.site.table, census.surplus(spared_rows))
        elif census and spared_rows:
            self.surplus = steps.Figures(census.surplus(spared_rows))
            yield self.surplus

    def _keys_in(
        self, batches: Sequence[Rows], stored: Statements, key: Sequence[str], purpose: str
    ) -> tuple[list[Step], str]:
        """The steps that send these rows, and a query for their keys in the table's types."""
        sent: list[Step] = []
        queries = []
        for number, rows in enumerate(batches):
            sending, stage, types = self.site.stage(rows, f"{purpose}_{number}")
            values = (f"{stored.beside(stage, types).value(it)} as {stored.column(it)}" for it in key)
            sent.append(sending)
            queries.append(f"select {', '.join(values)} from {stage} as s")
        return sent, " union all ".join(queries)

    def _protect_unmarked(self, columns: Collection[str], census: Census | None = None) -> Iterator[Step]:
        """Without a census, a load may have written any of them."""
        spared, twin = self.expectation.spared, self.twins[0]
        if (marking := spared.marking) and not spared.may_lose_rows and (stored := self._stored(twin)):
            going = unmarked_and_wrong(stored, self._right(twin), columns, marking)
            remedy = (
                "Delete those that were added by hand. "
                f"In the others, set it to '{marking.stand_in}', in a new text column if it was dropped"
            )
            yield from refuse_unmarked(twin.real, marking, census.maybe_loaded(going) if census else going, remedy)

    def _lost_by_the_source(self, stored: Statements, right: Statements) -> str:
        """A query for the digests of the rows that shrunk deliveries have only in the table.

        If a delivery's stored and missing rows are together more than it had brought, some were edited or added,
        and none of them `is_sure`.
        """
        shrunk, compared = self.expectation.spared.shrunk, [*self.compared]
        place = " ".join(f"when {stored.is_erased(erase)} then {at}" for at, (erase, _) in enumerate(shrunk))
        brought = " ".join(f"when {at} then {count}" for at, (_, count) in enumerate(shrunk))
        both = " union all ".join(
            f"select case {place} end as delivery, {sql.fingerprint(compared)} as digest, {is_stored} as stored, "
            f"{1 - is_stored} as given from {sql.table} as t where {is_among(sql, [it for it, _ in shrunk])}"
            for sql, is_stored in ((stored, 1), (right, 0))
        )
        counts = f"select delivery, digest, sum(stored) as stored, sum(given) as given from ({both}) as b group by 1, 2"
        totals = f"select c.*, sum(greatest(stored, given)) over (partition by delivery) as total from ({counts}) as c"
        is_sure = f"total <= case delivery {brought} end"
        return f"select digest, {is_sure} as is_sure from ({totals}) as d where stored > given"

    def _is_spared(self, sql: Statements) -> str:
        spared = self.expectation.spared
        conditions = [is_among(sql, spared.among)] if spared.among else []
        conditions += [] if spared.all_but is None else [f"({is_among(sql, spared.all_but)}) is not true"]
        conditions += [f"{sql.column(DELIVERY)} is not null"] if spared.all_tagged else []
        return " or ".join(conditions)

    def _right(self, twin: Twin) -> Statements:
        return as_it_is(self.site.link, self.site.statements, twin.right)

    def _stored(self, twin: Twin) -> Statements | None:
        """The real table's rows in the private one's columns and types. None if there is no such table."""
        sql, link = self._right(twin), self.site.link
        if not (stored := link.columns(twin.real)):
            return None
        values = []
        for name, kind in sql.shape.types.items():
            column = sql.dialect.quote(name)
            value = column if stored.get(name) == kind else sql.cast(column if name in stored else "null", kind)
            values.append(f"{value} as {column}")
        return replace(sql, table=f"(select {', '.join(values)} from {link.name(twin.real)})")

    def _delete(self, twin: Twin, condition: Callable[[Statements], str]) -> Step:
        sql = self._right(twin)
        return delete_where(Known(twin.right, sql.shape.types, sql, ()), condition)

    def _insert(self, twin: Twin, rows: str) -> Step:
        return steps.Transfer(twin.right, replace(self._right(twin), stage=rows))


def _cannot_tell(table: Table) -> Blocked:
    return Blocked(
        f"Some windows of {table} have lost rows in their sources, and differ in other ways too. "
        "A repair cannot tell the lost rows from the wrong ones.",
        hint="Put the lost rows back. Or add --allow-shrink, which leaves those windows only what the sources give.",
    )


def _has_key_in(rows: str, by_key: Merge) -> Callable[[Statements], str]:
    return lambda sql: replace(sql, stage=rows).is_staged(by_key)
