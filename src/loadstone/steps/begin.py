"""The first step: fixes the window and reads the ledger."""

import hashlib
from collections.abc import Callable, Mapping
from datetime import UTC, datetime

from loadstone import hash_key
from loadstone.errors import Blocked, Invalid
from loadstone.ledger import Entry
from loadstone.modes import past_windows
from loadstone.ports.publishing import LedgerMoved, TargetState
from loadstone.records import RunRecord
from loadstone.spec import templates
from loadstone.spec.lineage import Flow
from loadstone.spec.present_only import has_one_row_for_all_windows
from loadstone.spec.project import Job
from loadstone.spec.reach import Feed
from loadstone.steps.admission import admitted, survey
from loadstone.windows import Window
from loadstone.workspace.assembly import opened
from loadstone.workspace.manifests import BEGIN, Begun, Heads, Request
from loadstone.workspace.personal import telling_pivots
from loadstone.workspace.processes import this_process
from loadstone.workspace.run import Run
from loadstone.workspace.workspace import Outlet

Gate = Callable[[Window], None]
"""Raises Blocked if the pipelines that this one runs after do not have the window."""


def opening_record(run: Run, request: Request) -> RunRecord:
    record = opened(run.job.name, run.id, request, datetime.now(UTC))
    record.is_mirror = bool(run.job.pipeline.mirror)
    process = None if request.airflow_run_id else this_process()
    return record.model_copy(update={"process": process, "version": run.workspace.version})


def definition_of(job: Job) -> str:
    keys = {"mirror" if job.pipeline.mirror else "sources", "outputs"}
    return hashlib.sha256(job.pipeline.model_dump_json(include=keys).encode()).hexdigest()


def begin(run: Run, request: Request, admit: Gate = lambda window: None) -> Begun:
    is_latest = request.window == run.job.calendar.latest_closed(datetime.now(UTC))
    begun = Begun(request=request, is_latest=is_latest, definition=definition_of(run.job))
    with run.step(BEGIN, begun):
        if not run.is_ahead:
            run.store.save(opening_record(run, request))
        admit(request.window)
        _refuse_twin_hour(run.job, request)
        if run.job.hashes:
            begun.hash_key = hash_key.fingerprint()
        begun.recipes = run.job.recipes()
        for outlet in run.workspace.outlets:
            try:
                _note_ledger(run, outlet, begun, request, survey(run, outlet, request, whole=request.full_refresh))
            except LedgerMoved:
                _note_ledger(run, outlet, begun, request, survey(run, outlet, request, whole=True))
        # It comes last, as a warehouse that cannot be reached makes more columns count as personal.
        if pivots := [*telling_pivots(run.job, run.workspace.personal)]:
            raise Invalid(*pivots)
    return begun


def _note_ledger(run: Run, outlet: Outlet, begun: Begun, request: Request, states: Mapping[str, TargetState]) -> None:
    """Blocks now, before anything is read, if a target may not be loaded."""
    for name, target in outlet.targets.items():
        entry = admitted(run, target, states, request)
        if request.full_refresh and not request.allow_shrink:
            _refuse_to_overwrite_the_past(run.job, run.job.flows[name], entry, request)
        begun.ledger[name] = Heads(head=entry.head, file_head=entry.file_head)
        if (count := entry.last_count(name)) is not None and not (
            (request.full_refresh and entry.head) or request.is_verifying
        ):
            begun.previous_counts[name] = count


def _refuse_to_overwrite_the_past(job: Job, flow: Flow, entry: Entry, request: Request) -> None:
    window, held = request.window, (it.window for it in entry.deliveries.values())
    is_rerun = request.named == [window.id, window.id] and window == max(held, default=None)
    if is_rerun or not past_windows.would_overwrite(job, flow, entry, window, request.files.keys()):
        return
    if not has_one_row_for_all_windows(job, flow):
        raise Blocked(past_windows.refusal(job, flow, window))


def _refuse_twin_hour(job: Job, request: Request) -> None:
    """When the clocks go back, a path that names the local time names two windows, and `lint` cannot foresee it."""
    window = request.window
    if window.whole_days or not window.local_start.fold:
        return
    twin = job.calendar.holding(window.local_start.replace(fold=0))
    sources = job.pipeline.sources.items()
    paths = [it.address for name, it in sources if it.feed is Feed.WINDOWED and name not in request.files]
    paths += [
        flow.output.file for flow in job.flows.values() if flow.output.file and flow.reach.feed is not Feed.SNAPSHOT
    ]
    for path in paths:
        if templates.window_names(path) and templates.render(path, twin) == templates.render(path, window):
            message = f"The clocks went back, so {path} names both {twin} and {window}."
            raise Blocked(
                message, hint="Add %z to its time, use `timezone: UTC`, or give this window its own --source."
            )
