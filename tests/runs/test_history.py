"""Backfills, `status`, and the store's clean-up."""

import json
import signal
import time
from datetime import UTC, datetime, timedelta

from support.programs import wait_until

from loadstone.connections import Connections
from loadstone.report.history import History
from loadstone.spec.project import Project
from loadstone.steps.load import load
from loadstone.testing.deliveries import APPEND, DAILY, day, define, deliver, table
from loadstone.testing.project import BLOCKED, FAILED, INVALID
from loadstone.testing.staging import staged_run
from loadstone.workspace.store import Store

WEEK = ("--from", "2026-03-01", "--to", "2026-03-05")


def status(project, code=0):
    return json.loads(project.call("status", "--json", code=code).out)[0]


def history(project, now):
    job = Project.find(project.root).job("p")
    return History.read(job, Store.of(job.project, "p", Connections()), datetime.fromisoformat(now))


def test_a_backfill_goes_on_past_bad_windows_and_status_shows_the_gaps(project):
    define(project, DAILY, APPEND)
    for number, row in {1: "a=1", 2: "b=oops", 5: "e=5"}.items():
        day(project, number, row)
    project.call("backfill", "p", *WEEK, code=BLOCKED, says=["5 windows: 2 published, 1 blocked, 2 failed"])
    assert status(project)["gaps"] == [{"from": "2026-03-02", "to": "2026-03-04", "windows": 3}]
    project.call("status", "p", says=["backfill p --from 2026-03-02 --to 2026-03-04 --missing"])
    for number in (1, 2, 3, 4):
        day(project, number, f"new{number}={number}")
    project.call("backfill", "p", *WEEK, "--missing", says=["3 windows: 3 published"])
    assert table(project) == "a=1 e=5 new2=2 new3=3 new4=4"
    assert status(project)["gaps"] == []


def test_ctrl_c_stops_a_long_query_and_the_backfill(project):
    project.pipeline("outputs:\n  t: {sql: 'select sum(hash(i)) as n from range(1000000000000) as numbers(i)'}")
    with project.start("backfill", "p", *WEEK, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as run:
        try:
            wait_until(lambda: list(project.root.glob(".loadstone/store/p/runs/*/steps/validate.json")), "transform")
            time.sleep(0.5)  # so that the signal is likely to come inside the query
            run.send_signal(signal.SIGINT)
            assert "Traceback" not in run.communicate(timeout=120)[1]
        finally:
            run.kill()
    assert run.returncode == 130
    [record] = history(project, "2026-04-01T00:00Z").records
    assert record.status == "failed"
    assert "RuntimeError" not in record.problems[0].message


def test_status_exits_non_zero_while_a_pipeline_is_overdue_or_broken(project):
    define(project, top="schedule: 0 6 * * *")
    deliver(project, "s.csv", "a,2026-03-01,1")
    project.run("--date", (datetime.now(UTC) - timedelta(4)).date().isoformat())
    project.run("--dry-run")
    assert status(project, code=FAILED)["state"] == "overdue"
    project.run()
    assert (status(project)["state"], status(project)["gaps"]) == ("fresh", [])
    project.pipeline("sources: [", name="q")
    project.call("status", code=INVALID, says=["broken", "q.yaml"])


def test_a_run_is_overdue_only_after_its_wait_and_retries(project):
    define(
        project, DAILY + ", wait: 2h", APPEND, top="schedule: 0 6 * * *\nretries: {count: 2, delay: 10m, backoff: true}"
    )
    project.run(*day(project, 1, "a=1"))
    assert not history(project, "2026-03-03T08:44Z").is_overdue
    late = history(project, "2026-03-03T08:46Z")
    assert (late.is_overdue, [str(gap) for gap in late.gaps]) == (True, ["2026-03-02"])


def test_the_store_drops_old_runs_but_not_a_live_one_or_what_they_covered(project):
    project.write("loadstone.yaml", "keep: 0s\n")
    define(project, DAILY, APPEND)
    live = staged_run(project, day(project, 9, "live=9")[1])
    for number in (1, 2, 4):
        last_good = project.run(*day(project, number, f"d{number}=1"))["id"]
    project.run(*day(project, 5, "bad=x"), code=BLOCKED)
    newest = project.run("--date", "2026-03-05", code=BLOCKED)["id"]
    assert live.store.runs.names() == [live.id, last_good, newest]
    assert [gap["from"] for gap in status(project)["gaps"]] == ["2026-03-03"]
    assert load(live).status == "published"
    assert table(project) == "d1=1 d2=1 d4=1 live=9"
