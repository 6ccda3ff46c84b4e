"""Loading again after something was fixed or changed: --redo, --source, --full-refresh and --missing."""

import sqlite3
from contextlib import closing

import duckdb
import pytest

from loadstone.testing.deliveries import APPEND, DAILY, MERGE, NEW_FILES, WINDOW, day, define, deliver, table
from loadstone.testing.project import BLOCKED, FAILED, INVALID


def test_redo_reads_the_file_that_stood_in(project):
    define(project, DAILY, APPEND)
    deliver(project, "fixed.csv", "a,2026-03-01,2")
    run = project.run(*day(project, 1, "a=1"), "--source", "s=fixed.csv")
    project.run("--redo", run["id"])
    assert table(project) == "a=2"


def test_redo_lets_integers_become_decimals(either_project):
    project = either_project
    text = """
        sources:
          s: {file: 'in/{date}.csv', max_rejected: 1, columns: {id: text, day: date, n: %s}}
        outputs:
          t: {sql: from s, mode: append}
          copy: {warehouse_sql: select * from t}
    """
    project.pipeline(text % "integer")
    project.run(*day(project, 1, "a=9223372036854775807"))
    run = project.run(*day(project, 2, "b=1", "c=2.5"))
    project.pipeline(text % "decimal")
    project.run("--date", "2026-03-02", code=BLOCKED, says=["a type that holds them"])
    project.run("--redo", run["id"])
    assert table(project) == table(project, "copy") == "a=9223372036854775807.00 b=1.00 c=2.50"


def test_redo_does_not_move_a_new_table_past_rows_that_it_lacks(project):
    source = "{query: select * from r, connection: shop, cursor: n}"
    text = f"sources: {{s: {source}}}\noutputs:\n  t: {{sql: from s, {MERGE}}}"
    project.pipeline(text)
    project.connect("shop", {"conn_type": "sqlite", "host": str(project.root / "shop.db")})
    with closing(sqlite3.connect(project.root / "shop.db")) as shop:
        shop.executescript("create table r (id text, n integer); insert into r values ('a', 1), ('b', 2)")
    project.run()
    run = project.run()
    project.pipeline(f"{text}\n  u: {{sql: from s, {MERGE}}}")
    project.run("--redo", run["id"])
    assert table(project, "u") == "a=1 b=2"


def test_a_copy_that_stood_in_does_not_hide_a_change_to_the_original(project):
    define(project, NEW_FILES, APPEND)
    project.run(*day(project, 1, "a=1"))
    deliver(project, "copy.csv", "a,2026-03-01,1")
    assert project.run("--source", "s=copy.csv")["status"] == "unchanged"
    project.run(*day(project, 1, "a=1", "b=2"), code=BLOCKED, says=["on_change"])


def test_a_copy_in_another_days_folder_does_not_hide_a_correction(project):
    define(project, "file: 'in/{date}/*.csv', only_new: true, on_change: correction", APPEND)
    for date in ("2026-03-01", "2026-03-02"):
        deliver(project, f"in/{date}/x.csv", "a,2026-03-01,1")
        project.run("--date", date)
    deliver(project, "in/2026-03-01/x.csv", "a,2026-03-01,2")
    project.run("--date", "2026-03-01")
    assert project.rows("t", "n", "right(_delivery, 16)") == [("1", "2026-03-02/x.csv"), ("2", "2026-03-01/x.csv")]


def test_a_refresh_in_another_zone_reads_the_same_days(project):
    define(project, DAILY, APPEND)
    project.run(*day(project, 3, "a=1"))
    define(project, DAILY, APPEND, top="timezone: America/New_York")
    project.run("--date", "2026-03-03", code=BLOCKED, says=["--full-refresh"])
    assert project.run("--full-refresh")["warnings"] == []
    assert table(project) == "a=1"


def test_a_refresh_tells_of_the_deliveries_that_a_path_held_before(project):
    define(project, f"{NEW_FILES}, on_change: new_delivery", APPEND)
    project.run(*day(project, 1, "a=1"))
    project.run(*day(project, 1, "b=2"))
    project.run("--full-refresh", says=["without 1 earlier delivery"])


def test_an_emptied_table_does_not_pass_for_complete(project):
    define(project, DAILY, APPEND)
    project.run(*day(project, 1, "a=1"))
    with duckdb.connect(project.root / "warehouse.duckdb", config={"autoinstall_known_extensions": False}) as owner:
        owner.execute("delete from t")
    first_day = ("--from", "2026-03-01", "--to", "2026-03-01")
    project.call("backfill", "p", *first_day, "--missing", code=BLOCKED, says=["--full-refresh"])


def test_a_file_overwritten_by_a_copy_of_another_blocks(project):
    define(project, f"{NEW_FILES}, on_change: correction", APPEND)
    deliver(project, "in/one.csv", "a,2026-03-01,1")
    deliver(project, "in/two.csv", "b,2026-03-02,2")
    project.run()
    deliver(project, "in/one.csv", "b,2026-03-02,2")
    project.run(code=BLOCKED, says=["one.csv", "--full-refresh"])
    project.run("--full-refresh")
    assert project.run()["status"] == "unchanged"
    assert table(project) == "b=2"


def test_what_a_replace_took_away_is_missing_for_the_next_mode(project):
    define(project, DAILY, "mode: replace")
    project.run(*day(project, 1, "a=1"))
    project.run(*day(project, 2, "b=2"))
    define(project, DAILY, WINDOW)
    project.call("backfill", "p", "--from", "2026-03-01", "--to", "2026-03-02", "--missing", says=["1 window"])
    assert table(project) == "a=1 b=2"


def test_files_that_a_replace_took_away_are_new_again(project):
    define(project, NEW_FILES, MERGE)
    project.run(*day(project, 1, "a=1"))
    define(project, DAILY, "mode: replace")
    project.run(*day(project, 2, "b=2"))
    define(project, NEW_FILES, MERGE)
    project.run()
    assert table(project) == "a=1 b=2"


def test_a_failed_then_step_leaves_no_gap(project):
    define(project, DAILY, APPEND, top="then: [{shell: exit 1}]")
    project.run(*day(project, 2, "b=2"), code=FAILED)
    define(project, DAILY, APPEND)
    project.run(*day(project, 1, "a=1"))
    project.run(*day(project, 3, "c=3"))
    project.call("status", "--json", says=['"gaps": []'])


@pytest.mark.parametrize("date", ["0001-01-01", "9999-12-31"])
def test_a_day_at_the_end_of_time_is_refused(project, date):
    define(project, DAILY, APPEND, top="timezone: Asia/Tokyo")
    project.call("run", "p", "--date", date, code=INVALID, says=[date])
