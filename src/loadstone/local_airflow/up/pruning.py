"""Removes what is older than `keep` from Airflow's database.

`airflow db clean` would also take runs that are still going, and the run from which a schedule goes on.
"""

from datetime import UTC, datetime, timedelta
from typing import Any

from airflow.jobs.job import Job
from airflow.models.asset import AssetDagRunQueue, AssetEvent
from airflow.models.backfill import Backfill
from airflow.models.dag_version import DagVersion
from airflow.models.dagrun import DagRun
from airflow.models.log import Log
from airflow.models.taskinstance import TaskInstance
from airflow.utils.session import create_session
from sqlalchemy import ColumnElement, delete, exists, func, or_, select, tuple_
from sqlalchemy.orm import aliased

_AT_ONCE = 100
"""Rows in one transaction, for which the services may have to wait."""
_TIME_TO_FIX = timedelta(days=1)
"""A red run stays at least this long, so that it can be cleared in the morning."""


def prune(keep: timedelta) -> None:
    """The database itself removes what belongs to each row, such as a run's tasks and their XComs."""
    now = datetime.now(UTC)
    old = now - keep
    other = aliased(DagRun)
    kind = (other.dag_id, other.run_type)
    # Schedules and assets go on from the latest run of each kind.
    last_dates = select(*kind, func.max(other.logical_date)).where(other.logical_date.is_not(None)).group_by(*kind)
    _remove(
        DagRun,
        or_(
            (DagRun.state == "success") & (DagRun.end_date < old),
            (DagRun.state == "failed") & (DagRun.end_date < min(old, now - _TIME_TO_FIX)),
        ),
        DagRun.id.not_in(select(func.max(other.id)).group_by(*kind)),
        DagRun.logical_date.is_(None) | tuple_(DagRun.dag_id, DagRun.run_type, DagRun.logical_date).not_in(last_dates),
        ~exists().where(Backfill.id == DagRun.backfill_id, Backfill.completed_at.is_(None)),
    )
    _remove(Backfill, Backfill.completed_at < old, ~exists().where(DagRun.backfill_id == Backfill.id))
    # An event tells its window to the run that it has started, or is yet to start.
    awaited = exists().where(AssetDagRunQueue.asset_id == AssetEvent.asset_id)
    _remove(AssetEvent, AssetEvent.timestamp < old, ~AssetEvent.created_dagruns.any(), ~awaited)
    newer = aliased(DagVersion)
    _remove(
        DagVersion,
        DagVersion.created_at < old,
        exists().where(newer.dag_id == DagVersion.dag_id, newer.version_number > DagVersion.version_number),
        ~exists().where(TaskInstance.dag_version_id == DagVersion.id),
        ~exists().where(DagRun.created_dag_version_id == DagVersion.id),
    )
    _remove(Log, Log.dttm < old)
    _remove(Job, Job.latest_heartbeat < old, Job.state != "running")


def _remove(model: Any, *conditions: ColumnElement[bool]) -> None:
    with create_session() as session:
        ids = session.scalars(select(model.id).where(*conditions)).all()
    for start in range(0, len(ids), _AT_ONCE):
        with create_session() as session:
            # Asked again, since a run may have been cleared meanwhile.
            chosen = delete(model).where(model.id.in_(ids[start : start + _AT_ONCE]), *conditions)
            session.execute(chosen.execution_options(synchronize_session=False))
