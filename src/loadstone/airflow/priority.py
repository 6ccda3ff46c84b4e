"""Which task gets the next free worker. Airflow stores this class's path with each DAG."""

from typing import Any

from airflow.task.priority_strategy import PriorityWeightStrategy

_BEHIND_ALL_OTHERS = -1000


class BackfillsLast(PriorityWeightStrategy):
    """A run that has begun ends before another begins, and a backfill takes only the workers that are left.

    Airflow would put the oldest dates first, so a long backfill would hold up every schedule until its end.
    """

    def get_weight(self, ti: Any) -> int:
        progress = ti.task.priority_weight + len(ti.task.get_flat_relative_ids(upstream=True))
        return int(progress + (_BEHIND_ALL_OTHERS if (ti.run_id or "").startswith("backfill__") else 0))
