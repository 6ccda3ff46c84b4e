"""What a person should know or do about a pipeline, the worst first. For `state`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice

from loadstone import commands
from loadstone.errors import Problem, counted
from loadstone.frozen import frozen
from loadstone.records import RunRecord, Status
from loadstone.report.days import Day
from loadstone.report.history import History
from loadstone.report.silence import Silence
from loadstone.report.words import local_time
from loadstone.spec.present_only import records_the_past
from loadstone.windows import Window
from loadstone.workspace.processes import AIRFLOW_HINT

_MOST_COUNTED = 1000
_MOST_NAMED = 4


@frozen
class Finding:
    word: str
    """The pipeline's state, if this is its first finding."""
    tone: str
    """One of `state.TONES`. With "none" it is only worth knowing, and leaves the state as it is."""
    problem: Problem
    run: RunRecord | None = None
    source: str | None = None
    """The one that it is about. A failed or rejecting run may be about several, and tells them itself."""
    is_upstream: bool = False
    """Whether it is about the pipelines that this one runs after."""


def findings_of(
    history: History, days: Sequence[Day], silences: Sequence[Silence], upstream: Sequence[Finding]
) -> Iterator[Finding]:
    yield from _failures([day.failure for day in days if day.failure])
    if history.waiting and history.has_stopped_waiting:
        message = f"The run for {history.waiting.window} has stopped looking for {_some(history.waiting.missing)}."
        yield Finding("failed", "bad", Problem(message, AIRFLOW_HINT))
    yield from (Finding("behind", "bad", problem) for problem in history.held.behind)
    if history.verification and (difference := history.verification.difference):
        yield Finding("differs", "bad", difference)
    if late := history.lateness(history.due) if history.due and history.is_overdue else None:
        is_held_up = any(it.word == "waiting" for it in upstream)
        yield Finding("overdue", "bad", replace(late, hint="") if is_held_up else late)
    yield from (it for it in upstream if it.tone == "bad")
    if history.ledger_problem:
        yield Finding("unknown", "bad", history.ledger_problem)
    yield from (Finding("set aside", "bad", it.problem, source=it.source) for it in history.set_aside if it.problem)
    for silence in sorted(silences, key=lambda it: not it.is_expected_by_user):
        yield Finding("silent", "bad" if silence.is_expected_by_user else "warn", silence.problem, None, silence.source)
    yield from _gaps(history, is_due_told=bool(late) or any(it.failure and it.window == history.due for it in days))
    yield from _undone(history)
    yield from _of_the_newest_data(days)
    if history.job.pipeline.verify and history.verification and (failure := history.verification.failure):
        yield Finding("unverified", "warn", failure)
    if history.held.stale:
        message = f"An earlier version of the pipeline built {counted(history.held.stale, 'delivery', 'deliveries')}."
        hint = f"Rebuild what is stale with `{commands.rebuild_stale(history.job.name)}`."
        if past := next((it for it in history.job.flows.values() if records_the_past(history.job, it)), None):
            hint += f" The past windows of `{past.name}` stay as they are, since its sources have only today's rows."
        yield Finding("stale", "warn", Problem(message, hint))
    yield from (it for it in upstream if it.tone != "bad")
    if (note := history.waiting) and not history.has_stopped_waiting:
        until = local_time(note.until, note.window.timezone)
        yield Finding(
            "waiting", "running", Problem(f"The run for {note.window} waits for {_some(note.missing)} until {until}.")
        )
    yield from _refresh(history)


def _failures(records: list[RunRecord]) -> Iterator[Finding]:
    """Each with its cause, the newest window first. Beyond a few, they share one finding."""
    older, newest = records[:-_MOST_NAMED], records[-_MOST_NAMED:]
    for record in reversed(newest):
        yield Finding(record.status.value, "bad", _cause(record), record)
    if older:
        reruns = commands.rerun_all(older)
        message = f"{counted(len(older), 'earlier window')} did not load either, from {older[0].window} on."
        hint = f"Run {'them' if len(reruns) <= _MOST_NAMED else 'the first'} again with "
        hint += " and ".join(f"`{it}`" for it in reruns[:_MOST_NAMED])
        yield Finding(older[-1].status.value, "bad", Problem(message, f"{hint}."), older[-1])


def _cause(record: RunRecord) -> Problem:
    cause = record.problems[0] if record.problems else Problem("The run gave no cause.")
    return replace(cause, hint=f"{cause.hint} Run it again with `{commands.rerun(record)}`.".strip(), rows=[])


def _undone(history: History) -> Iterator[Finding]:
    latest = next((it for it in history.all_runs if it.committed and not it.undone_by), None)
    if latest and latest.undoes:
        redo = commands.redo(latest.pipeline, latest.undoes)
        hint = f"Fix the source or the pipeline, and run it again. Or load the same once more with `{redo}`."
        yield Finding("undone", "warn", Problem(f"The run {latest.undoes} was undone.", hint), latest)


def _refresh(history: History) -> Iterator[Finding]:
    """One that failed has left every table as it was, unless it ended before it could record its commit."""
    latest = next((it for it in history.records if it.status is not Status.RUNNING), None)
    if latest and latest.is_idle_refresh:
        cause = _cause(latest)
        message = f"The last --full-refresh {'was blocked' if latest.status is Status.BLOCKED else 'failed'}"
        message += (
            " after its tables were published" if latest.id in history.held.last_loads else ", and changed nothing"
        )
        yield Finding("refresh", "none", replace(cause, message=f"{message}. {cause.message}"), latest)


def _gaps(history: History, *, is_due_told: bool) -> Iterator[Finding]:
    gaps, calendar = history.gaps, history.job.calendar
    if not gaps or (gaps == [history.due] and is_due_told):
        return
    count = sum(1 for _ in islice(chain.from_iterable(map(calendar.within, gaps)), _MOST_COUNTED + 1))
    amount = f"Over {_MOST_COUNTED:,} windows" if count > _MOST_COUNTED else counted(count, "window")
    first, last = calendar.holding(gaps[0].start), calendar.before(Window(gaps[-1].end, gaps[-1].end))
    named = ", ".join(map(_stretch, gaps[-_MOST_NAMED:]))
    earlier = f", and {counted(len(gaps) - _MOST_NAMED, 'earlier gap')}" if len(gaps) > _MOST_NAMED else ""
    message = f"{amount} {'is' if count == 1 else 'are'} missing: {named}{earlier}."
    load = "Refill the table first. Then load what is still missing" if history.held.emptied else "Load what is missing"
    hint = f"{load} with `{commands.fill_gaps(history.job.name, first, last)}`."
    yield Finding("gaps", "warn", Problem(message, hint))


def _stretch(gap: Window) -> str:
    if gap.whole_days or len(gap.days) == 1:
        return str(gap)
    return f"{gap.local_start:%Y-%m-%d %H:%M} to {gap.local_end:%Y-%m-%d %H:%M %Z}"


def _of_the_newest_data(days: Sequence[Day]) -> Iterator[Finding]:
    """A later window that brought nothing does not hide it."""
    done = [day for day in days if day.loads or day.latest.status.good]
    newest = next((day for day in reversed(done) if day.has_rows), None)
    shown = [day for day in done[-1:] if day is not newest] + ([newest] if newest else [])
    for day in shown:
        for record in (it for it in day.loads if day.rejects[it.id]):
            message = f"{counted(day.rejects[record.id], 'row')} rejected."
            hint = f"See them all with `{commands.rejects(record.pipeline, record.id)}`."
            yield Finding("rejects", "warn", Problem(message, hint), record)
    warnings = [(it, record) for day in shown for record in day.warned for it in record.own_warnings]
    yield from (Finding("warning", "warn", it, run, run.source_of(it)) for it, run in warnings[:1])
    for day in done[-1:]:
        yield from (Finding("unusual", "warn", it, day.run, it.source) for it in day.unusual[:_MOST_NAMED])


def _some(names: list[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more:,} more" if more > 0 else "")
