"""The tasks that read a source of many files on several workers."""

from collections.abc import Callable
from copy import copy
from typing import Any, cast

from airflow.sdk import BaseOperator, Context, TriggerRule

from loadstone.airflow.operators import StepOperator


class ShareOperator(BaseOperator):
    """Airflow stores the arguments of a mapped task, so this one takes its pipeline from the task before it."""

    custom_operator_name = StepOperator.custom_operator_name

    def __init__(self, *, split_id: str, files: str, **options: Any) -> None:
        super().__init__(**options)
        self.split_id, self.files = split_id, files

    def execute(self, context: Context) -> Any:
        operator = copy(cast(StepOperator, self.dag.get_task(self.split_id)))
        operator.step, operator.local_id = "share", f"share_{operator.subject}"
        return operator.execute(context)


def add_fan_out(task: Callable[..., StepOperator], source: str, options: dict[str, Any]) -> list[StepOperator]:
    """Gives the first task and the last. That one also runs after a share has failed, and tells why it did."""
    split = task("split", source)
    shares = ShareOperator.partial(task_id=f"share_{source}", split_id=split.task_id, **options)
    gather = task("extract", source, trigger_rule=TriggerRule.ALL_DONE_MIN_ONE_SUCCESS)
    split >> shares.expand(files=split.output) >> gather
    split >> gather
    return [split, gather]
