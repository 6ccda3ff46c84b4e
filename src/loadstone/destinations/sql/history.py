"""Compiles a load into a history, for `publisher`.

The delivery is noted in the companion. Then the versions of each key that it touches are derived anew, and only those
that differ are written, so that the others keep the values of columns that the user has added.
"""

from collections.abc import Iterator
from dataclasses import replace

from loadstone.destinations.sql import refusals, steps
from loadstone.destinations.sql.compiler import Program, Tally, define, erasing
from loadstone.destinations.sql.known import Known
from loadstone.destinations.sql.sightings import INSTANT, IS_NEW, OWN_COLUMNS, Sightings
from loadstone.destinations.sql.site import Site, delete_where
from loadstone.destinations.sql.statements import Statements
from loadstone.destinations.sql.steps import Step
from loadstone.destinations.sql.timeline import IS_FIRST, IS_LAST, LACKED_AT, Timeline
from loadstone.ports.keyed_writes import IS_DELETION, SEEN_FROM, VALID_FROM, VALID_TO, Memory, Versions
from loadstone.ports.writes import Everything, Merge


def compile_versions(change: Versions, site: Site) -> tuple[Program, Known]:
    dialect, (sending, stage, staged) = site.link.dialect, site.stage(change.rows)
    companion = site.companion(
        change.memory, stage, staged | {it: dialect.type_of(kind) for it, kind in OWN_COLUMNS.items()}
    )
    sightings = Sightings(change, site, companion, staged)
    ever_given = {name for names in change.column_sets for name in names}
    all_columns = {**companion.stored, **companion.sql.shape.types}
    columns = {name: kind for name, kind in all_columns.items() if name.lower() in ever_given}
    # A column that is no longer given, and that the user has dropped, stays away. It still tells versions apart.
    wanted = {*change.column_sets[change.column_set], *map(str.lower, site.link.columns(site.table))}
    shown = {name: kind for name, kind in columns.items() if name.lower() in wanted}
    derivation = _Derivation(sightings, columns, shown)
    known = derivation.known
    before, after = site.sizes(f"{VALID_TO} is null", derivation.growth())
    is_new = change.memory is Memory.NEW
    forgetting = erasing(companion, Everything(), None) if is_new else None
    emptying = erasing(known, change.erase, None)
    remembering, checking = _erasure(change, known, site)
    program = [
        *remembering,
        *define(replace(change, table=str(companion.table), reshape=is_new), companion),
        *define(change, known),
        sending,
        *refusals.misfits(change, sightings.given),
        before,
        *filter(None, [forgetting, emptying]),
        *steps.in_bulk(
            [*_respelt(change, known, sightings), *sightings.steps(), *derivation.steps()], known.table, companion.table
        ),
        after,
    ]
    return Program(
        program,
        None,
        emptying,
        tallies=derivation.tallies,
        sizes=(before, after),
        touched=sightings.difference,
        at_last=checking,
    ), known


class _Derivation:
    def __init__(self, sightings: Sightings, all_columns: dict[str, str], columns: dict[str, str]) -> None:
        """`all_columns` are those that deliveries have had, and `columns` those of them that the table is to have."""
        change, site, companion = sightings.change, sightings.site, sightings.companion.sql
        self._sightings, self._change, self._by_key = sightings, change, Merge(change.key, [])
        touched = f"select * from {self._of_touched_keys(companion)}"
        self._timeline = site.keep("timeline", Timeline(change, sightings.given, all_columns).query(touched))
        instant = companion.dialect.type_of(INSTANT)
        versions = f"(select * from {self._timeline.name} where {IS_LAST} and not {IS_DELETION})"
        self.known = site.look_up(versions, columns | {VALID_FROM: instant, VALID_TO: instant})
        stored = ", ".join(map(self.known.sql.column, self.known.sql.staged_types))
        self._former = site.keep("former", f"select {stored} from {self._of_touched_keys(self.known.sql)}")
        self._outcomes = site.keep("outcomes", self._outcome_of_each_new_row(columns))
        self.tallies = [*self._tallies()]

    def steps(self) -> Iterator[Step]:
        change, known, sql = self._change, self.known, self.known.sql
        by_start, former = Merge([*change.key, VALID_FROM], []), replace(sql, table=self._former.name)
        yield self._timeline
        if change.doubtful:
            instants = ", ".join(map(sql.dialect.literal, change.doubtful))
            key = ", ".join(f"{sql.value(name)} as {sql.column(name)}" for name in change.key)
            ended = f"{VALID_TO} = {LACKED_AT} and {LACKED_AT} in ({instants})"
            yield from refusals.doubted(f"select {key}, {VALID_TO} from {sql.stage} as s where {ended}", change.doubt)
        yield from refusals.misfits(change, sql, were_sent=False)
        yield from (self._former, self._outcomes, *dict.fromkeys(tally.step for tally in self.tallies))
        outdated = f"(select * from {former.table} as t where not {former.is_staged(by_start)})"
        yield delete_where(
            known,
            lambda it: (
                f"exists (select 1 from {outdated} as o where {it.same_as('o', by_start.key, sql, by_start.key)})"
            ),
        )
        differs = f" and ({sql.is_same(by_start)}) is not true"
        yield steps.Amend(known.table, sql.update_known(by_start, differs), adds=False, is_own=known.is_own)
        adding = f"{sql.insert()} where not {former.is_stored(by_start)}"
        wrong = f"select 1 as one from {sql.stage} as s left join {sql.table} as t on {sql.same_key(by_start)} where "
        wrong += f"t.{VALID_FROM} is null or ({sql.alike(f't.{VALID_TO}', f's.{VALID_TO}', '')}) is not true"
        yield steps.Amend(known.table, adding, adds=True, undone=wrong, is_own=known.is_own)

    def growth(self) -> str:
        """A query for how many more current versions there are after the steps."""
        rows = self.known.sql.stage, self._former.name
        return "select " + " - ".join(f"(select count(*) from {it} as v where {VALID_TO} is null)" for it in rows)

    def _of_touched_keys(self, sql: Statements) -> str:
        key, sightings = self._change.key, self._sightings
        is_touched = sql.is_in(sightings.difference.name, key, sightings.given)
        return f"{sql.table} as t" + ("" if self._change.rederives_all else f" where {is_touched}")

    def _outcome_of_each_new_row(self, columns: dict[str, str]) -> str:
        sightings, sql, given = self._sightings, self.known.sql, self._sightings.given
        is_its_sighting = replace(given, t="s").same_as("d", sightings.identity.key, given, sightings.identity.key)
        if sighting := self._change.sighting:
            is_its_sighting += f" and s.{SEEN_FROM} = {sql.dialect.literal(sighting.at)}"
        is_same = sql.beside(sql.stage, columns).is_same(self._by_key)
        return (
            f"select case when s.{VALID_FROM} is null then 'superseded' when s.{IS_DELETION} then 'deletions' "
            f"when s.{IS_FIRST} and t.{VALID_FROM} is null then 'inserted' "
            f"when s.{IS_LAST} and ({is_same}) is not true then 'updated' else 'unchanged' end as outcome "
            f"from {sightings.difference.name} as d left join {self._timeline.name} as s on {is_its_sighting} "
            f"left join {self._former.name} as t on {sql.same_key(Merge([*self._change.key, VALID_FROM], []))} "
            f"where d.{IS_NEW}"
        )

    def _tallies(self) -> Iterator[Tally]:
        sightings, sql = self._sightings, self.known.sql
        outcomes = ("inserted", "updated", "unchanged", "superseded", "deletions")
        counts = (f"count(case when outcome = '{it}' then 1 end) as {sql.dialect.quote(it)}" for it in outcomes)
        counting = steps.Figures(f"select {', '.join(counts)} from {self._outcomes.name}")
        yield from (Tally(counting, it, figure=it) for it in outcomes)
        is_noted = replace(sightings.given, table=sightings.difference.name).is_stored(sightings.identity)
        seen_again = f"select 1 as one from {sightings.given.stage} as s where not {is_noted}"
        if IS_DELETION in sightings.staged_types:
            yield Tally(steps.Count(f"{seen_again} and s.{IS_DELETION}"), "deletions")
            seen_again += f" and not s.{IS_DELETION}"
        yield Tally(steps.Count(seen_again), "unchanged")
        current = f"(select * from {sql.stage} as s where {VALID_TO} is null)"
        is_current = replace(sql, stage=current).is_staged(self._by_key)
        closed = f"select 1 as one from {self._former.name} as t where t.{VALID_TO} is null and not {is_current}"
        yield Tally(steps.Count(closed), "deleted")


def _respelt(change: Versions, known: Known, sightings: Sightings) -> list[Step]:
    given = sightings.given
    current = f"(select * from {known.sql.table} where {VALID_TO} is null)"
    keys = known.sql.beside(given.stage, {it: given.staged_types[it] for it in map(given.source, change.key)})
    if change.may_be_respelt:
        return refusals.respelt(change, replace(keys, table=current), Merge(change.key, []))
    return refusals.new_beside_respelt(keys, change.merge) if change.merge else []


def _erasure(change: Versions, known: Known, site: Site) -> tuple[list[Step], list[Step]]:
    """The steps before a refresh and after it. Keys are compared as text, since a refresh may change their type."""
    if not ((erasure := change.erasure) and VALID_FROM in known.stored):
        return [], []
    sql, count = known.sql, "_loadstone_versions"
    key = [sql.column(name) for name in erasure.key]
    values, names = [f"{sql.cast(it, sql.dialect.text_type)} as {it}" for it in key], [*key, VALID_FROM]
    timed = f"select {', '.join([*values, VALID_FROM])} from {sql.table} where {VALID_FROM} is not null"
    starts = f"select {', '.join(names)}, count(*) as {count} from ({timed}) as v group by {', '.join(names)}"
    before = site.keep("starts", starts)
    lost = (
        f"select {', '.join(f'b.{it}' for it in names)} from {before.name} as b left join ({starts}) as a "
        f"on {' and '.join(f'a.{it} = b.{it}' for it in names)} where coalesce(a.{count}, 0) < b.{count}"
    )
    return [before], refusals.doubted(lost, lambda _: erasure.problem)
