"""Compiles a merge that also deletes keys, for `publisher`.

A key is either in the table or in its companion, which keeps the rank of each deletion. Staged rows are merged into the
one and staged deletions into the other, and where a key is then in both, the newer of the two stays.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Literal

from loadstone.destinations.sql import refusals, steps
from loadstone.destinations.sql.compiler import Program, Tally, compile_write
from loadstone.destinations.sql.known import Known
from loadstone.destinations.sql.site import Site, delete_where
from loadstone.destinations.sql.statements import Statements
from loadstone.destinations.sql.steps import Step
from loadstone.errors import Problem, counted
from loadstone.ports.keyed_writes import Deleting, Memory, Missing
from loadstone.ports.writes import Everything, Merge, Write
from loadstone.rows.staged import DELIVERY, Rows


def compile_deleting(change: Deleting, site: Site) -> tuple[Program, Known]:
    sending, stage, types = site.stage(change.rows)
    known = site.look_up(stage, types)
    before, after = site.sizes()
    ahead: list[Step] = []
    behind: list[Step] = []
    tallies: list[Tally] = []
    if change.missing and change.merge and known.stored:
        *looking, gone = _delete_missing(change.missing, change.merge, known, site)
        ahead += steps.in_bulk([*looking, gone])
        tallies.append(Tally(gone, "deleted"))
    if change.deletions:
        ahead_too, behind, of_deletions = _delete_marked(change, change.deletions, known, site)
        ahead += ahead_too
        tallies += of_deletions
    sizes = None if change.merge and change.merge.is_exact else (before, after)  # a mirror knows its table's
    if sizes:
        ahead, behind = [before, *ahead], [*behind, after]
    program = compile_write(change, known, sending.name, once_staged=ahead)
    marked = known.sql.beside(*site.stage(change.deletions, "deletions")[1:]) if change.deletions else None
    return replace(program, steps=[*program.steps, *behind], tallies=tallies, sizes=sizes, deletions=marked), known


def _delete_missing(missing: Missing, merge: Merge, known: Known, site: Site) -> Iterator[Step]:
    """The last step deletes."""
    stages = [(known.sql.stage, known.sql.staged_types)]
    if missing.others:
        sending, stage, types = site.stage(missing.others, "keys")
        stages.append((stage, types))
        yield sending

    def is_missing(sql: Statements) -> str:
        return " and ".join(f"not {sql.beside(*each).is_staged(merge)}" for each in stages)

    if missing.doubt:
        key = ", ".join(map(known.sql.column, merge.key))
        yield from refusals.doubted(
            f"select {key} from {known.sql.table} as t where {is_missing(known.sql)}", missing.doubt
        )
    yield delete_where(known, is_missing)


def _delete_marked(
    change: Deleting, deletions: Rows, known: Known, site: Site
) -> tuple[list[Step], list[Step], list[Tally]]:
    """The steps before the merge and after it."""
    sending, stage, types = site.stage(deletions, "deletions")
    merge, marked = Merge(change.key, change.merge.wins_by if change.merge else []), known.sql.beside(stage, types)
    beaten = delete_where(known, lambda sql: sql.beside(stage, types).is_beaten(merge))
    lost = steps.Count(f"select 1 as one from {stage} as s where {marked.is_stored(merge)}")
    standing = steps.Count(f"select 1 as one from {stage} as s where not {marked.is_stored(merge)}")
    ahead: list[Step] = [sending, *refusals.misfits(change, marked), *_unranked(change, merge, marked, "s")]
    # A deletion would miss a row that is stored under its old key.
    ahead += [*(refusals.new_beside_respelt(marked, change.merge) if change.merge else ()), beaten]
    if change.merge and change.merge.is_exact:  # a mirror's deletions are keys that none of its rows has
        return ahead, [], [Tally(beaten, "deleted")]
    tallies = [Tally(beaten, "deleted"), Tally(lost, "superseded"), Tally(standing, "deletions")]
    if not change.memory:
        return ahead, [lost, standing], tallies
    *remembering, revived = _remember(change, deletions, merge, known, site.companion(change.memory, stage, types))
    return ahead, [*remembering, revived, lost, standing], [*tallies, Tally(revived, "superseded", "inserted")]


def _remember(change: Deleting, deletions: Rows, merge: Merge, known: Known, companion: Known) -> Iterator[Step]:
    """The last step takes out again the staged rows that a remembered deletion has beaten."""
    is_new = change.memory is Memory.NEW
    rows_types: Mapping[str, str] = {name: known.sql.staged_types[name] for name in deletions.columns}
    write = Write(
        change.output,
        str(companion.table),
        deletions,
        erase=Everything() if is_new else change.erase,
        merge=None if is_new else merge,
        reshape=is_new,
    )
    outlived = delete_where(companion, lambda sql: sql.beside(known.sql.stage, rows_types).is_beaten(merge))
    # What is rebuilt comes oldest first, and so meets the deletions before they have their new values.
    is_judged = not (is_new or change.is_redone)
    checks = _unranked(change, merge, companion.sql.beside(known.sql.stage, rows_types), "t") if is_judged else []
    yield from compile_write(write, companion, None, once_staged=[*checks, outlived]).steps
    for one, other in ((companion, known), (known, companion)):
        yield _delete_if_in_both(one, other, merge)


def _unranked(change: Deleting, merge: Merge, sql: Statements, deletions: Literal["s", "t"]) -> list[Step]:
    """Blocks if a deletion that came after a row loses to it, only for lack of a `latest_by`.

    `deletions` tells whether they are the staged or the stored side of `sql`.
    """
    if not merge.wins_by or (latest := merge.wins_by[0]) == DELIVERY:
        return []
    staged, stored = sql.value(latest), f"t.{sql.column(latest)}"
    is_later = sql.wins(replace(merge, wins_by=merge.wins_by[1:]))
    doubts = {
        "s": f"{staged} is null and {stored} is not null and {is_later}",
        "t": f"{stored} is null and {staged} is not null and ({is_later}) is not true",
    }
    key = ", ".join(f"t.{sql.column(name)}" for name in merge.key)
    return refusals.doubted(
        f"select {key} {sql.matched(merge)} where {doubts[deletions]}",
        lambda count: Problem(
            f"{change.table} would have {counted(count, 'key')} whose deletion came last, but has no `{latest}`.",
            f"Give deletions a `{latest}` in the query, as with coalesce({latest}, deleted_at). "
            "If some are loaded already, rebuild them with `backfill --stale`.",
        ),
    )


def _delete_if_in_both(one: Known, other: Known, merge: Merge) -> Step:
    """Only the keys that were just merged into `one` can be in both."""
    return delete_where(
        one, lambda sql: f"{sql.is_staged(merge)} and {sql.is_in(other.sql.table, merge.key, other.sql)}"
    )
