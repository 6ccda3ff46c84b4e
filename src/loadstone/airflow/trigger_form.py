"""The fields of Airflow's form for starting a run by hand."""

from typing import Any

from airflow.sdk import Param

from loadstone.spec.project import Job
from loadstone.windows import Calendar

DATE = "date"
"""The parameter by which a run that is started by hand names its window."""
_DATE_HELP = "A day (2026-03-01) or a time in the window to run. Leave it empty for the latest closed window."
_BLANK_OR_DATE = r"^\s*(\d{4}-?\d\d-?\d\d([T ].*)?)?\s*$"
"""For Airflow's command line and operators, whose requests do not pass through the API's checks."""
_CALENDAR = "x-loadstone-calendar"
"""The API server and the scheduler see only the stored DAG, so the field's schema carries the pipeline's calendar."""


def form_fields(job: Job) -> dict[str, Param]:
    calendar: dict[str, Any] = {_CALENDAR: {"cron": job.calendar.cron, "timezone": job.calendar.timezone}}
    title = "Date of the data"
    return {DATE: Param(None, _DATE_HELP, type=["null", "string"], title=title, pattern=_BLANK_OR_DATE, **calendar)}


def calendar_of(stored_dag: Any) -> Calendar | None:
    """None for a DAG that is not a pipeline's."""
    found = stored_dag.params.get_param(DATE).schema.get(_CALENDAR) if DATE in stored_dag.params else None
    return Calendar(**found) if found else None
