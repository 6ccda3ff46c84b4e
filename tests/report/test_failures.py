"""A run that failed or was killed shows in `status` until a later one has made up for it."""

import shutil
from datetime import UTC, date, datetime, timedelta

import pytest
from support.programs import wait_until
from support.runs import made_up
from support.status import counts, hints, obey, status

from loadstone.connections import Connections
from loadstone.records import Process
from loadstone.report.history import History
from loadstone.report.state import State
from loadstone.runner import Runner
from loadstone.spec.project import Project
from loadstone.testing.deliveries import APPEND, DAILY, NEW_FILES, SNAPSHOT, day, define, deliver, table
from loadstone.testing.project import BLOCKED, FAILED, OK
from loadstone.workspace import processes
from loadstone.workspace.manifests import Request
from loadstone.workspace.store import Store
from loadstone.workspace.waiting_note import Waiting
from loadstone.workspace.workspace import Workspace


class TestFailures:
    @pytest.mark.parametrize("keep", ["30d", "0s"])
    @pytest.mark.parametrize("was_loaded", [True, False])
    def test_a_blocked_day_stands_with_its_cause_until_it_is_fixed(self, project, keep, was_loaded):
        project.write("loadstone.yaml", f"keep: {keep}\n")
        define(project, DAILY, APPEND)
        if was_loaded:
            project.run(*day(project, 1, "a=1"))
        project.run(*day(project, 1, "a=oops"), code=BLOCKED)
        for number in (2, 3, 4):
            project.run(*day(project, number, f"d{number}=1"))
        found = status(project)
        assert (found["state"], "1 rejected row" in found["findings"][0]["message"]) == ("blocked", True)
        day(project, 1, "a=2")
        obey(project, hints(project), "run")
        for number in (5, 6):
            assert status(project)["state"] == "published"
            project.run(*day(project, number, f"d{number}=1"))
        assert (status(project)["state"], table(project)[:3]) == ("published", "a=2")

    @pytest.mark.parametrize(("source", "mode"), [(SNAPSHOT, ""), (NEW_FILES, APPEND)])
    def test_any_later_run_makes_up_for_one_that_has_no_day_of_its_own(self, project, source, mode):
        define(project, source, mode)
        for n, number, code in (("oops", "02", BLOCKED), ("1", "01", OK)):
            for path in ("s.csv", "in/s.csv"):
                deliver(project, path, f"a,,{n}")
            project.run("--date", f"2026-03-{number}", code=code)
        assert status(project)["state"] == "published"

    def test_a_day_before_all_data_passes_for_mistyped_only_if_it_had_no_file(self, project):
        define(project, DAILY, APPEND, sql="select id, n, id::int as number from s")
        project.run("--date", "2026-03-01", code=FAILED)
        project.run(*day(project, 3, "text=1"), code=FAILED)
        project.run(*day(project, 9, "9=1"))
        failed = [it["hint"] for it in status(project)["findings"] if it["state"] == "failed"]
        assert [it.rpartition("--date ")[2][:10] for it in failed] == ["2026-03-03"]

    def test_a_blocked_refresh_leaves_good_days_as_they_are(self, project):
        define(project, DAILY, APPEND)
        for number in (1, 2):
            project.run(*day(project, number, f"d{number}=1"))
        day(project, 2, "d2=oops")
        project.run("--full-refresh", code=BLOCKED)
        assert counts(project) == [("01", "good", 1, 0, 1), ("02", "good", 1, 0, 1)]
        assert (status(project)["state"], status(project)["findings"][0]["state"]) == ("published", "refresh")
        day(project, 1, "d1=5"), day(project, 2, "d2=5")
        obey(project, hints(project), "run")
        assert (table(project), status(project)["findings"]) == ("d1=5 d2=5", [])

    def test_a_killed_run_has_failed(self, project):
        project.pipeline("outputs:\n  t: {sql: 'select sum(hash(i)) as n from range(1000000000000) as numbers(i)'}")
        with project.start("run", "p") as run:
            try:
                wait_until(lambda: list(project.root.glob(".loadstone/store/p/runs/*/steps/validate.json")), "the run")
                assert status(project)["state"] == "running"
            finally:
                run.kill()
        found = status(project)
        assert (found["state"], "was killed" in found["findings"][0]["message"]) == ("failed", True)

    def test_a_run_on_another_machine_has_failed_once_its_pulse_stops(self, project, monkeypatch):
        define(project, DAILY, APPEND)
        day(project, 1, "a=1"), day(project, 2, "b=1")
        job = Project.find(project.root).job("p")
        workspace, seen = Workspace(job, Connections()), []

        def look_from_elsewhere(window, step):
            if step != "loading":
                return
            for record in workspace.store.all_records():
                aged = {"started": record.started - timedelta(hours=1), "process": Process(machine="other", id=1)}
                workspace.store.save(record.model_copy(update=aged))
            wait_until(lambda: (workspace.store.runs / workspace.store.record().id).read_bytes("pulse.json"), "a pulse")
            for minutes in (0, 6):
                history = History.read(job, workspace.store, datetime.now(UTC) + timedelta(minutes=minutes))
                seen.append([it.status for it in history.records])

        monkeypatch.setattr(processes, "_PULSE_SECONDS", 0.05)
        windows = (job.calendar.pick(date(2026, 3, it), datetime.now(UTC)) for it in (1, 2))
        Runner(workspace, look_from_elsewhere).run_together(Request(window=it) for it in windows)
        assert seen == [["running"] * 2, ["failed"] * 2]

    @pytest.mark.parametrize("alive", ["running", "waiting"])
    def test_a_run_of_airflow_has_failed_while_no_task_of_the_project_works(self, project, alive):
        define(project, DAILY, APPEND)
        job, now = Project.find(project.root).job("p"), datetime.now(UTC)
        store, window = Store.of(job.project, "p", Connections()), job.calendar.latest_closed(now)
        if alive == "running":
            store.save(made_up(job, window, alive).model_copy(update={"started": now - timedelta(hours=1)}))
        else:
            Waiting(window=window, airflow_run_id="a", missing=["in.csv"], until=now + timedelta(hours=6)).write(store)
        assert status(project)["state"] == alive  # a store that refuses the pulse has none
        with processes.pulsing(lambda: Store.of(job.project, "other", Connections()).of_airflow, at_once=True):
            pass
        soon, late = (State.read(job, Connections(), now + timedelta(minutes=it)) for it in (4, 6))
        assert (soon.word, late.word) == (alive, "failed")
        assert "See that Airflow is running" in late.findings[0].problem.hint
        # It may only be queued. An alert then calls it overdue when that is so, and never failed.
        for_alerts = History.read(job, store, now + timedelta(minutes=6), for_alerts=True)
        assert (State.of(for_alerts).word, for_alerts.lateness(window).hint) == (alive, "Its run has not ended.")

    @pytest.mark.parametrize("damage", ["", "{", "[]", '{"format": 1}'])
    def test_a_damaged_record_is_put_together_again(self, project, damage):
        define(project, DAILY + ", max_rejected: 1", APPEND)
        first = project.run(*day(project, 1, "a=1", "b=monday"))["id"]
        before = counts(project)
        project.write(f".loadstone/store/p/runs/{first}/record.json", damage)
        assert (status(project)["state"], counts(project)) == ("rejects", before)
        obey(project, hints(project), "rejects", says=["monday"])
        shutil.rmtree(project.root / f".loadstone/store/p/runs/{first}/steps")
        project.run(*day(project, 2, "c=1"))
        assert (status(project)["state"], status(project)["gaps"]) == ("published", [])
