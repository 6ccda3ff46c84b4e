"""Starts runs of the same DAG for windows that would otherwise get none."""

from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from functools import partial
from itertools import islice
from typing import Any

from loadstone.airflow import internals
from loadstone.airflow.tasks.task import AFTER, WINDOW, Task
from loadstone.airflow.trigger_form import DATE
from loadstone.records import Status
from loadstone.report.history import History
from loadstone.windows import Window, parse_moment

CATCH_UP = "catch_up__"
_ASKED_AT_ONCE = 100


def catch_up(task: Task) -> str | None:
    """The timetable runs the windows of an outage. This finds the others: those that failed, or came before Airflow.

    Each run starts just the next one, so a long stretch that has no files costs one alert, and not hundreds.
    """
    if task.dag_run.run_type != "scheduled" and not task.dag_run.run_id.startswith(CATCH_UP):
        task.say("Only a scheduled run starts catching up.")
        return None
    job, own = task.job, task.window()
    history = History.for_a_run(task.workspace)
    latest = {record.window: record.status for record in reversed(history.records)}
    if latest.get(own, Status.FAILED) in (Status.FAILED, Status.RUNNING):
        task.say("This run has failed, so missed windows are left to the next scheduled one.")
        return None
    reached = max([own, *(it.window for it in history.records if (it.airflow_run_id or "").startswith("scheduled"))])
    missed = (
        (f"{CATCH_UP}{window.id}", window.id)
        for gap in history.gaps
        for window in job.calendar.within(gap)
        if window < reached and latest.get(window) is not Status.BLOCKED
        if not job.pipeline.start or window.days[-1] >= job.pipeline.start
    )
    for run_id, window_id in _not_started(task, missed):
        window = job.calendar.holding(parse_moment(window_id))
        if not _is_being_run(task, window, history):
            _start(task, run_id, window_id)
            return window_id
    task.say("There is nothing to catch up.")
    return None


def run_coalesced_windows(task: Task) -> None:
    """Airflow makes one run for all events that came while the DAG was busy, and tells it of the first one only."""
    told, run = task.upstream_events(), task.dag_run
    if not told or not task.operator.inlets or run.clear_number or task.context.get("task_reschedule_count"):
        return
    events = sorted([*told, *events_since(task, told[-1].timestamp)], key=lambda it: it.timestamp)
    latest = {it.extra[WINDOW]: it.timestamp for it in events if WINDOW in it.extra and it.timestamp < run.start_date}
    run_windows(task, {window: at for window, at in latest.items() if window != told[-1].extra[WINDOW]})


def events_since(task: Task, moment: datetime) -> list[Any]:
    """Those of all upstreams."""
    events = task.context["inlet_events"]
    return [event for inlet in task.operator.inlets for event in events[inlet].after(moment.isoformat())]


def run_windows(task: Task, loaded: Mapping[str, datetime]) -> bool:
    """Starts one run for each time that a window was loaded upstream. Tells whether any was new."""
    wanted = sorted((f"{AFTER}{at.astimezone(UTC).isoformat()}__{window}", window) for window, at in loaded.items())
    new = list(_not_started(task, iter(wanted)))
    for run_id, window in new:
        _start(task, run_id, window)
    return bool(new)


def _is_being_run(task: Task, window: Window, history: History) -> bool:
    """Its scheduled run may be waiting for its turn, or a run by hand may be at work on it."""
    count = partial(task.instance.get_dr_count, task.instance.dag_id, states=["queued", "running"])
    run_ids = [it.airflow_run_id for it in history.records if it.window == window and it.airflow_run_id]
    return bool(count(logical_dates=[window.start]) or (run_ids and count(run_ids=run_ids)))


def _not_started(task: Task, runs: Iterator[tuple[str, str]]) -> Iterator[tuple[str, str]]:
    """Each run's id and window. An id is used once, so nothing is started again and again."""
    instance = task.instance
    while some := dict(islice(runs, _ASKED_AT_ONCE)):
        known = instance.get_task_states(instance.dag_id, task_ids=[instance.task_id], run_ids=[*some])
        yield from ((run_id, window) for run_id, window in some.items() if run_id not in known)


def _start(task: Task, run_id: str, window: str) -> None:
    internals.start_run(task.instance.dag_id, run_id, {DATE: window})
    task.say(f"Started the run {run_id}, for the window {window}.")
