"""The fields of Airflow's form for starting a run by hand."""

from airflow.sdk import Param

from loadstone.spec.project import Job

DATE = "date"
"""The parameter by which a run that is started by hand names its window."""
_DATE_HELP = "A day (2026-03-01) or a time in the window to run. Leave it empty for the latest closed window."


def form_fields(job: Job) -> dict[str, Param]:
    return {DATE: Param(None, type=["null", "string"], title="Date of the data", description=_DATE_HELP)}
