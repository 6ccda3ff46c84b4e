"""Lists Loadstone among Airflow's providers."""

from importlib.metadata import version
from typing import Any


def get_provider_info() -> dict[str, Any]:
    return {
        "package-name": "loadstone",
        "name": "Loadstone",
        "description": "ETL pipelines that publish correct data exactly once, or change nothing.",
        "versions": [version("loadstone")],
    }
