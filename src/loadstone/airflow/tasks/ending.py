"""The `notify` task: completes the run's record, and sends its one alert."""

from contextlib import suppress
from typing import Any
from urllib.parse import quote

from airflow.sdk.exceptions import AirflowSkipException

from loadstone.airflow import internals
from loadstone.airflow.operators import StepOperator
from loadstone.airflow.tasks.stopping import stopped_at, stopped_by_hand
from loadstone.airflow.tasks.task import ERROR, RUN, Task
from loadstone.errors import Blocked, Failed, Invalid, LoadstoneError, Problem, Refused
from loadstone.records import RunRecord
from loadstone.report.links import Links
from loadstone.report.terminal import print_record
from loadstone.steps import restart
from loadstone.steps.begin import opening_record
from loadstone.workspace import manifests
from loadstone.workspace.manifests import Manifest, Request
from loadstone.workspace.run import Run

_ERRORS = {kind.exit_code: kind for kind in (Failed, Invalid, Blocked)}
_NEARBY_WINDOWS = 10


def notify(task: Task) -> dict[str, Any]:
    siblings, setup = task.operator.siblings(), task.operator.setup
    states = task.states()
    failed = [siblings[name] for name, state in states.items() if state == "failed"] or stopped_at(task, states)
    if not failed and states["load"] != "success":
        raise AirflowSkipException("The pipeline did not run.")
    run, record = _conclude_failure(task, failed, states) if failed else (task.run, task.run.update_record())
    setup.on_end(record)
    print_record(task.console, record)
    if not setup.notifies or record.dry_run:
        unsent = []
    elif task.dag_run.run_type == "backfill":
        unsent = _sum_up_backfill(task, run, record)
    else:
        from loadstone.alerts import alert

        cause = next(
            (each for each in failed if _step_of(each) == record.failed_step), (failed or [siblings["load"]])[0]
        )
        unsent = alert(run, record, **({} if setup.request else _addresses(task, record, cause)))
    if unsent:
        setup.on_end(record.model_copy(update={"warnings": [*record.warnings, *unsent]}))
        # Another try of an alert tells only those whom it missed, but a backfill's summary is gone.
        raise (Refused if task.dag_run.run_type == "backfill" else Failed)(*unsent)
    return {"status": record.status.value, RUN: record.id}


def _conclude_failure(task: Task, failed: list[StepOperator], states: dict[str, str | None]) -> tuple[Run, RunRecord]:
    """A task that was killed has left no manifest, and one that could not reach the store no record either."""
    run = _failed_run(task, failed[0], states)
    is_stopped = bool(stopped_at(task, states))
    errors = {_step_of(each): _error_of(task, each, is_stopped) for each in failed}
    try:
        request = task.request()
    except Invalid:  # the date that it was given is what failed
        window = task.job.calendar.latest_closed(task.dag_run.run_after)
        request = Request(window=window, airflow_run_id=task.dag_run.run_id)
    record = opening_record(run, request)
    with suppress(OSError, LoadstoneError):
        if not run.store.find(run.id):
            run.store.save(record)
        for step, error in errors.items():
            run.fail(step, error, run.manifest(step, Manifest))
        record = run.store.record(run.id)
    if record.exit_code:
        return run, record
    step, error = max(errors.items(), key=lambda each: each[1].exit_code)
    return run, record.ended_by(error, step)


def _failed_run(task: Task, failed: StepOperator, states: dict[str, str | None]) -> Run:
    """A new one if the failure came before any had begun, so that a record of rows that were loaded stays as it is."""
    run_id = None if failed.step == "wait" else task.pull("begin", RUN)
    run = Run(task.workspace, run_id or task.own_run_id())
    with suppress(OSError, LoadstoneError):
        run = restart.current(run)
        is_cleared = states["load"] != "success" and restart.is_outdated(run, task.times_cleared)
        if is_cleared and run.store.record(run.id).covers_its_window:
            return Run(task.workspace, task.own_run_id())
    return run


def _error_of(task: Task, failed: StepOperator, is_stopped: bool) -> LoadstoneError:
    told = task.pull(failed.local_id, ERROR) or {}
    problems = [Problem(**each) for each in told.get("problems", ())]
    if told.get("is_retried"):  # it was to be tried again, so it did not end by itself
        return Failed(stopped_by_hand(failed), *problems)
    if told:
        return _ERRORS[told["exit_code"]](*problems)
    if is_stopped:
        return Failed(stopped_by_hand(failed))
    message = f"The task `{failed.local_id}` was killed, or marked as failed, before it could tell why."
    or_late = f", or it took longer than the `timeout` of {limit}" if (limit := failed.execution_timeout) else ""
    return Failed(message, hint=f"Look at its log. The machine may have run out of memory{or_late}.")


def _step_of(operator: StepOperator) -> str:
    if operator.step == "when":
        return manifests.LOAD
    return f"{operator.step}.{operator.subject}" if operator.subject else operator.step


def _sum_up_backfill(task: Task, run: Run, record: RunRecord) -> list[Problem]:
    """Each run leaves its record, and the last one sends them all. Only one `notify` of a DAG runs at a time."""
    from loadstone.alerts import alert_backfill

    folder = run.store.folder / "backfill"
    folder.write(f"{record.window.start:%Y%m%dT%H%M}.json", record)
    if _backfill_goes_on(task, record):
        task.say("The backfill sends one summary when its last run has ended.")
        return []
    names = folder.names()
    records = [each for name in names if (each := folder.read(name, RunRecord))]
    unsent = alert_backfill(task.job, task.connections, records, url=f"{_links(task).dag(task.instance.dag_id)}/runs")
    for name in names:
        folder.remove(name)
    return unsent


def _backfill_goes_on(task: Task, record: RunRecord) -> bool:
    """A task cannot ask for a backfill, so this looks for its runs: among the neighbours, before the whole history."""
    instance, calendar, dag_id = task.instance, task.job.calendar, task.instance.dag_id
    if instance.get_dr_count(dag_id, states=["queued", "running"]) <= 1:
        return False
    nearby = [record.window]
    for _ in range(_NEARBY_WINDOWS):
        nearby = [calendar.before(nearby[0]), *nearby, calendar.after(nearby[-1])]
    for dates in ([window.start for window in nearby], None):
        states = instance.get_task_states(dag_id, task_ids=[instance.task_id], logical_dates=dates)
        for run_id, state in states.items():
            if run_id != instance.run_id and state[instance.task_id] not in ("success", "failed", "skipped"):
                other = internals.dag_run(dag_id, run_id)
                if other.run_type == "backfill" and other.state in ("queued", "running"):
                    return True
    return False


def _addresses(task: Task, record: RunRecord, cause: StepOperator) -> dict[str, str]:
    """Of the run and of the log that tells most. A pipeline that is built in Python is not in the report."""
    links = _links(task)
    in_airflow = f"{links.dag(task.instance.dag_id)}/runs/{quote(task.dag_run.run_id)}"
    url = links.run(record) if record.pipeline in task.job.project.pipeline_files() else in_airflow
    return {"url": url, "log_url": f"{in_airflow}/tasks/{quote(cause.task_id)}"}


def _links(task: Task) -> Links:
    return Links(task.instance.log_url.rpartition("/dags/")[0])
