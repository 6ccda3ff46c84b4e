"""The process behind `run --airflow`. It tells its progress as JSON lines, and all else goes to standard error."""

import gc
import json
import os
import sys
from pathlib import Path
from typing import Any

from loadstone.airflow_home import backups, settings
from loadstone.airflow_home.home import Home
from loadstone.airflow_home.lookup import lookup
from loadstone.spec.project import Project
from loadstone.workspace.manifests import Request

_DAG_FILE = "# The Airflow DAG of this one run.\nfrom __main__ import built\n"
built: Any = None


def main(name: str, request: dict[str, Any], notify: bool, scratch: str) -> None:
    global built
    news = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    gc.disable()  # a good part of Airflow's start is spent collecting what it has just imported
    project = Project.find()
    job, find_connection, home = project.job(name), lookup(project), Home(project)
    dag_file, database = Path(scratch, "dags", "once.py"), Path(scratch, "airflow.db")
    dag_file.parent.mkdir()
    dag_file.write_text(_DAG_FILE)
    os.environ.update(home.environment())
    for way in ("_CMD", "_SECRET", "_ASYNC"):
        os.environ.pop(settings.DATABASE + way, None)
    os.environ.pop("AIRFLOW__DAG_PROCESSOR__DAG_BUNDLE_CONFIG_LIST", None)
    os.environ.update({settings.DATABASE: f"sqlite:///{database}", "AIRFLOW__CORE__DAGS_FOLDER": str(dag_file.parent)})
    _create_database()
    backups.copy_saved_rows(home, database)  # for the hooks and variables that a user's function takes from Airflow

    from airflow.listeners.listener import get_listener_manager

    from loadstone.airflow.dags import build_dag
    from loadstone.airflow.operators import Setup

    def on_step(task: str) -> None:
        gc.freeze()
        gc.enable()
        print(json.dumps({"task": task}), file=news)

    setup = Setup(
        job,
        request=Request.model_validate(request),
        lookup=find_connection,
        notifies=notify,
        on_step=on_step,
        on_end=lambda record: print(f'{{"record": {record.model_dump_json()}}}', file=news),
    )
    built = build_dag(setup)
    try:
        built.test()
    finally:
        # As a scheduler does. OpenLineage's listener has processes of its own, which would hold `news` open for good.
        get_listener_manager().hook.before_stopping(component=built)


def _create_database() -> None:
    """Straight from the models: it is never migrated, and need not outlive a power cut."""
    from airflow import models
    from airflow import settings as airflow_settings
    from airflow.models.base import Base
    from airflow.utils import db
    from sqlalchemy import event

    engine = airflow_settings.get_engine()
    event.listen(engine, "connect", lambda connection, _: connection.execute("pragma synchronous = off"))
    models.import_all_models()
    Base.metadata.create_all(engine)
    db.add_default_pool_if_not_exists()
    db.synchronize_log_template()


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
    sys.stdout.flush()
    os._exit(0)  # tearing Airflow down would take a second
