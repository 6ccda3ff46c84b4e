"""What `up` asks of Airflow's database. Importing this also loads what all the services share."""

import signal
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from datetime import datetime
from importlib import import_module

from airflow import plugins_manager, settings
from airflow.configuration import conf
from airflow.jobs.job import Job
from airflow.models import import_all_models
from airflow.models.backfill import Backfill
from airflow.models.connection import Connection as SavedConnection
from airflow.models.dag import DagModel
from airflow.models.dagbag import DagPriorityParsingRequest
from airflow.models.errors import ParseImportError
from airflow.models.pool import Pool
from airflow.models.taskinstance import TaskInstance
from airflow.models.trigger import Trigger
from airflow.models.variable import Variable
from airflow.utils.net import get_hostname
from airflow.utils.session import create_session
from sqlalchemy import ColumnElement, func, select, update
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.orm import Session, configure_mappers

from loadstone.airflow import ask
from loadstone.connections import Connection
from loadstone.errors import Failed
from loadstone.frozen import frozen
from loadstone.local_airflow.up.service import DAG_PROCESSOR, SCHEDULER, TRIGGERER
from loadstone.masking import mask

_JOBS = {SCHEDULER: "SchedulerJob", DAG_PROCESSOR: "DagProcessorJob", TRIGGERER: "TriggererJob"}
_SHARED = ("airflow.__main__", "airflow.api_fastapi.app", "airflow.jobs.scheduler_job_runner")
_BUNDLE = "dags-folder"
_LONGEST_QUERY = 15


class Unusable(Failed):
    """The database gave an error, or no answer."""


class _OutOfTime(BaseException):
    """Being no Exception, it makes SQLAlchemy drop the connection instead of talking to it again."""


@frozen
class Readings:
    """What the database shows at one moment."""

    heartbeats: dict[str, datetime]
    """The latest of each service that writes them."""
    untaken_task: object | None
    """The task that has been queued longest, if no worker is running any."""
    has_deferred_tasks: bool
    import_errors: dict[str, str]
    """By the file's name in the DAG folder."""
    saved_by_users: int
    """Changes with any connection or variable, with a new backfill, and with a pause."""


def load_airflow() -> None:
    for name in _SHARED:
        import_module(name)
    import_all_models()
    configure_mappers()
    plugins_manager.ensure_plugins_loaded()


def make_way_for(services: Collection[str]) -> None:
    """Their forerunners are known to be gone, so those tasks need not wait until Airflow misses their heartbeats."""
    kinds = [kind for service, kind in _JOBS.items() if service in services]
    with _session() as session:
        session.execute(update(Job).where(*_running_here(), Job.job_type.in_(kinds)).values(state="failed"))
        if SCHEDULER in services:
            # LocalExecutor takes more tasks than it has workers. They would time out there, or block the scheduler.
            workers = conf.getint("core", "parallelism")
            session.execute(update(Pool).where(Pool.pool == Pool.DEFAULT_POOL_NAME).values(slots=workers))


def read() -> Readings:
    jobs = select(Job.job_type, Job.latest_heartbeat).where(*_running_here()).order_by(Job.latest_heartbeat)
    tasks = select(TaskInstance.id).order_by(TaskInstance.queued_dttm).limit(1)
    with _session() as session:
        beats = {kind: beat for kind, beat in session.execute(jobs)}  # noqa: C416 - a result has keys of its own
        is_working = session.scalar(tasks.where(TaskInstance.state == "running")) is not None
        errors = session.execute(select(ParseImportError.filename, ParseImportError.stacktrace)).all()
        entered = (select(SavedConnection.__table__), select(Variable.__table__), select(func.max(Backfill.id)))
        saved = (session.execute(it).all() for it in (*entered, select(DagModel.dag_id).where(DagModel.is_paused)))
        return Readings(
            {service: beat for service, kind in _JOBS.items() if (beat := beats.get(kind))},
            None if is_working else session.scalar(tasks.where(TaskInstance.state == "queued")),
            session.scalar(select(Trigger.id).limit(1)) is not None,
            {file or "": error or "" for file, error in errors},
            hash(tuple(map(frozenset, saved))),
        )


def parse_soon(files: Collection[str]) -> None:
    """As the UI's Reparse button does, for files named from the DAG folder."""
    if files:
        with _session() as session:
            waiting = session.scalars(select(DagPriorityParsingRequest.relative_fileloc))
            session.add_all(DagPriorityParsingRequest(_BUNDLE, file) for file in set(files).difference(waiting))


def find_connection(name: str) -> Connection | None:
    with _session():
        return ask.find(name)


def _running_here() -> tuple[ColumnElement[bool], ...]:
    return Job.state == "running", Job.hostname == get_hostname()


@contextmanager
def _session() -> Iterator[Session]:
    """Ends in time, however the database hangs. It connects anew, as only that shows a file that was swapped."""

    def give_up(*_: object) -> None:
        raise _OutOfTime

    before = signal.signal(signal.SIGALRM, give_up)
    try:
        try:
            signal.setitimer(signal.ITIMER_REAL, _LONGEST_QUERY, 1)
            with create_session() as session:
                yield session
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
    except (SQLAlchemyError, _OutOfTime) as error:
        why = mask(str(error).partition("\n")[0]) or f"it gave no answer in {_LONGEST_QUERY} s."
        raise Unusable(f"Airflow's database cannot be used: {why}") from None
    finally:
        signal.signal(signal.SIGALRM, before)
        settings.get_engine().pool.dispose()
