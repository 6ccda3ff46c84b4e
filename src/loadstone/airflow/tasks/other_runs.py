"""Starts runs of the same DAG for windows that would otherwise get none."""

from collections.abc import Iterable
from datetime import UTC, datetime
from itertools import islice

from airflow.sdk.execution_time.comms import TriggerDagRun

from loadstone.airflow.operators import DATE
from loadstone.airflow.tasks.task import WINDOW, Task, ask_supervisor
from loadstone.history import History
from loadstone.records import Status
from loadstone.steps.run import Run

AFTER = "after__"
_AT_A_TIME = 100


def catch_up(task: Task) -> list[str]:
    """The timetable runs the windows of an outage. This finds the others: those that failed, or came before Airflow."""
    if task.dag_run.run_type != "scheduled":
        task.say("Only a scheduled run catches up.")
        return []
    job, own = task.job, task.window()
    history = History.read(job, Run(job, task.connections).store)
    latest = {record.window: record.status for record in reversed(history.records)}
    if latest.get(own, Status.FAILED) is Status.FAILED:
        task.say("This run has failed, so missed windows are left to the next one.")
        return []
    missed = (
        window
        for gap in history.gaps
        for window in job.calendar.within(gap)
        if window < own and latest.get(window) is not Status.BLOCKED
        if not job.pipeline.start or window.days[-1] >= job.pipeline.start
    )
    started: list[str] = []
    while len(started) < _AT_A_TIME and (some := [*islice(missed, _AT_A_TIME)]):
        started += _start(task, ((f"catch_up__{window.id}", window.id) for window in some))
    if not started:
        task.say("There is nothing to catch up.")
    return started


def run_coalesced_windows(task: Task) -> None:
    """Airflow makes one run for all events that came while the DAG was busy, and tells it of the first one only."""
    told, run = task.upstream_events(), task.dag_run
    if not told or not task.operator.inlets or run.clear_number:
        return
    own = told[-1].timestamp
    since = task.context["inlet_events"][task.operator.inlets[0]].after(own.isoformat())
    others = [it for it in (*told, *since) if it.timestamp != own and it.timestamp < run.start_date]
    wanted = {f"{AFTER}{it.timestamp.astimezone(UTC).isoformat()}": it.extra.get(WINDOW) for it in others}
    runs = iter([(run_id, window) for run_id, window in sorted(wanted.items()) if window])
    while some := [*islice(runs, _AT_A_TIME)]:
        _start(task, some)


def _start(task: Task, runs: Iterable[tuple[str, str]]) -> list[str]:
    """Each run's id and window. An id is used once, so nothing is started again and again."""
    wanted, dag_id = dict(runs), task.instance.dag_id
    known = task.instance.get_task_states(dag_id, task_ids=[task.instance.task_id], run_ids=[*wanted])
    new = {run_id: window for run_id, window in wanted.items() if run_id not in known}
    for run_id, window in new.items():
        ask_supervisor(TriggerDagRun(dag_id=dag_id, run_id=run_id, conf={DATE: window}, run_after=datetime.now(UTC)))
        task.say(f"Started the run {run_id}, for the window {window}.")
    return [*new.values()]
