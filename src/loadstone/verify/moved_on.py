"""For a scheduled `verify`: the outputs whose snapshot has changed since its load, which is no cause for an alert."""

from collections.abc import Mapping, Set
from functools import cache, partial

from loadstone.ports.publishing import TargetState
from loadstone.rows.relation import Relation
from loadstone.spec.present_only import shows_only_the_present
from loadstone.steps.staged_run import StagedRun
from loadstone.workspace.manifests import Extracted, extract_step
from loadstone.workspace.run import Run

NOTE = "not compared, as its source has changed since the load, and the next run reads all of it"


def outputs(run: StagedRun, states: Mapping[str, TargetState]) -> set[str]:
    """With those that share their table, and their parents and children. `states` has each output's."""
    job = run.attempt.run.job
    flows = [job.flows[it] for it in run.request.verifies]
    snapshots = (it for it in flows if it.reach.is_whole or shows_only_the_present(job, it))
    has_changed = cache(partial(_has_changed, run))
    changed = {
        (flow.parent or flow).target
        for flow in snapshots
        if (load := _last_load(states[flow.name])) and any(has_changed(source, load) for source in flow.sources)
    }
    return {it.name for it in flows if (it.parent or it).target in changed}


def _last_load(state: TargetState) -> str | None:
    head = state.entry.head or state.entry.file_head
    return head.last_load.run if head and head.last_load else None


def _has_changed(run: StagedRun, source: str, since_run: str) -> bool:
    then = Run(run.attempt.run.workspace, since_run).manifest(extract_step(source), Extracted)
    now = run.sources[source]
    if not (then and then.rows and now.rows):
        return False
    old, new = (_without(it, {*then.unread, *now.unread}) for it in (then.rows, now.rows))
    if not (old.columns and new.columns):
        return False
    try:
        return old.digest(run.attempt.fetch_from(since_run)) != new.digest(run.attempt.fetch)
    except FileNotFoundError:  # its rows have left the store
        return False


def _without(rows: Relation, names: Set[str]) -> Relation:
    return rows.model_copy(update={"columns": {name: it for name, it in rows.columns.items() if name not in names}})
