"""What an alert says."""

from collections import Counter
from datetime import UTC, datetime
from typing import Any, Literal

from loadstone.alerts.message import Cause, Message, Table
from loadstone.connections import Connections
from loadstone.errors import LoadstoneError, Problem, counted
from loadstone.masking import mask, mask_credentials
from loadstone.records import RunRecord, Status
from loadstone.report.history import History
from loadstone.report.words import age, has_warnings, local_time, rerun_command, web_link
from loadstone.spec.project import Job
from loadstone.workspace.manifests import LOAD
from loadstone.workspace.store import Store

_MOST_CAUSES = 5
_SAMPLE_REJECTS = 5
_MOST_WINDOWS = 31
_ENDINGS = {Status.BLOCKED: "is blocked by its data", Status.FAILED: "failed", Status.RUNNING: "did not finish"}


def last_good_data(job: Job, connections: Connections) -> str:
    try:
        history = History.read(job, Store.of(job.project, job.name, connections))
    except (OSError, ValueError, LoadstoneError):
        return "unknown, since the store cannot be read"
    if (record := history.freshest) is None:
        return "none yet"
    return f"{record.window}, {age(record, datetime.now(UTC))}"


def run_message(record: RunRecord, last_good: str | None, log_url: str | None) -> Message:
    name, kind = record.pipeline, _kind([record])
    facts = {"Window": str(record.window), "Failed step": record.failed_step, "Last good data": last_good}
    facts |= {"Run": f"{record.id}, started {local_time(record.started, record.window.timezone)}"}
    commands = {"Rerun": rerun_command(record)} if kind != "success" else {}
    if record.rejected:
        commands["All rejects"] = f"loadstone rejects {name} --run {record.id}"
    problems = [*record.problems, *record.warnings]
    return Message(
        kind,
        f"{name} {_ending(record)}: {record.window}",
        _summary(record),
        {label: value for label, value in facts.items() if value},
        _causes([(problem, "") for problem in problems]),
        [table for table in (_rejects(record, problems), *_counts(record)) if table.rows],
        commands,
        _link("Open the log", log_url),
        _fields(record) | {"last_good_data": last_good},
    )


def backfill_message(records: list[RunRecord], url: str | None) -> Message:
    """`records` has one run for each window, oldest first."""
    name, first, last = records[0].pipeline, records[0].window, records[-1].window
    bad = [record for record in records if not record.status.good]
    statuses = Counter("unfinished" if it.status is Status.RUNNING else it.status.value for it in records)
    published, rejected = sum(it.published for it in records), sum(it.rejected for it in records)
    of_all = f"{len(records) - len(bad):,} of {counted(len(records), 'window')} done"
    commands = (
        {"Rerun": f"loadstone backfill {name} --from {bad[0].window.id} --to {bad[-1].window.id} --missing"}
        if bad
        else {}
    )
    # Such a window is not missing, though a later step of its run failed.
    for record in [record for record in bad if record.committed][:_MOST_CAUSES]:
        commands[f"Rerun {record.window}"] = rerun_command(record)
    worst_first = sorted(records, key=lambda record: (record.status.good, not has_warnings(record)))
    windows = Table.of(
        "Windows",
        ["window", "status", "published", "rejected"],
        ([it.window, it.status.value, f"{it.published:,}", f"{it.rejected:,}"] for it in worst_first[:_MOST_WINDOWS]),
        f"And {len(records) - _MOST_WINDOWS:,} more." if len(records) > _MOST_WINDOWS else "",
    )
    return Message(
        _kind(records),
        f"Backfill of {name}: {of_all}",
        f"{counted(published, 'row')} published and {rejected:,} rejected.",
        {
            "Windows": f"{first.id} to {last.id}",
            "Outcome": ", ".join(f"{count:,} {status}" for status, count in statuses.items()),
        },
        _causes([(problem, str(it.window)) for it in worst_first for problem in (it.problems or it.warnings)[:1]]),
        [windows],
        commands,
        _link("Open in Airflow", url),
        {"pipeline": name, "backfill": dict(statuses), "published": published, "rejected": rejected},
    )


def trouble_message(subject: str, problems: list[Problem], url: str) -> Message:
    masked = [Problem(mask(each.message), mask_credentials(each.hint), mask(each.where)) for each in problems]
    summary = "The last good data is untouched. This is told once, however long it lasts."
    causes = _causes([(problem, "") for problem in masked])
    return Message("failure", subject, summary, {}, causes, [], {}, _link("Open Airflow", url))


def _kind(records: list[RunRecord]) -> Literal["failure", "warning", "success"]:
    if not all(record.status.good for record in records):
        return "failure"
    return "warning" if any(map(has_warnings, records)) else "success"


def _ending(record: RunRecord) -> str:
    if not record.status.good:
        return _ENDINGS[record.status] + (" after publishing" if record.committed else "")
    done = "published" if record.status is Status.PUBLISHED or record.committed else "ran"
    if record.set_aside:
        return f"{done} with {counted(len(record.set_aside), 'file')} set aside"
    if record.rejected:
        return f"{done} with {counted(record.rejected, 'rejected row')}"
    return f"{done} with {counted(len(record.warnings), 'warning')}" if record.warnings else done


def _summary(record: RunRecord) -> str:
    if record.status is Status.PUBLISHED:
        return f"The run published {counted(record.published, 'row')}."
    if record.status.good:
        return "The run's data is published." if record.committed else "There was nothing new to publish."
    if record.committed:
        return "Data was changed: the run had published before it failed. A rerun does not load it twice."
    if record.status is Status.RUNNING or (record.status is Status.FAILED and record.failed_step == LOAD):
        return "No commit is on record. Each table and file is whole, and a rerun loads nothing twice."
    return "Nothing was changed: the last good data is untouched."


def _causes(problems: list[tuple[Problem, str]]) -> list[Cause]:
    causes = [Cause.of(problem, label) for problem, label in problems[:_MOST_CAUSES]]
    left_out = len(problems) - len(causes)
    return [*causes, Cause.of(Problem(f"And {left_out:,} more, which the report shows."))] if left_out else causes


def _rejects(record: RunRecord, problems: list[Problem]) -> Table:
    shown = [(row.get("file"), row.get("line")) for problem in problems for row in problem.rows]
    sample = [
        [it.file, it.line, it.column, it.value, it.reason]
        for source in record.sources.values()
        if not any((it.file, it.line) in shown for it in source.worst)
        for it in source.worst[:_SAMPLE_REJECTS]
    ]
    note = f"{len(sample)} of {record.rejected:,} are shown." if len(sample) < record.rejected else ""
    return Table.of("Rejected rows", ["file", "line", "column", "value", "reason"], sample, note)


def _counts(record: RunRecord) -> list[Table]:
    sources = [
        [name, *(f"{count:,}" for count in (it.read, it.accepted, it.rejected, it.filtered))]
        for name, it in record.sources.items()
    ]
    outputs = [
        [name, "not published" if it.status == "built" else it.status, f"{it.published:,}"]
        for name, it in record.outputs.items()
        if it.target
    ]
    return [
        Table.of("Sources", ["source", "read", "accepted", "rejected", "filtered"], sources),
        Table.of("Outputs", ["output", "status", "rows"], outputs),
    ]


def _link(label: str, url: str | None) -> tuple[str, str] | None:
    return (label, link) if (link := web_link(url)) else None


def _fields(record: RunRecord) -> dict[str, Any]:
    fields = record.model_dump(mode="json", include={"pipeline", "id", "status", "window", "failed_step", "committed"})
    return fields | {"published": record.published, "rejected": record.rejected, "rerun": rerun_command(record)}
