"""Pipelines as Airflow DAGs. Airflow is imported only when `dag` or `task_group` is asked for."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from loadstone.airflow.dags import dag, task_group

__all__ = ["dag", "task_group"]


def __getattr__(name: str) -> Any:
    if name in __all__:
        from loadstone.airflow import dags

        return getattr(dags, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
