"""The one operator behind all of a pipeline's tasks."""

from collections.abc import Callable
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from airflow.sdk import BaseOperator, Context

from loadstone.frozen import frozen
from loadstone.spec.project import Job

if TYPE_CHECKING:
    from loadstone.connections import Lookup
    from loadstone.records import RunRecord
    from loadstone.report.datasets import Dataset
    from loadstone.workspace.manifests import Request


@frozen
class Setup:
    """What the tasks of one pipeline share. All but the first two fields are for `run --airflow`."""

    job: Job
    has_own_dag: bool = True
    request: "Request | None" = None
    lookup: "Lookup | None" = None
    """Finds the connections that the Airflow in which the tasks run lacks."""
    notifies: bool = True
    on_step: Callable[[str], None] = lambda task: None
    on_end: "Callable[[RunRecord], None]" = lambda record: None

    def __deepcopy__(self, memo: dict[int, Any]) -> "Setup":
        return self


class StepOperator(BaseOperator):
    """It has no templated field, so no text of a pipeline goes through Jinja."""

    custom_operator_name = "Loadstone"
    datasets: "Callable[[], tuple[list[Dataset], list[Dataset]]] | None" = None
    """Names the run's inputs and outputs. `load` sets it once it has ended well."""

    def __init__(self, *, setup: Setup, step: str, subject: str = "", **options: Any) -> None:
        self.local_id = f"{step}_{subject}" if subject else step
        options["task_id"] = self.local_id
        super().__init__(**options)
        self.setup, self.step, self.subject = setup, step, subject

    def execute(self, context: Context) -> Any:
        """What the tasks do builds on this module and on the data libraries, so only a worker imports it, by name."""
        return resolve_name("loadstone.airflow.tasks:perform")(self, context)

    def get_openlineage_facets_on_complete(self, task_instance: Any) -> Any:
        """Airflow's OpenLineage provider calls this, where it is installed and set up."""
        from loadstone.airflow.open_lineage import lineage_of

        return lineage_of(*self.datasets()) if self.datasets else lineage_of([], [])

    def siblings(self) -> dict[str, "StepOperator"]:
        """The pipeline's tasks in their order, by their ids within it."""
        ours = (task for task in self.dag.tasks if isinstance(task, StepOperator) and task.setup is self.setup)
        return {task.local_id: task for task in ours}
