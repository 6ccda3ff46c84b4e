"""Does once, before the workers are forked, what every task and every parse would otherwise do again."""

import gc
from importlib import import_module
from pathlib import Path

from pydantic import BaseModel

from loadstone.spec.outputs import Output
from loadstone.spec.pipeline import Pipeline
from loadstone.spec.project import Project

_MODULES = (
    "airflow.dag_processing.bundles.local",
    "airflow.dag_processing.dagbag",
    "airflow.sdk.execution_time.supervisor",
    "airflow.sdk.serde",
    "jinja2.ext",
    "loadstone.airflow.tasks",
    "loadstone.alerts",
    "loadstone.destinations.duckdb",
    "loadstone.sources.files.reader",
    "loadstone.sources.formats.delimited",
)


def warm_up() -> None:
    from airflow.sdk.plugins_manager import integrate_macros_plugins
    from airflow.serialization.serialized_objects import DagSerialization

    from loadstone.airflow.dags import build_dag
    from loadstone.airflow.operators import Setup

    for name in _MODULES:
        import_module(name)
    _build_models(BaseModel)
    integrate_macros_plugins()
    sample = Pipeline(name="sample", outputs={"sample": Output(sql="select 1")})
    DagSerialization.to_dict(build_dag(Setup(Project(Path(__file__).parent).job(sample))))
    gc.freeze()


def _build_models(base: type[BaseModel]) -> None:
    for model in base.__subclasses__():
        if model.__module__.startswith("loadstone."):
            model.model_rebuild()
            _build_models(model)
