"""What a pipeline updates, as Airflow assets."""

from urllib.parse import quote

from airflow.sdk import Asset

from loadstone.spec import templates
from loadstone.spec.project import Job


def pipeline_asset(name: str) -> Asset:
    """Gets one event for each run that ends well, with its window. `after` follows it."""
    return _asset(f"pipeline:{name}", f"pipeline/{name}", "pipeline")


def table_assets(job: Job) -> dict[str, Asset]:
    """The asset of each output that loads a table, by the output's name."""
    to = job.pipeline.to
    tables = {
        name: templates.without_settings(flow.output.table or name).lower()
        for name, flow in job.flows.items()
        if flow.output.loads_table
    }
    return {name: _asset(f"{to}/{table}", f"table/{to}/{table}", "table") for name, table in tables.items()}


def _asset(name: str, path: str, group: str) -> Asset:
    """Airflow takes only ASCII names."""
    return Asset(name=quote(name, safe="/:"), uri=f"loadstone://{quote(path)}", group=group)
