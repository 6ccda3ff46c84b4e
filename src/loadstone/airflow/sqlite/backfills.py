"""Refuses a backfill whose making would keep every service from writing for too long."""

from itertools import islice
from typing import Any

from airflow.models.backfill import Backfill, InvalidBackfillDateRange
from airflow.models.serialized_dag import SerializedDagModel
from sqlalchemy import event
from sqlalchemy.orm import Session

MOST_WINDOWS = 1000
"""Airflow makes all of a backfill's runs in one transaction, at about fifty a second."""


def limit_backfills() -> None:
    """For the API and the command line alike."""
    event.listen(Backfill, "before_insert", _refuse_if_too_long)


def _refuse_if_too_long(_: Any, connection: Any, backfill: Backfill) -> None:
    with Session(connection) as session:
        stored = session.scalar(SerializedDagModel.latest_item_select_object(backfill.dag_id))
    windows = stored.dag.iter_dagrun_infos_between(backfill.from_date, backfill.to_date)
    if next(islice(windows, MOST_WINDOWS, None), None):
        raise InvalidBackfillDateRange(
            f"On SQLite a backfill takes at most {MOST_WINDOWS:,} windows. "
            "Pick fewer days, or use `loadstone backfill`, which has no limit."
        )
