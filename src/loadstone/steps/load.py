"""Commits all tables and their ledger entries in one transaction, and then writes the files."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from datetime import date
from functools import partial

from loadstone.errors import Failed, Invalid, Problem, counted
from loadstone.modes.batch import stale
from loadstone.modes.plan import Plan
from loadstone.ports.publishing import LedgerMoved, Publication
from loadstone.records import RunRecord
from loadstone.spec.lineage import Flow
from loadstone.spec.outputs import Mode
from loadstone.spec.queries import query_facts
from loadstone.steps import manifests
from loadstone.steps.load_files import plan_files, publish_files
from loadstone.steps.manifests import Manifest
from loadstone.steps.retention import clean_store, joined
from loadstone.steps.run import Run
from loadstone.steps.shipment import Shipment
from loadstone.windows import Window

_MOST_REPLANS = 100


def load(run: Run) -> RunRecord:
    [record] = load_together([run])
    return record


def load_together(runs: Sequence[Run]) -> list[RunRecord]:
    """Publish several runs of one pipeline, oldest window first, in one transaction. A full refresh needs that."""
    with ExitStack() as steps:
        shipments = [Shipment.of(steps.enter_context(it.step(manifests.LOAD, Manifest()))) for it in runs]
        run = runs[-1]
        writes_files = any(flow.output.file for flow in run.job.flows.values())
        if writes_files:
            plan_files(run.files.ledger(), shipments)  # what would refuse a file must do so before the tables change
        if run.job.loads_tables:
            with run.destination.staying_connected():
                _publish_tables(shipments)
        if writes_files:
            publish_files(shipments)
    records = [each.update_record() for each in runs]
    clean_store(run.store, run.job.project.settings.keep)
    return records


def _publish_tables(shipments: Sequence[Shipment]) -> None:
    run, request = shipments[-1].run, shipments[-1].request
    tables = sorted({target.table for target in run.targets.values()})
    for _ in range(_MOST_REPLANS):
        states = run.destination.survey(tables)
        plan = Plan(run.targets, states, adopt=request.adopt, full_refresh=request.full_refresh)
        reasons = [
            (shipment, name, reason) for shipment in shipments for name, reason in _plan(plan, shipment, shipments)
        ]
        publication = plan.publication()
        if request.full_refresh:
            _check_nothing_came_between(shipments[0], publication)
        try:
            effects = iter(run.destination.publish(publication, dry_run=request.dry_run) if publication.ledger else ())
        except LedgerMoved:
            continue
        for shipment, name, reason in reasons:
            shipment.settle(name, reason or next(effects))
        if request.full_refresh:
            shipments[-1].attempt.manifest.warnings += _deliveries_gone(run, publication)
        return
    raise Failed("Other runs kept loading the same tables first.", hint="Run fewer of them at a time.")


def _plan(plan: Plan, shipment: Shipment, shipments: Sequence[Shipment]) -> Iterator[tuple[str, str | None]]:
    """Adds the run's tables to the plan. Gives each output with the reason why it needs no change, if so."""
    job = shipment.run.job
    for name, flow in job.flows.items():
        if name not in shipment.staged or not flow.output.loads_table:
            continue
        if not flow.output.warehouse_sql:
            yield name, plan.write(shipment.batch(flow))
        elif shipment is shipments[-1]:
            where = partial(job.where, "outputs", name)
            yield name, plan.derive(flow, shipment.origin(flow), _own_tables_read(shipment.run, flow), where)


def _own_tables_read(run: Run, flow: Flow) -> set[str] | None:
    facts = query_facts(flow.output.warehouse_sql or "")
    if not facts.understood:
        return None
    try:
        read = {run.destination.name_of(table) for table in facts.tables}
    except Invalid:
        return None
    return read if read <= {target.table for target in run.targets.values()} else None


def _check_nothing_came_between(first: Shipment, publication: Publication) -> None:
    """A refresh erases all rows, so it would lose those of a run that committed after it began."""
    for name, target in first.run.targets.items():
        before, now = first.begun.ledger.get(name), publication.expected[target.table].entry.head
        if publication.ledger and now != (before.head if before else None):
            raise stale(f"the table {target.table}")


def _deliveries_gone(run: Run, publication: Publication) -> Iterator[Problem]:
    sources = run.job.pipeline.sources
    flows = {target.table: target.leader for target in run.targets.values()}
    for table, amendment in publication.ledger.items():
        held = publication.expected[table].entry.deliveries
        # Where a path's new content only adds to its old, reading the path again does not bring the old back.
        adds = any(getattr(sources[name], "on_change", None) == "new_delivery" for name in flows[table].sources)
        paths = set() if adds else {each.path for each in amendment.put.values()}
        days = {day for each in amendment.put.values() for day in each.window.days}
        stretches = joined(each.window for each in amendment.put.values())
        gone = sorted(
            each.path or each.id
            for each in map(held.__getitem__, amendment.drop)
            if not (each.path in paths if each.path else _was_read(each.window, days, stretches))
        )
        if gone and amendment.head.mode is not Mode.REPLACE:
            message = f"{table} was rebuilt without {counted(len(gone), 'earlier delivery', 'earlier deliveries')}"
            yield Problem(f"{message}, such as {gone[0]}.", "If they are still wanted, put them back and load them.")


def _was_read(window: Window, days: set[date], stretches: list[Window]) -> bool:
    """A change of schedule or zone gives the same time other windows."""
    return days.issuperset(window.days) if window.whole_days else any(each.covers(window) for each in stretches)
