"""Tells recipients how a run or a backfill ended, or why none runs. An alert never raises, and never changes data."""

from collections.abc import Iterable
from functools import cache

from loadstone.alerts.audience import Audience
from loadstone.alerts.receipts import Receipts
from loadstone.alerts.writing import backfill_message, last_good_data, run_message, trouble_message
from loadstone.connections import Connections
from loadstone.errors import Problem
from loadstone.records import RunRecord, Status
from loadstone.report.words import has_warnings
from loadstone.spec.notify import Notify, Recipient
from loadstone.spec.project import Job
from loadstone.workspace.run import Run, plainly

__all__ = ["alert", "alert_backfill", "alert_trouble"]


def alert(run: Run, record: RunRecord, *, log_url: str | None = None) -> list[Problem]:
    """Gives what could not be sent. Called again for the same ending, it tries only those who were not told."""
    recipients = _recipients(run.job.pipeline.notify, [record])
    if not recipients:
        return []
    try:
        from loadstone.alerts.attachments import attach

        audience = Audience.find([run.job], run.connections, recipients)
        last_good = None if record.status.good else last_good_data(run.job, run.connections)
        receipts = Receipts.of(run, record)
        message = run_message(record, last_good, log_url)
        return audience.tell(message, cache(lambda names: attach(run, record, names)), receipts)
    except Exception as error:
        return plainly(error).problems


def alert_backfill(
    job: Job, connections: Connections, records: Iterable[RunRecord], *, url: str | None = None
) -> list[Problem]:
    """One summary, for everyone whom one of the runs concerns. Of a window's runs, the latest counts."""
    latest = {record.window: record for record in sorted(records, key=lambda it: it.id) if not record.dry_run}
    endings = [latest[window] for window in sorted(latest)]
    recipients = _recipients(job.pipeline.notify, endings)
    if not recipients:
        return []
    try:
        return Audience.find([job], connections, recipients).tell(backfill_message(endings, url))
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


def _recipients(notify: Notify, records: list[RunRecord]) -> list[Recipient]:
    real = [record for record in records if not record.dry_run]
    good = [record for record in real if record.status.good]
    # A load that is tried again after its commit finds nothing new, but the run did publish.
    published = any(record.status is Status.PUBLISHED or record.committed for record in good)
    return [
        *(notify.failure if len(good) < len(real) or any(record.set_aside for record in good) else []),
        *(notify.warning if any(map(has_warnings, good)) else []),
        *(notify.success if published else []),
    ]
