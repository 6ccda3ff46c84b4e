"""Tells recipients how a run or a backfill ended, or why none runs. An alert never raises, and never changes data."""

from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from threading import Thread

from loadstone.alerts.audience import Audience
from loadstone.alerts.news import may_have_news
from loadstone.alerts.receipts import Receipts
from loadstone.alerts.writing import backfill_message, run_message, trouble_message, unusual_in, verification_message
from loadstone.connections import Connections
from loadstone.errors import Problem
from loadstone.records import RunRecord, Status
from loadstone.report.history import History
from loadstone.report.state import State
from loadstone.report.words import has_warnings
from loadstone.spec.notify import Notify, Recipient
from loadstone.spec.project import Job
from loadstone.workspace.run import Run, plainly
from loadstone.workspace.verification import Verification
from loadstone.workspace.workspace import Workspace

__all__ = ["alert", "alert_backfill", "alert_trouble", "alert_verification"]

_SECONDS_IF_URGENT, _SECONDS_OTHERWISE = 5, 120
"""How long an alert waits for the pipeline's state."""


def alert(run: Run, record: RunRecord, *, url: str | None = None, log_url: str | None = None) -> list[Problem]:
    """Gives what could not be sent. Called again for the same ending, it tries only those who were not told."""
    if record.dry_run:
        return []
    try:
        if not (state := _state_if_needed(run.workspace, [record])):
            return []
        unsent = []
        if recipients := _recipients(run.job.pipeline.notify, [record], unusual_in(state, [record])):
            from loadstone.alerts.attachments import attach

            audience = Audience.find([run.job], run.connections, recipients)
            message, receipts = run_message(record, state, url, log_url), Receipts.of(run, record)
            unsent = audience.tell(message, cache(lambda names: attach(run, record, names)), receipts)
        return unsent + _tell_of_silences(run, state, url)
    except Exception as error:
        return plainly(error).problems


def alert_backfill(
    job: Job, connections: Connections, records: Iterable[RunRecord], *, url: str | None = None
) -> list[Problem]:
    """One summary, for everyone whom one of the runs concerns. Of a window's runs, the latest counts."""
    latest = {record.window: record for record in sorted(records, key=lambda it: it.id) if not record.dry_run}
    endings = [latest[window] for window in sorted(latest)]
    try:
        if not (endings and (state := _state_if_needed(Workspace(job, connections), endings))):
            return []
        recipients = _recipients(job.pipeline.notify, endings, unusual_in(state, endings))
        return Audience.find([job], connections, recipients).tell(backfill_message(endings, state, url))
    except Exception as error:
        return plainly(error).problems


def alert_trouble(
    subject: str,
    problems: list[Problem],
    recipients: list[Recipient],
    connections: Connections,
    told: set[str],
    url: str,
) -> list[Problem]:
    """For what keeps runs from happening at all. Those in `told` are left out, and those who are reached join it."""
    try:
        audience = Audience.find([], connections, recipients)
        return audience.tell(trouble_message(subject, problems, url), receipts=Receipts(told=told))
    except Exception as error:
        return plainly(error).problems


def alert_verification(workspace: Workspace, found: Verification, url: str | None = None) -> list[Problem]:
    """Tells of a difference, or that it could not be looked for. Called again, it tries only those not yet told."""
    job, notify = workspace.job, workspace.job.pipeline.notify
    if not found.troubles:
        return []
    try:
        audience = Audience.find([job], workspace.connections, [*notify.failure, *notify.warning])
        receipts = Receipts(workspace.store.folder / "verified", found.at.isoformat())
        return audience.tell(verification_message(found, url), receipts=receipts)
    except Exception as error:
        return plainly(error).problems


def _state_if_needed(workspace: Workspace, records: list[RunRecord]) -> State | None:
    if not (_recipients(workspace.job.pipeline.notify, records, []) or may_have_news(workspace, records)):
        return None
    is_urgent = any(it.set_aside or not it.status.good for it in records)
    return _state_within(workspace, _SECONDS_IF_URGENT if is_urgent else _SECONDS_OTHERWISE)


def _state_within(workspace: Workspace, seconds: float) -> State:
    """As much as can be learnt in that time. The store or the warehouse may be the very thing that has failed."""
    states = [State("unknown", "bad")]

    def read() -> None:
        with suppress(Exception):  # `status` tells the cause
            history = History.read(workspace.job, workspace.store, for_alerts=True)
            states.append(State.of(history))
            states.append(State.of(history.with_ledger(workspace, about=[it.window for it in history.records])))

    # A client that waits for its server cannot be stopped, only left behind.
    thread = Thread(target=read, daemon=True)
    thread.start()
    thread.join(seconds)
    return states[-1]


def _tell_of_silences(run: Run, state: State, url: str | None) -> list[Problem]:
    """Each is told once, by the first run that sees it."""
    notify, unsent = run.job.pipeline.notify, []
    for silence in (it for it in state.silences if it.is_expected_by_user):
        audience = Audience.find([run.job], run.connections, [*notify.failure, *notify.warning])
        message = trouble_message(f"{run.job.name} gets no new data", [silence.problem], url)
        unsent += audience.tell(message, receipts=Receipts(run.store.folder / "silences", silence.key))
    return unsent


def _recipients(notify: Notify, records: list[RunRecord], unusual: list[Problem]) -> list[Recipient]:
    good = [record for record in records if record.status.good]
    # A load that is tried again after its commit finds nothing new, but the run did publish.
    published = any(record.status is Status.PUBLISHED or record.committed for record in good)
    return [
        *(notify.failure if len(good) < len(records) or any(record.set_aside for record in good) else []),
        *(notify.warning if any(map(has_warnings, good)) or unusual else []),
        *(notify.success if published else []),
    ]
