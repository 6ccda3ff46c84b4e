"""Tells recipients how a run or a backfill ended, or why none runs. An alert never raises, and never changes data."""

from collections.abc import Iterable
from functools import cache

from loadstone.alerts.audience import Audience
from loadstone.alerts.receipts import Receipts
from loadstone.alerts.writing import backfill_message, run_message, trouble_message, unusual_in
from loadstone.connections import Connections
from loadstone.errors import Problem
from loadstone.records import RunRecord, Status
from loadstone.report.state import State
from loadstone.report.words import has_warnings
from loadstone.spec.notify import Notify, Recipient
from loadstone.spec.project import Job
from loadstone.workspace.run import Run, plainly

__all__ = ["alert", "alert_backfill", "alert_trouble"]


def alert(run: Run, record: RunRecord, *, url: str | None = None, log_url: str | None = None) -> list[Problem]:
    """Gives what could not be sent. Called again for the same ending, it tries only those who were not told."""
    notify = run.job.pipeline.notify
    if record.dry_run or not _may_tell(run.job, [record]):
        return []
    try:
        from loadstone.alerts.attachments import attach

        state = State.read(run.job, run.connections)
        unsent = _tell_of_silences(run, state, url)
        if recipients := _recipients(notify, [record], state):
            audience = Audience.find([run.job], run.connections, recipients)
            message, receipts = run_message(record, state, url, log_url), Receipts.of(run, record)
            unsent += audience.tell(message, cache(lambda names: attach(run, record, names)), receipts)
        return unsent
    except Exception as error:
        return plainly(error).problems


def alert_backfill(
    job: Job, connections: Connections, records: Iterable[RunRecord], *, url: str | None = None
) -> list[Problem]:
    """One summary, for everyone whom one of the runs concerns. Of a window's runs, the latest counts."""
    latest = {record.window: record for record in sorted(records, key=lambda it: it.id) if not record.dry_run}
    endings = [latest[window] for window in sorted(latest)]
    if not endings or not _may_tell(job, endings):
        return []
    try:
        state = State.read(job, connections)
        recipients = _recipients(job.pipeline.notify, endings, state)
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


def _may_tell(job: Job, records: list[RunRecord]) -> bool:
    """Whether the pipeline's state is worth reading."""
    notify, expects = job.pipeline.notify, any(it.expect_every for it in job.pipeline.sources.values())
    return bool(notify.warning or (expects and notify.failure) or _recipients(notify, records, State("", "")))


def _tell_of_silences(run: Run, state: State, url: str | None) -> list[Problem]:
    """Each is told once, by the first run that sees it."""
    notify, unsent = run.job.pipeline.notify, []
    for silence in (it for it in state.silences if it.is_expected_by_user):
        audience = Audience.find([run.job], run.connections, [*notify.failure, *notify.warning])
        message = trouble_message(f"{run.job.name} gets no new data", [silence.problem], url)
        unsent += audience.tell(message, receipts=Receipts(run.store.folder / "silences", silence.key))
    return unsent


def _recipients(notify: Notify, records: list[RunRecord], state: State) -> list[Recipient]:
    good = [record for record in records if record.status.good]
    # A load that is tried again after its commit finds nothing new, but the run did publish.
    published = any(record.status is Status.PUBLISHED or record.committed for record in good)
    return [
        *(notify.failure if len(good) < len(records) or any(record.set_aside for record in good) else []),
        *(notify.warning if any(map(has_warnings, good)) or unusual_in(state, good) else []),
        *(notify.success if published else []),
    ]
