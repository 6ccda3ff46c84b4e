"""Makes a run's data interval its window, for runs that came from neither the timetable nor the API."""

from contextlib import suppress
from typing import Any

from airflow.listeners import hookimpl

from loadstone.errors import Invalid

_WINDOW = "window"
"""The key under which a pipeline's asset event names its window."""


@hookimpl
def on_dag_run_running(dag_run: Any) -> None:
    """The scheduler calls this as it starts a run, and saves what is changed here."""
    # Every Airflow process loads a listener, and only the scheduler needs these.
    from loadstone.airflow.run_window import BY_TIMETABLE, window_asked_for
    from loadstone.airflow.trigger_form import DATE, calendar_of

    if dag_run.run_type in BY_TIMETABLE or not (calendar := calendar_of(dag_run.get_dag())):
        return
    events = [event for event in dag_run.consumed_asset_events if _WINDOW in event.extra]
    upstream = max(events, key=lambda event: event.timestamp).extra[_WINDOW] if events else None
    with suppress(Invalid):  # the run's first task says what is wrong
        window = window_asked_for(calendar, dag_run, upstream or (dag_run.conf or {}).get(DATE))
        dag_run.data_interval_start, dag_run.data_interval_end = window.start, window.end
