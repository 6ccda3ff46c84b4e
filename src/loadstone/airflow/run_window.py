"""Tells which window a DAG run is for."""

from datetime import UTC, datetime
from typing import Any

from airflow.sdk import Context

from loadstone.airflow.picked_days import days_from_form
from loadstone.airflow.timetable import window_by_hand
from loadstone.airflow.trigger_form import DATE
from loadstone.errors import Invalid
from loadstone.windows import Calendar, Window, parse_moment

BY_TIMETABLE = ("scheduled", "backfill")
"""The types of run whose data interval the timetable has chosen."""


def window_of_run(context: Context, calendar: Calendar, upstream: str | None, *, has_own_dag: bool) -> Window:
    """Told by what the DAG run was created with, and never by the clock, so clearing it changes nothing.

    `upstream` is the window of the other pipeline's run that set this one off.
    """
    run: Any = context["dag_run"]
    asked = None if run.run_type == "backfill" else context["params"].get(DATE)
    if has_own_dag:
        window = window_asked_for(calendar, run, upstream or asked)
    else:
        end = run.data_interval_end or run.logical_date or run.run_after
        window = _named(calendar, asked) or calendar.latest_closed(end)
    return calendar.pick(window.start, datetime.now(UTC))


def window_asked_for(calendar: Calendar, run: Any, date: object) -> Window:
    """The window of a run of a pipeline's own DAG, which may still be open. `date` is the form's field."""
    if named := _named(calendar, date):
        return named
    start, end = run.data_interval_start, run.data_interval_end
    if start == end:
        return window_by_hand(calendar, run.logical_date or run.run_after, run.run_after)
    window = calendar.holding(start)
    if run.run_type in BY_TIMETABLE:
        return window
    if run.logical_date and run.logical_date < start and window == calendar.latest_closed(run.run_after):
        # Airflow's command line and operators take the interval from the present, whatever the logical date.
        return calendar.holding(run.logical_date)
    if window.end >= end or run.run_type != "manual":
        return window
    if (days := days_from_form(calendar, start, end)) and len(picked := [*calendar.between(*days)]) == 1:
        return picked[0]
    raise Invalid("The run's data interval spans several windows.", hint="Use a backfill to run them all.")


def _named(calendar: Calendar, date: object) -> Window | None:
    text = str(date or "").strip()
    return calendar.holding(parse_moment(text)) if text else None
