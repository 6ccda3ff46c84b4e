"""The first step: fixes the window and reads the ledger."""

import hashlib
from datetime import UTC, datetime

from loadstone.errors import Blocked
from loadstone.ledger import Entry
from loadstone.ports.publishing import TableState
from loadstone.records import RunRecord
from loadstone.spec import templates
from loadstone.spec.project import Job
from loadstone.spec.sources import Feed
from loadstone.steps.manifests import BEGIN, Begun, Request
from loadstone.steps.run import Run


def opening_record(run: Run, request: Request) -> RunRecord:
    return RunRecord(
        pipeline=run.job.name,
        id=run.id,
        window=request.window,
        started=datetime.now(UTC),
        dry_run=request.dry_run,
        airflow_run_id=request.airflow_run_id,
    )


def definition_of(job: Job) -> str:
    return hashlib.sha256(job.pipeline.model_dump_json(include={"sources", "outputs"}).encode()).hexdigest()


def begin(run: Run, request: Request) -> Begun:
    is_latest = request.window == run.job.calendar.latest_closed(datetime.now(UTC))
    with run.step(BEGIN, Begun(request=request, is_latest=is_latest, definition=definition_of(run.job))) as attempt:
        run.store.save(opening_record(run, request))
        _refuse_twin_hour(run.job, request)
        begun = attempt.manifest
        states = _survey(run) if run.job.loads_tables else {}
        for name, target in run.targets.items():
            entry = target.admit(states[target.table], adopt=request.adopt, full_refresh=request.full_refresh)
            begun.ledger[name] = entry if target.leader.feed is Feed.NEW_FILES else Entry(entry.head)
            if entry.head and name in entry.head.produced and not request.full_refresh:
                begun.previous_counts[name] = entry.head.produced[name]
        if to_files := [name for name, flow in run.job.flows.items() if flow.output.file]:
            ledger = run.files.ledger()
            begun.ledger |= {name: ledger.entry(name) for name in to_files}
            begun.previous_counts |= {name: ledger.produced[name] for name in to_files if name in ledger.produced}
    return begun


def _survey(run: Run) -> dict[str, TableState]:
    with run.destination.staying_connected():
        targets = run.targets.values()
        takes_files = any(target.leader.feed is Feed.NEW_FILES for target in targets)
        return run.destination.survey(sorted({target.table for target in targets}), heads_only=not takes_files)


def _refuse_twin_hour(job: Job, request: Request) -> None:
    """When the clocks go back, a path that names the local time names two windows, and `lint` cannot foresee it."""
    window = request.window
    if window.whole_days or not window.local_start.fold:
        return
    twin = job.calendar.holding(window.local_start.replace(fold=0))
    sources = job.pipeline.sources.items()
    paths = [it.address for name, it in sources if it.feed is Feed.WINDOWED and name not in request.files]
    paths += [flow.output.file for flow in job.flows.values() if flow.output.file and flow.feed is not Feed.SNAPSHOT]
    for path in paths:
        if templates.window_names(path) and templates.render(path, twin) == templates.render(path, window):
            message = f"The clocks went back, so {path} names both {twin} and {window}."
            raise Blocked(
                message, hint="Add %z to its time, use `timezone: UTC`, or give this window its own --source."
            )
