"""Takes back a pipeline's latest commit, by the journal that `load` has left of it."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from itertools import takewhile

from loadstone import commands
from loadstone.errors import Blocked, LoadstoneError, Problem
from loadstone.ledger import LastLoad
from loadstone.ledger.journal import Journal
from loadstone.mirror.copies import with_held_copies
from loadstone.records import RunRecord, Status, digest_of
from loadstone.steps.journal import journals_of
from loadstone.undo.plan import GONE_HINT, Plan, last_loads, left_the_store
from loadstone.workspace.assembly import opened
from loadstone.workspace.manifests import LOAD, Manifest, Request
from loadstone.workspace.processes import this_process
from loadstone.workspace.run import Run
from loadstone.workspace.workspace import Outlet, Workspace


def undo(workspace: Workspace, *, dry_run: bool = False) -> RunRecord:
    """Gives the undo's own record. Raises Blocked if there is no run to undo."""
    store, outlets = workspace.store, workspace.outlets
    outlets = [with_held_copies(workspace, it) for it in outlets] if workspace.job.pipeline.mirror else outlets
    lasts = [last_loads(outlet, outlet.survey(heads_only=True)) for outlet in outlets]
    run_ids = {it.run for each in lasts for it in each.values()}
    cut_off = _cut_off(workspace)
    if cut_off and cut_off.undoes not in run_ids and _is_back(workspace, outlets, lasts, cut_off):
        return cut_off if dry_run else _finish(workspace, cut_off)
    if not run_ids:
        raise Blocked(f"`{workspace.job.name}` has no run that can be undone.", hint=GONE_HINT)
    latest = max((it for each in lasts for it in each.values()), key=lambda it: it.at)
    if not (undone := store.find(latest.run)):
        raise left_the_store(latest.run)
    run, request = Run(workspace), Request(window=undone.window, dry_run=dry_run, undo=undone.id)
    store.save(opened(run.job.name, run.id, request, datetime.now(UTC)).model_copy(update={"process": this_process()}))
    with suppress(LoadstoneError), run.step(LOAD, Manifest()) as attempt:
        plans = [Plan(attempt, outlet, latest.run, seen) for outlet, seen in zip(outlets, lasts, strict=True)]
        for later in plans[1:]:
            later.publish(dry_run=True)  # what would refuse a file must do so before the tables change
        for plan in plans:
            plan.publish(dry_run=dry_run)
    record = run.update_record()
    return _finish(workspace, record) if record.status.good and not dry_run else record


def stale_followers(workspace: Workspace, record: RunRecord) -> dict[str, Problem]:
    """The pipelines that come after it, and have run since the run that was undone."""
    project, since, found = workspace.job.project, workspace.store.record(record.undoes).started, {}
    for job in project.followers(workspace.job.name) if project.jobs_that_say("after") else ():
        later = takewhile(lambda it: it.started > since, Workspace(job, workspace.connections).store.records())
        if built := next((it for it in later if it.committed), None):
            message = (
                f"`{job.name}` was built from what {'would be' if record.dry_run else 'was'} undone, and is stale."
            )
            hint = f"Once its upstreams have that window, run `{commands.run_window(job.name, built.window)}`."
            found[job.name] = Problem(message, hint)
    return found


def _cut_off(workspace: Workspace) -> RunRecord | None:
    """An undo that did not end well, with no load since. If it had committed, another must not go back one more."""
    runs = (it for it in workspace.store.records() if not it.dry_run)
    latest = next((it for it in runs if it.committed or (it.undoes and it.status is not Status.BLOCKED)), None)
    undone = workspace.store.find(latest.undoes) if latest and latest.undoes else None
    return latest if undone and not undone.undone_by else None


def _is_back(
    workspace: Workspace, outlets: Sequence[Outlet], lasts: Sequence[dict[str, LastLoad]], record: RunRecord
) -> bool:
    """Whether the ledger shows that this undo has committed, and not that another load has overtaken it."""
    now = {
        digest_of(target.name): seen.get(target.name)
        for outlet, seen in zip(outlets, lasts, strict=True)
        for target in outlet.targets.values()
    }
    befores = [it for journal in _undone_journals(workspace, record) for it in journal.targets.items()]
    former = [head.last_load for _, it in befores if (head := it.head or it.file_head)]
    return all(name in now and now[name] in (None, *former) for name, _ in befores)


def _undone_journals(workspace: Workspace, record: RunRecord) -> list[Journal]:
    return journals_of(workspace.store, record.undoes) if record.undoes else []


def _finish(workspace: Workspace, record: RunRecord) -> RunRecord:
    """The undone runs no longer count for their windows. The last to be marked shows that the undo is whole."""
    store, run = workspace.store, Run(workspace, record.id)
    if workspace.file_outputs:
        workspace.file_destination.deliver()
    if not record.status.good:
        with run.step(LOAD, Manifest(committed=True, outputs=record.outputs)) as attempt:
            attempt.warn("This undo had been cut off after its commit, and is now finished.")
        record = run.update_record()
    together = (it for journal in _undone_journals(workspace, record) for it in journal.runs)
    for run_id in sorted({record.undoes or "", *together}):
        if undone := store.find(run_id):
            store.save(undone.model_copy(update={"undone_by": record.id}))
    return record
