"""Finds out whether a run was stopped by hand, and keeps such a run red.

Marking a run as failed makes Airflow skip its unfinished tasks. While a teardown such as `notify` is left, Airflow
does not set the run's state, and later takes the skipped tasks for a success.
"""

from typing import Any

from airflow.sdk import TriggerRule
from airflow.sdk.exceptions import AirflowSkipException

from loadstone.airflow import internals
from loadstone.airflow.operators import StepOperator
from loadstone.airflow.tasks.task import GAVE_WAY, Task
from loadstone.errors import Problem, Refused

_RULES_THAT_SKIP = (TriggerRule.ALL_FAILED, TriggerRule.ONE_FAILED, TriggerRule.ALL_SKIPPED)
"""These skip a task although none before it was skipped."""


def verdict(task: Task) -> None:
    """Fails only where the run would otherwise be green, so that a failed run has no second red task."""
    states = task.states()
    *_, last = states.values()
    failed = [task.operator.siblings()[name] for name, state in states.items() if state == "failed"]
    if last in ("failed", "upstream_failed"):
        task.say("The run's colour is that of its tasks.")
    elif causes := failed or stopped_at(task, states):
        raise Refused(*map(stopped_by_hand, causes))
    elif last == "skipped":
        raise AirflowSkipException("The pipeline did not run.")
    else:
        task.say("The run was not stopped by hand.")


def stopped_at(task: Task, states: dict[str, str | None]) -> list[StepOperator]:
    """The tasks that were next when the run was stopped. There are none if it was not."""
    siblings = task.operator.siblings()
    skipped = [siblings[name] for name, state in states.items() if state == "skipped" and siblings[name].step != "when"]
    if not skipped or task.pull(skipped[0].local_id, GAVE_WAY) or _is_skipped_by_outer_dag(task, skipped[0]):
        return []
    ids = {each.task_id for each in skipped}
    return [each for each in skipped if not ids & each.get_flat_relative_ids(upstream=True)]


def stopped_by_hand(at: StepOperator) -> Problem:
    return Problem(
        f"The run was stopped at `{at.local_id}`: it was marked as failed, or its tasks were skipped.",
        f"To go on, clear `{at.local_id}` with the tasks downstream.",
    )


def _is_skipped_by_outer_dag(task: Task, first_skipped: StepOperator) -> bool:
    """Whether a task before the pipeline's group has chosen to skip it."""
    if first_skipped is not next(iter(task.operator.siblings().values())):
        return False
    instance, before = task.instance, first_skipped.get_flat_relatives(upstream=True)
    path = {first_skipped.task_id, *(each.task_id for each in before)}
    ended = {each["task_id"]: each for each in instance.get_task_breadcrumbs(instance.dag_id, instance.run_id)}

    def state_of(task_id: str) -> str | None:
        return ended[task_id]["state"] if task_id in ended else None

    def has_chosen(outer: Any) -> bool:
        if state_of(outer.task_id) == "skipped":
            has_run = bool(ended[outer.task_id]["duration"])
            maps_nothing = outer.get_needs_expansion() and {*map(state_of, outer.upstream_task_ids)} <= {"success"}
            return has_run or maps_nothing or outer.trigger_rule in _RULES_THAT_SKIP
        return bool(path & internals.skipped_by(instance, outer))

    return any(map(has_chosen, before))
