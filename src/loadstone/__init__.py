"""ETL pipelines on Apache Airflow that publish correct data exactly once, or change nothing."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from loadstone.records import RunRecord
    from loadstone.runner import run
    from loadstone.spec.after_load import FollowUp, Notify, Recipient
    from loadstone.spec.columns import Column
    from loadstone.spec.outputs import Check, Output
    from loadstone.spec.pipeline import After, Pipeline, Retries
    from loadstone.spec.sources import FileSource, HttpSource, PythonSource, QuerySource
    from loadstone.user_code import RunContext

__all__ = [
    "After",
    "Check",
    "Column",
    "FileSource",
    "FollowUp",
    "HttpSource",
    "Notify",
    "Output",
    "Pipeline",
    "PythonSource",
    "QuerySource",
    "Recipient",
    "Retries",
    "RunContext",
    "RunRecord",
    "run",
]
_LIGHTEST_FIRST = ("spec.columns", "spec.outputs", "spec.sources", "spec.after_load", "spec.pipeline", "user_code")


def __getattr__(name: str) -> Any:
    """Imports on first use, so that a command loads only what it needs."""
    if name in __all__:
        for home in (*_LIGHTEST_FIRST, "records", "runner"):
            if found := getattr(import_module(f"{__name__}.{home}"), name, None):
                return found
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
