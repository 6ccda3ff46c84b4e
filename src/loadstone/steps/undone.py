"""Keeps what was undone from coming back by itself: `undo` leaves marks in the ledger, and `load` heeds them."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

from loadstone import commands
from loadstone.errors import Blocked
from loadstone.ledger import LastLoad, Undone
from loadstone.ledger.intake import Arrival
from loadstone.ledger.origin import stale
from loadstone.modes.fitting import Staged
from loadstone.ports.publishing import TargetState
from loadstone.rows import engine
from loadstone.spec.mirror import MIRROR
from loadstone.spec.reach import Feed
from loadstone.steps.staged_run import StagedRun
from loadstone.workspace.manifests import BEGIN, TRANSFORM, Begun, Transformed
from loadstone.workspace.run import Attempt, M, Run


def mark_of(run: Run, last: LastLoad, attempt: Attempt[M]) -> Undone | None:
    """What a run had brought. `attempt` is the undo's."""
    begun, built, flows = run.manifest(BEGIN, Begun), run.manifest(TRANSFORM, Transformed), run.job.flows
    if not (begun and begun.request and built):
        return None
    fetch = attempt.fetch_from(run.id)
    rows = {name: it for name, it in built.built.items() if name in built.staged and name in flows}
    digests = {name: it.digest(fetch) for name, it in rows.items() if not built.staged[name].intake}
    window = begun.request.window if any(flows[name].reach.by_window for name in rows) else None
    return Undone(
        run=run.id,
        window=window,
        recipes=begun.recipes,
        journal=last if run.job.pipeline.mirror else None,
        files=sorted({mark for each in _arrivals(built.staged) for mark in each.marks}),
        rows=digests,
        unwindowed={name: it for name, it in digests.items() if window and not flows[name].reach.by_window},
    )


def marks_in(states: Iterable[TargetState]) -> list[Undone]:
    heads = (state.entry.head or state.entry.file_head for state in states)
    return [*{mark.run: mark for head in heads if head for mark in head.undone}.values()]


def marks_against(states: Mapping[str, TargetState], run: StagedRun) -> list[Undone]:
    return [] if run.request.redo else [it for it in marks_in(states.values()) if _is_unedited(it, run.begun)]


def _is_unedited(mark: Undone, begun: Begun) -> bool:
    """A mirror's stored mark may have one more digest, which also changes with Loadstone's version."""
    ignored = {MIRROR: ""} if mark.journal else {}
    return mark.recipes | ignored == begun.recipes | ignored


def refuse_what_was_undone(states: Mapping[str, TargetState], runs: Sequence[StagedRun]) -> None:
    for run in runs:
        for mark in marks_against(states, run):
            if not _files_of(run).isdisjoint(mark.files) and not run.request.files:
                raise stale("an undo of their files")
            digests = mark.rows if mark.window in (None, run.request.window) else mark.unwindowed
            if digests and _brings_again(run, mark, digests):
                raise comes_back(run, mark)


def comes_back(run: StagedRun, mark: Undone) -> Blocked:
    own = run.attempt.run
    redo = commands.redo(own.job.name, mark.run if own.store.find(mark.run) else own.id)
    other = mark.window if mark.window != run.request.window else None
    again = f", and run `{commands.run_window(own.job.name, other)}`" if other else ""
    return Blocked(
        f"This run would bring back the rows of the run {mark.run}, which was undone.",
        hint=f"Fix the source or the pipeline{again}. If they are right after all, use `{redo}`.",
    )


def still_undone(marks: Sequence[Undone], runs: Sequence[StagedRun]) -> list[Undone]:
    """Once these runs have published. A file stays set aside until it is loaded itself, or the pipeline is edited."""
    loaded, windows = {mark for run in runs for mark in _files_of(run)}, {run.request.window for run in runs}
    built = {name for run in runs for name in run.outputs}
    left = [
        mark.model_copy(
            update={
                "files": [it for it in mark.files if it not in loaded],
                "rows": {} if mark.window in (None, *windows) and built & mark.rows.keys() else mark.rows,
                "unwindowed": {name: it for name, it in mark.unwindowed.items() if name not in built},
            }
        )
        for mark in marks
        if mark.recipes == runs[-1].begun.recipes
    ]
    return [mark for mark in left if mark.files or mark.rows or mark.unwindowed]


def _arrivals(outputs: Mapping[str, Staged]) -> list[Arrival]:
    return [each for it in outputs.values() if it.intake for each in it.intake.arrivals]


def _files_of(run: StagedRun) -> set[str]:
    return {mark for each in _arrivals(run.outputs) for mark in each.marks}


def _brings_again(run: StagedRun, mark: Undone, digests: Mapping[str, str]) -> bool:
    """Which output was wrong is not known, so a change in any one counts as the fix."""
    built = run.transformed.built
    if _mends_a_file(run, mark) or not digests.keys() <= built.keys() & run.outputs.keys():
        return False
    return all(
        built[name].digest(run.attempt.fetch) == digest or _has_them_all(run, name, mark)
        for name, digest in digests.items()
    )


def _mends_a_file(run: StagedRun, mark: Undone) -> bool:
    """Any other new file is just the next delivery."""
    paths = {it.path for it in _arrivals(run.outputs) if it.marks.isdisjoint(mark.files)}
    undone = Run(run.attempt.run.workspace, mark.run).manifest(TRANSFORM, Transformed) if paths else None
    return any(it.path in paths and it.digest in mark.files for it in _arrivals(undone.staged if undone else {}))


def _has_them_all(run: StagedRun, output: str, mark: Undone) -> bool:
    """A cursor reads the undone rows again together with whatever has changed since."""
    attempt, rows = run.attempt, run.transformed.built[output]
    if attempt.run.job.flows[output].reach.feed is not Feed.CURSOR:
        return False
    undone = Run(attempt.run.workspace, mark.run).manifest(TRANSFORM, Transformed)
    with suppress(OSError), engine.session() as session:
        if undone and (then := undone.built[output]).count and then.columns == rows.columns:
            lacking = f"{then.sql(attempt.fetch_from(mark.run))} except {rows.sql(attempt.fetch)}"
            return not engine.value_of(session, f"select count(*) from ({lacking})")
    return False
