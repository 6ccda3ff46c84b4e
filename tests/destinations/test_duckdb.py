"""What is particular to the embedded warehouse."""

import os

import duckdb
from support.deliveries import define, deliver, table
from support.project import FAILED


def test_a_load_names_the_process_that_holds_the_file(project, monkeypatch):
    define(project)
    deliver(project, "s.csv", "a,2026-03-01,1")
    project.run()
    monkeypatch.setenv("LOADSTONE_LOCK_WAIT", "0.2")
    with duckdb.connect(project.root / "warehouse.duckdb", read_only=True):
        project.spawn("run", "p", code=FAILED, says=["warehouse.duckdb", f"PID {os.getpid()}"])
    assert table(project) == "a=1"


def test_a_schema_may_have_the_name_of_the_file(project):
    project.pipeline("outputs:\n  t: {sql: select 1 as n, table: warehouse.t}")
    project.run()
    project.run()
    assert project.rows("warehouse.warehouse.t", "n") == [("1",)]


def test_reading_and_dry_runs_make_no_file(project):
    project.pipeline("outputs:\n  t: {sql: select 1 as n}")
    project.run("--dry-run")
    project.call("sql", "select 1")
    assert not (project.root / "warehouse.duckdb").exists()
