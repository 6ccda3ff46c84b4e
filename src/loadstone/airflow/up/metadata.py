"""What `up` asks of Airflow's database. Importing this also loads what all the services share."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from importlib import import_module

from airflow import plugins_manager
from airflow.configuration import conf
from airflow.jobs.job import Job
from airflow.models import import_all_models
from airflow.models.dagbag import DagPriorityParsingRequest
from airflow.models.pool import Pool
from airflow.models.trigger import Trigger
from airflow.utils.net import get_hostname
from airflow.utils.session import create_session
from sqlalchemy import ColumnElement, select, update
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.orm import Session, configure_mappers

from loadstone.errors import Failed
from loadstone.masking import mask

_JOBS = {"scheduler": "SchedulerJob", "dag-processor": "DagProcessorJob", "triggerer": "TriggererJob"}
_SHARED = ("airflow.__main__", "airflow.api_fastapi.app", "airflow.jobs.scheduler_job_runner")
_BUNDLE = "dags-folder"


class Metadata:
    def __init__(self) -> None:
        for name in _SHARED:
            import_module(name)
        import_all_models()
        configure_mappers()
        plugins_manager.ensure_plugins_loaded()

    def forget_earlier_services(self, name: str | None = None) -> None:
        """They are known to be gone, so their tasks need not wait until Airflow misses their heartbeats."""
        kinds = [kind for service, kind in _JOBS.items() if name in (None, service)]
        with _session() as session:
            session.execute(update(Job).where(*_running_here(), Job.job_type.in_(kinds)).values(state="failed"))

    def fit_pool_to_workers(self) -> None:
        """LocalExecutor takes more tasks than it has workers. They would time out there, or block the scheduler."""
        with _session() as session:
            workers = conf.getint("core", "parallelism")
            session.execute(update(Pool).where(Pool.pool == Pool.DEFAULT_POOL_NAME).values(slots=workers))

    def is_healthy(self) -> bool:
        with _session() as session:
            running = set(session.scalars(select(Job.job_type).where(*_running_here())))
        return {_JOBS["scheduler"], _JOBS["dag-processor"]} <= running

    def has_deferred_tasks(self) -> bool:
        with _session() as session:
            return session.scalar(select(Trigger.id).limit(1)) is not None

    def parse_soon(self, files: Collection[str]) -> None:
        """As the UI's Reparse button does, for files named from the DAG folder."""
        if files:
            with _session() as session:
                waiting = session.scalars(select(DagPriorityParsingRequest.relative_fileloc))
                session.add_all(DagPriorityParsingRequest(_BUNDLE, file) for file in set(files).difference(waiting))


def _running_here() -> tuple[ColumnElement[bool], ...]:
    return Job.state == "running", Job.hostname == get_hostname()


@contextmanager
def _session() -> Iterator[Session]:
    try:
        with create_session() as session:
            yield session
    except SQLAlchemyError as error:
        raise Failed(f"Airflow's database cannot be used: {mask(str(error).splitlines()[0])}") from None
