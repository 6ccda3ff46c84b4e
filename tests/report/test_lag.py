"""`status` tells of a table that lacks what a run has published."""

import duckdb
import pytest
from support.status import hints, obey, status

from loadstone.testing.deliveries import APPEND, DAILY, NEW_FILES, SNAPSHOT, day, define, deliver, table

SHAPES = [(SNAPSHOT, "", "s.csv"), (NEW_FILES, APPEND, "in/b.csv"), (DAILY, APPEND, "in/2026-03-01.csv")]


class TestTablesThatAreBehind:
    @pytest.mark.parametrize(("source", "mode", "later"), SHAPES)
    @pytest.mark.parametrize("mishap", ["restored", "dropped"])
    def test_it_is_told_with_the_command_that_mends_it(self, project, source, mode, later, mishap):
        define(project, source, mode)
        deliver(project, "s.csv", "a,2026-03-01,1")
        project.run(*day(project, 1, "a=1"))
        warehouse = project.root / "warehouse.duckdb"
        backup = warehouse.read_bytes()
        deliver(project, later, "b,2026-03-01,2")
        project.run("--date", "2026-03-01")
        rows = table(project)
        assert status(project)["state"] == "published"
        if mishap == "restored":
            warehouse.write_bytes(backup)
        else:
            with duckdb.connect(warehouse) as session:
                session.execute("drop table t")
        assert status(project)["state"] == "behind"
        obey(project, hints(project), "run")
        assert table(project) == rows
        assert {it["state"] for it in status(project)["findings"]} <= {"silent"}

    def test_the_gaps_of_an_emptied_table_come_after_its_refill(self, project):
        define(project, DAILY, APPEND)
        for number in (1, 3):
            project.run(*day(project, number, f"a={number}"))
        with duckdb.connect(project.root / "warehouse.duckdb") as session:
            session.execute("truncate t")
        day(project, 2, "a=2")
        assert "Refill the table first" in hints(project)
        obey(project, hints(project), "run")
        obey(project, hints(project), "backfill")
        assert table(project) == "a=1 a=2 a=3"

    def test_a_table_of_no_source_is_not(self, project):
        project.pipeline("""
            sources: {s: {file: s.csv}}
            outputs: {t: {sql: select 1 as n}, u: {sql: from s}, v: {warehouse_sql: from u}}
        """)
        deliver(project, "s.csv", "a,2026-03-01,1")
        project.run()
        assert status(project)["findings"] == []
