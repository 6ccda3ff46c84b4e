"""Commits all tables and their ledger entries in one transaction, and then writes the files."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from datetime import date
from fnmatch import fnmatchcase
from functools import partial

from loadstone.errors import Failed, LoadstoneError, Problem, counted
from loadstone.ledger import Amendment
from loadstone.ledger.origin import stale
from loadstone.modes import past_windows
from loadstone.modes.base import Planned, Unchanged
from loadstone.modes.plan import Plan
from loadstone.modes.targets import Target
from loadstone.ports.publishing import Effect, LedgerMoved, Publication, TargetState
from loadstone.ports.writes import RivalsMayReturn
from loadstone.records import RunRecord
from loadstone.spec import templates
from loadstone.spec.lineage import Flow
from loadstone.spec.outputs import Kind
from loadstone.steps.journal import StoreKeeper
from loadstone.steps.rehearsal import rehearse
from loadstone.steps.staged_run import StagedRun
from loadstone.steps.undone import refuse_what_was_undone
from loadstone.windows import Window, joined
from loadstone.workspace import manifests
from loadstone.workspace.manifests import Heads, Manifest
from loadstone.workspace.retention import clean_store
from loadstone.workspace.run import Run
from loadstone.workspace.workspace import Outlet

Outcome = tuple[StagedRun, str, Planned | Unchanged]
"""A run, one of its outputs, and what is to become of that."""
_MOST_REPLANS = 100


def load(run: Run) -> RunRecord:
    [record] = load_together([run])
    return record


def load_together(runs: Sequence[Run]) -> list[RunRecord]:
    """Publish several runs of one pipeline, oldest window first, in one transaction. A full refresh needs that."""
    try:
        last = _load_step(runs)
        records = [each.update_record() for each in runs]
    except KeyboardInterrupt:
        for each in runs:  # one whose step has ended must not pass for killed
            with suppress(OSError, LoadstoneError):
                each.update_record()
        raise
    last.clear_away()
    clean_store(runs[-1].store, runs[-1].job)
    return records


def _load_step(runs: Sequence[Run]) -> StagedRun:
    """Gives the last run."""
    with ExitStack() as steps:
        attempts = [steps.enter_context(it.step(manifests.LOAD, Manifest())) for it in runs]
        staged = [*map(StagedRun.of, attempts)]
        if mirror := runs[-1].job.pipeline.mirror:
            from loadstone.steps.mirrored_run import MirroredRun

            staged[-1] = MirroredRun.around(staged[-1], mirror)
        outlets = [*map(staged[-1].outlet_for, runs[-1].workspace.outlets)]
        for later in outlets[1:]:
            _plan(later, staged)  # what would refuse a file must do so before the tables change
        for outlet in outlets:
            with outlet.destination.staying_connected():
                _publish(outlet, staged, is_last=outlet is outlets[-1])
    return staged[-1]


def _publish(outlet: Outlet, runs: Sequence[StagedRun], *, is_last: bool) -> None:
    """The destination applies a plan only if the ledger is still as the plan saw it. Otherwise it is made anew."""
    request = runs[-1].request
    for _ in range(_MOST_REPLANS):
        try:
            publication, outcomes = _plan(outlet, runs)
            if publication.changes and not request.dry_run:
                publication = StoreKeeper(outlet, publication, outcomes).publication()
            note = partial(_note, outlet, runs, publication, outcomes, is_last)
            if request.dry_run and request.shows_difference:
                note(rehearse(outlet, publication, runs))
            else:
                _commit(outlet, publication, note, dry_run=request.dry_run)
        except LedgerMoved:
            continue
        except RivalsMayReturn:
            runs = [replace(it, reopens_rivals=True) for it in runs]
            continue
        return
    raise Failed("Other runs kept loading the same outputs first.", hint="Run fewer of them at a time.")


def _commit(
    outlet: Outlet, publication: Publication, note: Callable[[Sequence[Effect]], None], *, dry_run: bool
) -> None:
    """Ctrl-C, which DuckDB turns into an error, may come too late to stop the commit. The ledger tells."""
    done: list[Effect] | None = None
    try:
        done = outlet.destination.publish(publication, dry_run=dry_run) if publication.has_work else []
        note(done)
    except (Exception, KeyboardInterrupt) as error:
        if done is None and not (publication.effects and _is_in_the_ledger(outlet, publication)):
            raise
        note(publication.effects if done is None else done)
        if isinstance(error, KeyboardInterrupt):
            raise


def _is_in_the_ledger(outlet: Outlet, publication: Publication) -> bool:
    with suppress(LoadstoneError):
        for name, state in outlet.destination.survey([*publication.ledger], heads_only=True).items():
            if state.entry.head and state.entry.head.revision == publication.ledger[name].table_head.revision:
                return True
    return False


def _note(
    outlet: Outlet,
    runs: Sequence[StagedRun],
    publication: Publication,
    outcomes: Sequence[Outcome],
    is_last: bool,
    done: Sequence[Effect],
) -> None:
    """Puts a commit into the runs' manifests. If that is interrupted, it may be done again."""
    effects = {id(change): effect for change, effect in zip(publication.changes, done, strict=True)}
    for run, name, outcome in outcomes:
        if isinstance(outcome, Planned):
            run.note_effect(name, effects[id(outcome.change)])
        else:
            run.note_unchanged(name, outcome.reason)
    if runs[-1].request.full_refresh:
        runs[-1].note_warnings(_deliveries_gone(runs[-1], outlet, publication))
    if is_last:
        # The last run has not ended well without its `then` steps.
        for run in runs[:-1] if runs[-1].attempt.run.job.pipeline.then else runs:
            run.attempt.is_done = True


def _plan(outlet: Outlet, runs: Sequence[StagedRun]) -> tuple[Publication, list[Outcome]]:
    request = runs[-1].request
    needs_all = request.adopt or request.full_refresh or request.stale
    states = outlet.survey(adopting=request.adopt) if needs_all else outlet.survey_near(request.window)
    runs = [*runs[:-1], runs[-1].against(states)]
    plan = Plan(outlet.targets.values(), states, request.consent, runs[-1].begun.recipes)
    outcomes = [
        (runs[-1], it.leader.name, plan.empty(runs[-1].load_of(it.leader.name, it))) for it in _left_out(outlet, runs)
    ]
    staged = {name for run in runs for name in run.outputs}
    outcomes += [
        (run, name, outcome)
        for run in runs
        for name, target in outlet.targets.items()
        # `warehouse_sql` reads whole tables, so it is built once, after the last window.
        if run is runs[-1] or target.leader.output.kind is not Kind.WAREHOUSE_SQL
        if (outcome := _outcome(plan, staged, run, name, target, states[target.name]))
    ]
    publication = plan.publication()
    if publication.changes:
        refuse_what_was_undone(states, runs)
    if request.full_refresh and publication.ledger:
        # A refresh erases all rows, so it would lose those of a run that committed after it began.
        for name, target in outlet.targets.items():
            then, now = runs[0].begun.ledger.get(name, Heads()).head, plan.admitted(target.name).head
            if (then and then.revision) != (now and now.revision) and target.name not in outlet.copies:
                raise stale(f"the table {target.name}")
    return publication, outcomes


def _outcome(
    plan: Plan, staged: set[str], run: StagedRun, name: str, target: Target, state: TargetState
) -> Planned | Unchanged | None:
    """`staged` are the outputs that any run of the commit has."""
    if name not in run.outputs:
        if not target.leader.parent:
            return None
        return plan.skip(run.load_of(name, target), comes_later=name in staged)
    load, request = run.load_of(name, target), run.request
    is_spared = name in request.spared or (
        request.is_following and past_windows.is_past(run.attempt.run.job, load, target.held(state))
    )
    # Children change if their parent does.
    return plan.spare(load) if is_spared and not load.flow.parent else plan.add(load)


def _left_out(outlet: Outlet, runs: Sequence[StagedRun]) -> list[Target]:
    """The tables of a refresh for which a `when` was false in every window that had data."""
    if not runs[-1].request.full_refresh:
        return []
    return [
        target
        for name, target in outlet.targets.items()
        if name == target.leader.name and target.leader.output.kind is Kind.TABLE
        if target.leader.keeps_each_window and target.leader.reach.delivers_windows
        if not any(flow.name in run.outputs for run in runs for flow in target.flows)
        if any(not any(run.sources[it].sources[it].skipped for it in target.leader.sources) for run in runs)
    ]


def _deliveries_gone(run: StagedRun, outlet: Outlet, publication: Publication) -> Iterator[Problem]:
    sources = run.attempt.run.job.pipeline.sources
    flows = {target.name: target.leader for target in outlet.targets.values()}
    for table, amendment in publication.ledger.items():
        held = publication.expected[table].entry.deliveries
        # Where a path's new content only adds to its old, reading the path again does not bring the old back.
        adds = any(sources[name].changed_file_is == "new_delivery" for name in flows[table].sources)
        paths = set() if adds else {each.path for each in amendment.put.values()}
        dated = _dated_files(flows[table], amendment)
        days = {day for each in amendment.put.values() for day in each.window.days}
        stretches = joined(each.window for each in amendment.put.values())
        gone = sorted(
            each.path or each.id
            for each in map(held.__getitem__, amendment.drop)
            if not (each.path in paths if each.path else _was_read(each.window, days, stretches))
            if not (each.path and any(fnmatchcase(each.path, it) for it in dated))
        )
        if (before := publication.expected[table].entry.head) and amendment.head:
            gone += [it.path for it in before.in_place_of_cursor if it not in amendment.head.in_place_of_cursor]
        if gone and flows[table].mode.accumulates(flows[table]):
            message = f"{table} was rebuilt without {counted(len(gone), 'earlier delivery', 'earlier deliveries')}"
            yield Problem(f"{message}, such as {gone[0]}.", "If they are still wanted, put them back and load them.")


def _dated_files(flow: Flow, amendment: Amendment) -> set[str]:
    """The patterns of the files that windows were read from, which `only_new` may have loaded before an edit."""
    paths = [it for it in flow.paths if templates.window_names(it)]
    windows = (it.window for it in amendment.put.values() if not (it.path or it.stand_ins))
    return {name for window in windows for path in paths for name in templates.render_each_day(path, window)}


def _was_read(window: Window, days: set[date], stretches: list[Window]) -> bool:
    """A change of schedule or zone gives the same time other windows."""
    return days.issuperset(window.days) if window.whole_days else any(each.covers(window) for each in stretches)
