"""The timers that hours or weeks of `loadstone up` would cross, each set to seconds. docs/unattended.md lists them."""

import os
import time
from collections import Counter

import pytest
from sqlalchemy import create_engine, text
from support.airflow_pipelines import BAD, daily, snapshot
from support.programs import wait_until
from support.steady_load import backfill, days_from, for_backfills

SHORTENED = {
    "AIRFLOW__DATABASE__SQL_ALCHEMY_POOL_RECYCLE": "2",
    "AIRFLOW__EXECUTION_API__JWT_EXPIRATION_TIME": "15",
    "AIRFLOW__API_AUTH__JWT_EXPIRATION_TIME": "15",
    "AIRFLOW__API_AUTH__JWT_LEEWAY": "1",
    "AIRFLOW__API__DAG_CACHE_TTL": "2",
    "AIRFLOW__DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL": "8",
    "AIRFLOW__DAG_PROCESSOR__STALE_BUNDLE_CLEANUP_INTERVAL": "2",
    "AIRFLOW__DAG_PROCESSOR__STALE_BUNDLE_CLEANUP_AGE_THRESHOLD": "2",
    "AIRFLOW__SCHEDULER__PARSING_CLEANUP_INTERVAL": "2",
    "AIRFLOW__SCHEDULER__ORPHANED_TASKS_CHECK_INTERVAL": "2",
    "AIRFLOW__SCHEDULER__TASK_INSTANCE_HEARTBEAT_TIMEOUT": "15",
    "AIRFLOW__SCHEDULER__TASK_QUEUED_TIMEOUT": "15",
    "AIRFLOW__SCHEDULER__TASK_QUEUED_TIMEOUT_CHECK_INTERVAL": "2",
    "LOADSTONE_UPKEEP_EVERY": "3",
}


@pytest.fixture(scope="module")
def hurried(airflow_on):
    with airflow_on(**SHORTENED) as up:
        yield up


def ask(up, sql):
    url = up.settings.get("AIRFLOW__DATABASE__SQL_ALCHEMY_CONN", f"sqlite:///{up.home}/airflow.db")
    engine = create_engine(url.replace("postgresql:", "postgresql+psycopg:"))
    try:
        with engine.connect() as connection:
            return [tuple(row) for row in connection.execute(text(sql))]
    finally:
        engine.dispose()


def test_runs_go_on_across_them_all(hurried):
    up, days = hurried, days_from("2026-03-01", 4)
    first_login = {"Authorization": f"Bearer {up.api.client.auth.token}"}
    snapshot(up.project, "long", "then: [{shell: 'sleep 25'}]")  # it outlives its token and the heartbeat's timeout
    for_backfills(up.project, "days", days)
    long = up.api.trigger("long")
    assert backfill(up.api, "days", days[:1]) == ["success"]
    assert backfill(up.api, "days", days, reprocess_behavior="completed") == ["success"] * 4
    assert (long.ended(), long.task("then_1")["try_number"]) == ("success", 1)
    assert up.api.runs("days")[-1].task("load")["priority_weight"] < long.task("begin")["priority_weight"]
    assert Counter(up.project.rows("days", "_delivery")) == {(day,): 2 for day in days}

    assert up.api.client.get("/api/v2/dags", headers=first_login, auth=None).status_code == 401
    assert ask(up, "select count(*) from dag_version where dag_id = 'days'") == [(1,)]
    assert ask(up, "select dag_id from dag where is_stale") == []
    assert "warning" not in up.printed
    assert not [file for file in up.deleted_files() if "airflow.db" in file]


def test_logs_are_trimmed(hurried):
    logs, long_ago = hurried.home / "logs", time.time() - 40 * 86_400
    old, recent = [logs / "dag_id=p/run_id=old", logs / "dag_processor/2020-01-01"], logs / "dag_id=p/run_id=cleared"
    for folder in (*old, recent):
        folder.mkdir(parents=True)
        (folder / "attempt=1.log").touch()
    for path in (recent, *old, *(folder / "attempt=1.log" for folder in old)):
        os.utime(path, (long_ago, long_ago))
    with (logs / "api-server.log").open("a") as log:
        log.write("x" * 21_000_000)
    wait_until(lambda: not any(folder.exists() for folder in old), "the old logs to go")
    wait_until((logs / "api-server.log.1").exists, "the long log to be cut")
    wait_until(
        lambda: hurried.answers() and 0 < (logs / "api-server.log").stat().st_size < 1_000_000, "the server to write on"
    )
    assert recent.exists()


def test_pruning_leaves_what_is_red_unfinished_or_yet_to_be_followed(hurried):
    up, days = hurried, ["2026-03-01", "2026-03-02", "2026-03-03"]
    up.project.write(f"lead/{days[0]}.csv", BAD)
    daily(up.project, "lead", days=days[1:])
    hold = "then: [{shell: 'until [ -e release ]; do sleep 0.2; done'}]"
    daily(up.project, "follow", f"schedule: {{after: lead}}\n{hold}", days=days)
    snapshot(up.project, "yearly", "schedule: '@yearly'")
    [yearly] = up.api.ended_runs("yearly", 1)
    snapshot(up.project, "yearly", "schedule: '@yearly'\ntags: [edited]")
    wait_until(lambda: up.api.dag("follow") and "edited" in up.api.dag("yearly")["doc_md"], "the edit")
    endings = [(run := up.api.trigger("lead", date=day), run.ended()) for day in days]
    assert [state for _, state in endings] == ["failed", "success", "success"]
    red, green, latest = (run for run, _ in endings)
    snapshot(up.project, "yearly", "schedule: '@yearly'\ntags: [again]")
    wait_until(lambda: "again" in up.api.dag("yearly")["doc_md"], "the edit")

    up.project.write("loadstone.yaml", "keep: 1s\n")
    wait_until(lambda: ask(up, "select count(*) from dag_run where dag_id = 'lead'") == [(2,)], "the pruning")
    wait_until(lambda: ask(up, "select count(*) from log") == [(0,)], "the audit log to be pruned")
    assert [run.id for run in up.api.runs("lead")] == [red.id, latest.id]
    assert ask(up, f"select count(*) from xcom where run_id = '{green.id}'") == [(0,)]
    assert ask(up, "select count(*) from dag_version where dag_id = 'yearly'") == [(2,)]
    up.project.write("loadstone.yaml", "keep: 1d\n")
    up.project.write("release", "")
    assert [run.state for run in up.api.ended_runs("follow", 2)] == ["success", "success"]
    assert up.project.rows("follow", "_delivery") == [(day,) for day in days[1:] for _ in range(2)]
    assert [run.id for run in up.api.runs("yearly")] == [yearly.id]
    assert "warning" not in up.printed
