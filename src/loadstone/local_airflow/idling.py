"""Lets Airflow's scheduler sleep while nothing is due.

A round of its loop takes dozens of queries, also when it finds nothing to do. One query can tell that beforehand.
"""

import time
from dataclasses import dataclass
from datetime import UTC, datetime

from airflow import settings
from airflow.configuration import conf
from airflow.models.asset import AssetDagRunQueue
from airflow.models.connection_test import ConnectionTestRequest, ConnectionTestState
from airflow.models.dag import DagModel
from airflow.models.dagrun import DagRun
from sqlalchemy import bindparam, exists, func, select
from sqlalchemy.exc import SQLAlchemyError

from loadstone.airflow import internals

_LOOK_EVERY = 0.2
_NOW = bindparam("now", type_=DagRun.run_after.type)
_HAS_A_RUN = exists().where(
    DagRun.dag_id == DagModel.dag_id, DagRun.state.in_(["queued", "running"]), DagRun.run_after <= _NOW
)
_NEEDS_A_RUN = (DagModel.next_dagrun_create_after <= _NOW) & ~DagModel.has_import_errors
_SIGNS = select(
    exists().where(~DagModel.is_paused, ~DagModel.is_stale, _HAS_A_RUN | _NEEDS_A_RUN)
    | exists().where(ConnectionTestRequest.state == ConnectionTestState.PENDING),
    # An asset's event may wait for days for another one, so only a change among them counts.
    select(func.count(AssetDagRunQueue.created_at)).scalar_subquery(),
    select(func.max(AssetDagRunQueue.created_at)).scalar_subquery(),
)


@dataclass
class Idling:
    longest: float
    """After so many seconds there is a round in any case, for the heartbeat, the deadlines and Airflow's timers."""
    _signs: tuple[object, ...] | None = None

    def sleep(self, seconds: float) -> None:
        """As long as Airflow asks for, and then until there is something to do."""
        end = time.monotonic() + self.longest
        time.sleep(seconds)
        while not self.needs_a_round() and time.monotonic() < end:
            time.sleep(_LOOK_EVERY)

    def needs_a_round(self) -> bool:
        """Also once more after the last run has ended, since another may have waited for that."""
        try:
            with settings.get_engine().connect() as connection:
                signs = tuple(connection.execute(_SIGNS, {"now": datetime.now(UTC)}).one())
        except SQLAlchemyError:  # the scheduler has its own ways with a database that fails
            return True
        before, self._signs = self._signs, signs
        is_due, *_ = signs
        return bool(is_due) or signs != before


def let_scheduler_idle() -> None:
    idling = Idling(conf.getfloat("scheduler", "scheduler_heartbeat_sec"))
    internals.replace_schedulers_sleep(idling.sleep)
