"""Run records that are made up, for showing histories that would take too long to run."""

from datetime import timedelta

from loadstone.connections import Connections
from loadstone.errors import Problem
from loadstone.ledger import Amendment, Delivery
from loadstone.modes.entries import blank_head
from loadstone.ports.publishing import Publication
from loadstone.records import OutputReport, Reject, RejectGroup, RunRecord, SourceReport
from loadstone.workspace.store import Store, first_id_at
from loadstone.workspace.workspace import Workspace


def made_up(job, window, status="published", *, read=100, rejected=0, value="n/a", late=timedelta(), **fields):
    """A run that began when its window was due, or `late` after that."""
    started = job.calendar.due(window) + late
    reason = "is not a number"
    worst = [
        Reject(
            source="sales",
            file=f"data/{window.id}.csv",
            line=2 + index,
            column="amount",
            value=value,
            reason=reason,
            record={"id": str(index), "amount": value},
        )
        for index in range(min(rejected, 5))
    ]
    reasons = [RejectGroup(column="amount", reason=reason, count=rejected)] if rejected else []
    source = SourceReport(read=read, accepted=read - rejected, rejected=rejected, worst=worst, reasons=reasons)
    source = SourceReport(skipped="there is no file") if status == "unchanged" else source
    output = OutputReport(target="orders", mode="append", produced=source.accepted)
    if status == "published":
        output.status, output.published, output.inserted = status, source.accepted, source.accepted
    defaults = {
        "finished": None if status == "running" else started + timedelta(seconds=4),
        "problems": [Problem(f"The run is {status}.")] if status in ("blocked", "failed") else [],
        "sources": {"sales": source},
        "outputs": {"orders": output},
        "committed": status == "published",
    }
    run_id = f"{first_id_at(started)}00"
    return RunRecord(pipeline=job.name, id=run_id, window=window, status=status, started=started, **defaults | fields)


def keep(job, *records):
    store = Store.of(job.project, job.name, Connections())
    for record in records:
        store.save(record)
    return records


def enter_in_the_ledger(job, records):
    """As the runs would have, for a pipeline with one table."""
    tables = Workspace(job, Connections()).tables
    [target] = tables.targets.values()
    loaded = {
        it.window.id: Delivery(id=it.window.id, read_at=it.started, window=it.window) for it in records if it.committed
    }
    if loaded:
        tables.destination.publish(
            Publication(tables.survey(), [], {target.name: Amendment(blank_head(target), loaded)})
        )
    return records


def latest_windows(job, count, now):
    """The windows that have closed last, oldest first."""
    windows = [job.calendar.latest_closed(now)]
    while len(windows) < count:
        windows.append(job.calendar.before(windows[-1]))
    return windows[::-1]
