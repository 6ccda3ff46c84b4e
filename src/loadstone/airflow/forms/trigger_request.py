"""Checks a request to trigger a pipeline, and labels the run with its window."""

import secrets
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from typing import Any

from airflow.sdk.timezone import coerce_datetime

from loadstone.airflow.run_window import window_asked_for
from loadstone.airflow.trigger_form import DATE, calendar_of
from loadstone.windows import Window


def labels_for(stored_dag: Any, asked: Any) -> dict[str, str]:
    """The fields to change in the request `asked`. Raises Invalid if its run could only fail."""
    if not (calendar := calendar_of(stored_dag)):
        return {}
    now = datetime.now(UTC)
    begins = max(now, coerce_datetime(asked.run_after or now))
    run = SimpleNamespace(**dict(asked) | {"run_type": "manual", "run_after": begins})
    window = calendar.pick(window_asked_for(calendar, run, (asked.conf or {}).get(DATE)).start, begins)
    labels = {
        "dag_run_id": asked.dag_run_id or f"manual__{window.id}__{secrets.token_hex(4)}",
        "data_interval_start": window.start.isoformat(),
        "data_interval_end": window.end.isoformat(),
    }
    is_in_window = asked.logical_date and window.start <= asked.logical_date < window.end
    # Airflow gives a run no tasks if its logical date lies before their `start_date`.
    if not is_in_window and all(not task.start_date or task.start_date <= window.start for task in stored_dag.tasks):
        labels["logical_date"] = _just_after_start(window).isoformat()
    return labels


def _just_after_start(window: Window) -> datetime:
    """No two runs may share a logical date, and the start itself belongs to the scheduled or backfilled run."""
    return window.start + timedelta(microseconds=1 + secrets.randbelow(999_999))
