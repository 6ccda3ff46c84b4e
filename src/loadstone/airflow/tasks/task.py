"""One try of a task, and what Airflow can tell it."""

from dataclasses import replace
from functools import cache, cached_property
from typing import Any

from airflow.sdk import Context
from airflow.sdk.log import mask_secret
from rich.console import Console

from loadstone.airflow import internals
from loadstone.airflow.operators import StepOperator
from loadstone.airflow.run_window import window_of_run
from loadstone.connections import Connection, Connections
from loadstone.errors import Refused
from loadstone.frozen import frozen
from loadstone.masking import known_secrets, mask, mask_all
from loadstone.report.chain import Chain
from loadstone.spec.project import Job
from loadstone.steps import restart
from loadstone.windows import Window
from loadstone.workspace.manifests import Request
from loadstone.workspace.run import Run
from loadstone.workspace.store import new_run_id
from loadstone.workspace.workspace import Workspace

RUN, ERROR, WINDOW, GAVE_WAY = "run", "error", "window", "gave_way"
"""Keys in XCom and in an asset event."""
AFTER = "after__"
"""How the id of a run begins that was started for a window which an upstream has loaded."""
ENDED = ("success", "failed", "upstream_failed", "skipped", "removed")
"""The states of a task that is not going to run unless it is cleared."""
_WIDTH_OF_A_LOG = 120


@frozen
class Task:
    operator: StepOperator
    context: Context
    given_run: Run | None = None
    """The run to work on, once this try has started one."""
    is_stand_in: bool = False
    """Whether `operator` is an earlier task, whose step this try does in its place."""

    @property
    def job(self) -> Job:
        return self.operator.setup.job

    @property
    def instance(self) -> Any:
        return self.context["ti"]

    @property
    def dag_run(self) -> Any:
        return self.context["dag_run"]

    @cached_property
    def console(self) -> Console:
        return Console(width=_WIDTH_OF_A_LOG, color_system=None, markup=False, highlight=False, emoji=False)

    @cached_property
    def connections(self) -> Connections:
        return Connections(cache(self._find_connection), airflow_first=True)

    @cached_property
    def workspace(self) -> Workspace:
        return Workspace(self.job, self.connections)

    @cached_property
    def chain(self) -> Chain:
        return Chain.for_a_run(self.workspace)

    @cached_property
    def run(self) -> Run:
        return self.given_run or restart.current(self.first_run())

    @property
    def times_cleared(self) -> int:
        """How often any of the DAG run's tasks have been cleared."""
        return self.dag_run.clear_number or 0

    def first_run(self) -> Run:
        """The run that `begin` has started."""
        run_id = self.pull("begin", RUN)
        if not run_id:
            raise Refused("`begin` has not run.", hint="Clear the whole run.")
        return Run(self.workspace, run_id)

    def own_run_id(self) -> str:
        """The id of a new run, which this task's later tries get too."""
        if not (run_id := self.recall(RUN)):
            self.keep(RUN, run_id := new_run_id())
            self.context["task_state_store"].set(RUN, run_id)
        return str(run_id)

    def request(self) -> Request:
        setup, run_id = self.operator.setup, self.dag_run.run_id
        return setup.request or Request(
            window=self.window(),
            is_following=setup.has_own_dag and bool(run_id.startswith(AFTER) or self.upstream_events()),
            airflow_run_id=run_id,
            times_cleared=self.times_cleared,
        )

    def states(self) -> dict[str, str | None]:
        """The state of each of the pipeline's tasks, in their order, without the teardowns."""
        found = self._states_in_airflow()
        return {name: found.get(it.task_id) for name, it in self.operator.siblings().items() if not it.is_teardown}

    def standing_in_for(self, sibling: str) -> "Task":
        return replace(self, operator=self.operator.siblings()[sibling], given_run=self.run, is_stand_in=True)

    def window(self) -> Window:
        has_own_dag = self.operator.setup.has_own_dag
        events = self.upstream_events() if has_own_dag else []
        upstream = events[-1].extra[WINDOW] if events else None
        return window_of_run(self.context, self.job.calendar, upstream, has_own_dag=has_own_dag)

    def upstream_events(self) -> list[Any]:
        """The events of other pipelines that this run was started for, oldest first."""
        events = (event for event in self.dag_run.consumed_asset_events if WINDOW in event.extra)
        return sorted(events, key=lambda event: event.timestamp)

    def say(self, text: str) -> None:
        self.console.print(mask(text), soft_wrap=True)

    def push(self, key: str, value: Any) -> None:
        """A stand-in replaces what the earlier task has told, which is of rows that will not be loaded."""
        instance, task_id = self.instance, self.operator.task_id
        if not self.is_stand_in:
            instance.xcom_push(key, value)
        elif (
            self._states_in_airflow().get(task_id) == "success" and self.run.id == restart.current(self.first_run()).id
        ):
            internals.set_xcom(instance, task_id, key, value)

    def give(self, result: Any) -> None:
        """Does for a stand-in what Airflow does with a task's result."""
        self.push("return_value", mask_all(result))

    def sum_up(self, *lines: str) -> None:
        """Airflow's XCom page folds structured values away, but shows text."""
        self.push("summary", mask("\n".join(lines)))

    def pull(self, sibling: str, key: str) -> Any:
        return self.instance.xcom_pull(task_ids=self.operator.siblings()[sibling].task_id, key=key)

    def recall(self, key: str) -> Any:
        """What an earlier try has kept. Clearing the task raises `max_tries`, and so starts afresh."""
        return self.context["task_state_store"].get(f"{key}-{self.instance.max_tries}")

    def keep(self, key: str, value: Any) -> None:
        self.context["task_state_store"].set(f"{key}-{self.instance.max_tries}", value)

    def latest_own_run_id(self) -> Any:
        """The last one that `own_run_id` has made, also before the task was cleared."""
        return self.context["task_state_store"].get(RUN)

    def _states_in_airflow(self) -> dict[str, str | None]:
        run_id = self.dag_run.run_id
        return dict(self.instance.get_task_states(self.instance.dag_id, run_ids=[run_id])[run_id])

    def _find_connection(self, name: str) -> Connection | None:
        fallback = self.operator.setup.lookup
        found = internals.find_connection(name) or (fallback(name) if fallback else None)
        hand_secrets_to_airflow()
        return found


def hand_secrets_to_airflow() -> None:
    if secrets := known_secrets():
        mask_secret([*secrets])
