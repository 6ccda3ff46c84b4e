"""Gaps come from the ledger, whatever the runs say."""

import shutil

import pytest
from support.edits import gaps, status

from loadstone.testing.deliveries import APPEND, DAILY, day, define, deliver, table
from loadstone.testing.project import FAILED


class TestAnotherWarehouse:
    @pytest.fixture
    def three_days(self, project):
        """The warehouse as it was after each."""
        define(project, DAILY + ", if_missing: skip", APPEND)
        backups = []
        for number in (1, 2, 4):
            project.run(*day(project, number, f"a={number}"))
            backups.append((project.root / "warehouse.duckdb").read_bytes())
        project.run("--date", "2026-03-03")
        return backups

    def test_a_restore_shows_as_a_gap_until_it_is_filled(self, project, three_days):
        assert gaps(project) == []
        project.write("warehouse.duckdb", three_days[0])
        assert gaps(project) == ["2-2", "4-4"]
        project.call("report", "--output", "page.html")
        assert "2 windows are missing: 2026-03-02, 2026-03-04." in (project.root / "page.html").read_text()
        project.call("backfill", "p", "--from", "2026-03-02", "--to", "2026-03-04", "--missing")
        assert (gaps(project), table(project)) == ([], "a=1 a=2 a=4")

    def test_removed_runs_hide_no_gap_and_make_none(self, project, three_days):
        project.write("loadstone.yaml", "keep: 0s")
        for _ in range(2):
            project.run(*day(project, 5, "a=5"))
        project.write("warehouse.duckdb", three_days[0])
        project.run(*day(project, 5, "a=5"))
        assert gaps(project) == ["2-2", "4-4"]

    def test_a_lost_store_loses_only_the_days_that_had_no_file(self, project, three_days):
        shutil.rmtree(project.root / ".loadstone")
        assert (status(project)["state"], gaps(project)) == ("gaps", ["3-3"])

    def test_a_snapshot_that_went_elsewhere_is_overdue_here(self, project, monkeypatch):
        define(project, top="schedule: '@daily'\nretries: 0\ntimeout: 1s")
        deliver(project, "s.csv", "a,2026-03-01,1")
        project.run("--date", "2026-03-01")
        with monkeypatch.context() as elsewhere:
            elsewhere.setenv("AIRFLOW_CONN_WAREHOUSE", '{"conn_type": "duckdb", "host": "dev.duckdb"}')
            project.run()
            assert not status(project)["overdue"]
        assert status(project, FAILED)["overdue"]

    def test_a_ledger_that_cannot_be_read_is_said_so(self, project, three_days):
        project.write("warehouse.duckdb", "damaged")
        project.call("status", code=FAILED, says=["unknown", "The ledger cannot be read"])
