"""The first step: fixes the window and reads the ledger."""

from datetime import UTC, datetime

from loadstone.ledger import Entry
from loadstone.records import RunRecord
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


def begin(run: Run, request: Request) -> Begun:
    is_latest = request.window == run.job.calendar.latest_closed(datetime.now(UTC))
    with run.step(BEGIN, Begun(request=request, is_latest=is_latest)) as attempt:
        run.store.save(opening_record(run, request))
        begun = attempt.manifest
        tables = sorted({target.table for target in run.targets.values()})
        states = run.destination.survey(tables) if tables else {}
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
