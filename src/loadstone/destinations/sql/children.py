"""Compiles the replacement of some parents' children, for `publisher`."""

from dataclasses import replace

from loadstone.destinations.sql import refusals, steps
from loadstone.destinations.sql.compiler import Program, Tally, define, erasing
from loadstone.destinations.sql.known import Known
from loadstone.destinations.sql.site import Site, as_it_is, delete_where
from loadstone.destinations.sql.statements import Statements
from loadstone.errors import Blocked
from loadstone.ports.keyed_writes import Children
from loadstone.ports.writes import Merge


def compile_children(change: Children, site: Site, at_first: steps.Count | None) -> tuple[Program, Known]:
    """`at_first` has counted the table before the parent's change, if a foreign key carries that one's deletes here."""
    if not change.rows.columns:
        return _of_orphans(change, site, at_first)
    sending, stage, types = site.stage(change.rows)
    known, (parent, merge, deletions) = site.look_up(stage, types), site.earlier[change.parent]
    sql, key = known.sql, ", ".join(f"t.{parent.sql.column(name)}" for name in change.key)
    # Once the parents are merged, a staged one has won if the stored row is no newer than it.
    winners = (
        f"{parent.sql.matched(merge)} where {parent.sql.wins(merge)}" if merge else f"from {parent.sql.table} as t"
    )
    placed = site.keep("parents", f"select distinct {key} {winners}")

    def has_parent_in(table: str, child: Statements) -> str:
        return child.is_in(table, change.parent_key, parent.sql, change.key)

    is_placed = " and ".join(
        sql.equal(sql.value(own), f"p.{parent.sql.column(its)}", sql.type_of(own))
        for own, its in zip(change.parent_key, change.key, strict=True)
    )
    has_place = f"exists (select 1 from {placed.name} as p where {is_placed})"
    insert = steps.Transfer(known.table, replace(sql, stage=f"(select * from {stage} as s where {has_place})"))
    superseded = steps.Count(f"select 1 as one from {stage} as s where not {has_place}")
    replaced = delete_where(known, lambda child: has_parent_in(placed.name, child))

    def is_orphan(child: Statements) -> str:
        """Of large tables, only the parents that the load has deleted are looked for."""
        if not all(it.table in site.link.looked_up for it in (known, parent)):
            return f"not {has_parent_in(parent.sql.table, child)}"
        if not (deletions and merge):
            return "false"
        named = ", ".join(f"{deletions.value(it)} as {parent.sql.column(it)}" for it in change.key)
        return has_parent_in(
            f"(select {named} from {deletions.stage} as s where not {deletions.is_stored(merge)})", child
        )

    orphans = delete_where(known, is_orphan)
    before, after = (replace(site, recorded_size=None) if at_first else site).sizes()
    emptying = erasing(known, change.erase, None)
    program = [
        *define(change, known),
        sending,
        *refusals.misfits(change, sql),
        before,
        *filter(None, [emptying]),
        placed,
    ]
    if change.keeps_others and known.stored:
        program += refusals.parentless(change, sql)
    if change.doubt:
        by_parent = Merge(change.parent_key, [])
        stays = f"exists (select 1 from {stage} as s where {sql.same_key(by_parent)} and {sql.is_same(by_parent)})"
        going = f"select * from {sql.table} as t where {has_parent_in(placed.name, sql)} and not {stays}"
        program += refusals.doubted(going, change.doubt)
    program += [*steps.in_bulk([replaced, orphans, insert, superseded], known.table, parent.table), after]
    tallies = [Tally(replaced, "deleted"), Tally(orphans, "deleted"), Tally(superseded, "superseded")]
    tallies += _cascaded(at_first, before)
    return Program(program, insert, emptying, tallies=tallies, sizes=(at_first or before, after)), known


def _of_orphans(change: Children, site: Site, at_first: steps.Count | None) -> tuple[Program, Known]:
    known, parent = site.look_up("", {}), site.earlier[change.parent][0].sql
    if lacking := {it.lower() for it in change.parent_key} - {it.lower() for it in known.stored}:
        raise Blocked(
            f"{change.table} has no column `{min(lacking)}` yet, by which to find the children of deleted parents.",
            hint="Rebuild it with --full-refresh, once the children's file is there.",
        )
    known = replace(known, sql=as_it_is(site.link, site.statements, known.table))
    orphans = delete_where(known, lambda it: f"not {it.is_in(parent.table, change.parent_key, parent, change.key)}")
    before, after = (steps.Count(f"select 1 as one from {known.sql.table}") for _ in range(2))
    program = [before, *refusals.parentless(change, known.sql), orphans, after]
    return Program(
        program, None, orphans, tallies=_cascaded(at_first, before), sizes=(at_first or before, after)
    ), known


def _cascaded(at_first: steps.Count | None, before: steps.Count) -> list[Tally]:
    return [Tally(at_first, "deleted"), Tally(before, None, takes_from="deleted")] if at_first else []
