"""Does once, before the workers are forked, what every task would otherwise do again."""

from importlib import import_module

from pydantic import BaseModel

_MODULES = (
    "airflow.dag_processing.dagbag",
    "airflow.sdk.execution_time.supervisor",
    "airflow.sdk.serde",
    "loadstone.airflow.tasks",
    "loadstone.alerts",
    "loadstone.destinations.duckdb",
    "loadstone.sources.files",
)


def warm_up() -> None:
    for name in _MODULES:
        import_module(name)
    build_models()


def build_models(base: type[BaseModel] = BaseModel) -> None:
    for model in base.__subclasses__():
        if model.__module__.startswith("loadstone."):
            model.model_rebuild()
            build_models(model)
