"""Tells which window a DAG run is for."""

from datetime import UTC, datetime
from typing import Any

from airflow.sdk import Context

from loadstone.airflow.timetable import window_by_hand
from loadstone.airflow.trigger_form import DATE
from loadstone.errors import Invalid
from loadstone.windows import Calendar, Window, parse_moment


def window_of_run(context: Context, calendar: Calendar, upstream: str | None, *, has_own_dag: bool) -> Window:
    """Told by what the DAG run was created with, and never by the clock, so clearing it changes nothing.

    `upstream` is the window of the other pipeline's run that set this one off.
    """
    run: Any = context["dag_run"]
    asked = None if run.run_type == "backfill" else context["params"].get(DATE)
    if named := upstream or asked:
        return calendar.pick(parse_moment(str(named).strip()), datetime.now(UTC))
    start, end = run.data_interval_start, run.data_interval_end
    if not has_own_dag:
        window = calendar.latest_closed(end or run.logical_date or run.run_after)
    elif start == end:
        window = window_by_hand(calendar, run.logical_date or run.run_after, run.run_after)
    elif (window := calendar.holding(start)).end < end and run.run_type == "manual":
        raise Invalid("The run's data interval spans several windows.", hint="Use a backfill to run them all.")
    return calendar.pick(window.start, datetime.now(UTC))
