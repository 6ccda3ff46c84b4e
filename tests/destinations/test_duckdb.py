"""What is particular to the embedded warehouse."""

import os

import duckdb

from loadstone.testing.deliveries import define, deliver, table
from loadstone.testing.project import FAILED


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


def test_the_projects_settings_may_name_the_folder_to_spill_to(project, tmp_path, monkeypatch):
    monkeypatch.delenv("TMPDIR", raising=False)
    project.write(".env", f"TMPDIR={tmp_path}\n")
    project.pipeline("outputs:\n  t: {sql: select current_setting('temp_directory') as folder}")
    project.spawn("run", "p")
    assert project.rows("t", "parse_dirpath(folder)") == [(str(tmp_path),)]


def test_a_large_table_is_written_once(project):
    """Were it written twice, the file would keep the first copy's blocks as free space."""
    project.pipeline("""
        outputs:
          numbers: {sql: "select range as n, hash(range) as noise from range(1500000)", publish: false}
          t: {sql: from numbers where noise % 5 > 0}
    """)
    project.run()
    with duckdb.connect(project.root / "warehouse.duckdb", read_only=True) as session:
        [(used, free)] = session.execute("select used_blocks, free_blocks from pragma_database_size()").fetchall()
    assert free < used / 4
