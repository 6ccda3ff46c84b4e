"""What wakes the scheduler of `up`, in a database with Airflow's own tables."""

from support.airflow import in_airflow

STORY = """
import json
from datetime import UTC, datetime, timedelta
from itertools import takewhile

from airflow import models, settings
from airflow.models.base import Base

from loadstone.local_airflow.idling import Idling

idling, found = Idling(longest=5), {}
past, future = datetime.now(UTC), datetime.now(UTC) + timedelta(hours=1)

def note(event):
    found[event] = len(list(takewhile(bool, (idling.needs_a_round() for _ in range(9)))))

def after(event, table, is_new=False, **values):
    table = Base.metadata.tables[table]
    with settings.get_engine().begin() as connection:
        connection.exec_driver_sql("pragma foreign_keys = off")
        connection.execute((table.insert() if is_new else table.update()).values(values))
    note(event)

note("no tables")
models.import_all_models()
Base.metadata.create_all(settings.get_engine())
note("the start")
dag = dict(dag_id="p", bundle_name="b", is_paused=False, is_stale=False, timetable_type="t")
limits = dict(max_active_tasks=1, max_consecutive_failed_dag_runs=0, has_task_concurrency_limits=False)
after("a schedule for later", "dag", True, next_dagrun_create_after=future, **dag, **limits)
after("its time", "dag", next_dagrun_create_after=past)
after("a pause", "dag", is_paused=True)
after("a broken file", "dag", is_paused=False, has_import_errors=True)
run = dict(dag_id="p", run_id="r", run_type="manual", log_template_id=1)
after("a run for later", "dag_run", True, state="queued", run_after=future, **run)
after("a run for now", "dag_run", run_after=past)
after("its start", "dag_run", state="running")
after("its end", "dag_run", state="success")
after("an asset's event", "asset_dag_run_queue", True, asset_id=1, target_dag_id="p", created_at=past)
after("a newer one", "asset_dag_run_queue", created_at=future)
print(json.dumps(found))
"""
WITHOUT_END = 9


def test_the_scheduler_has_rounds_only_while_something_is_due(project):
    assert in_airflow(project, STORY) == {
        "no tables": WITHOUT_END,
        "the start": 1,
        "a schedule for later": 0,
        "its time": WITHOUT_END,
        "a pause": 1,
        "a broken file": 0,
        "a run for later": 0,
        "a run for now": WITHOUT_END,
        "its start": WITHOUT_END,
        "its end": 1,
        "an asset's event": 1,
        "a newer one": 1,
    }
