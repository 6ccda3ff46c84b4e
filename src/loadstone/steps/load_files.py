"""Decides which of a run's files are published."""

from collections.abc import Sequence

from loadstone.errors import Blocked
from loadstone.ledger import Entry
from loadstone.modes.arrivals import file_deliveries, needless_files, with_moves
from loadstone.modes.batch import ALREADY_COMMITTED, NEWER_WINDOW, NOTHING_NEW, stale
from loadstone.modes.intake import Intake
from loadstone.ports.publishing import Effect
from loadstone.spec import templates
from loadstone.spec.lineage import Flow
from loadstone.spec.reach import Feed
from loadstone.steps.file_ledger import Edition, FileLedger
from loadstone.steps.shipment import Shipment

Decision = tuple[Shipment, str, str | None]
"""A run, one of its outputs, and the reason why that needs no writing, if so."""


def publish_files(shipments: Sequence[Shipment]) -> None:
    last = shipments[-1]
    files, dry_run = last.run.files, last.request.dry_run
    while True:
        ledger = files.ledger()
        planned, decisions = plan_files(ledger, shipments)
        if dry_run or planned == ledger or files.commit(planned):
            break
    written = set() if dry_run else files.deliver(last.attempt.scratch)
    for shipment, name, reason in decisions:
        if reason == ALREADY_COMMITTED and _path(shipment, shipment.run.job.flows[name]) in written:
            reason = None
        shipment.settle(name, reason or Effect(inserted=shipment.reports[name].produced))


def plan_files(ledger: FileLedger, shipments: Sequence[Shipment]) -> tuple[FileLedger, list[Decision]]:
    planned = ledger.model_copy(deep=True)
    decisions = [
        (shipment, name, _plan(planned, shipment, flow))
        for shipment in shipments
        for name, flow in shipment.run.job.flows.items()
        if flow.output.file and name in shipment.staged
    ]
    return planned, decisions


def _plan(ledger: FileLedger, shipment: Shipment, flow: Flow) -> str | None:
    batch, staged, path = shipment.batch(flow), shipment.staged[flow.name], _path(shipment, flow)
    origin, held, entry = batch.origin, ledger.editions.get(path), with_moves(ledger.entry(flow.name), batch.intake)
    if batch.intake.moved:
        ledger.deliveries[flow.name] = entry.deliveries
    if staged.file is None:
        return NOTHING_NEW
    if held and held.batch == origin.batch:
        return ALREADY_COMMITTED
    if flow.feed is Feed.NEW_FILES:
        if reason := needless_files(entry, batch.intake, origin):
            return reason
        _check_rewrite(path, held, entry, batch.intake)
        ledger.deliveries[flow.name] = entry.deliveries | file_deliveries(batch, entry.deliveries)
    elif held and origin.is_older_than(held.window, held.read_at):
        return NEWER_WINDOW
    elif held and held.read_at > origin.read_at and held.window.end >= origin.window.end:
        raise stale(path)
    ledger.produced[flow.name] = batch.produced
    ledger.editions[path] = Edition(
        output=flow.name,
        batch=origin.batch,
        window=origin.window,
        read_at=origin.read_at,
        staged=f"{shipment.run.id}/{staged.file}",
        connection=flow.output.connection,
    )
    return None


def _check_rewrite(path: str, held: Edition | None, entry: Entry, intake: Intake) -> None:
    """The rows of a new file are in exactly one output file, which only the same files may write again."""
    inside = {each.id for each in entry.deliveries.values() if held and each.read_at == held.read_at}
    if elsewhere := [each.path for each in intake.arrivals if each.replaces and each.id not in inside]:
        hint = "Redo the run that published it."
        raise Blocked(
            f"The rows of {elsewhere[0]} are in another file already, so {path} would repeat them.", hint=hint
        )
    if held and (not inside or inside - {each.id for each in intake.arrivals}):
        hint = "The new rows go into the next window's file. To publish more often, put {start} in its name."
        raise Blocked(f"{path} holds the rows of earlier files, which writing it again would lose.", hint=hint)


def _path(shipment: Shipment, flow: Flow) -> str:
    return templates.render(flow.output.file or "", shipment.request.window)
