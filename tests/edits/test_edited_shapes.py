"""A table's columns, mode, schedule or time zone change."""

import shutil

import pytest
from support.edits import gaps

from loadstone.testing.deliveries import APPEND, DAILY, MERGE, NEW_FILES, WINDOW, day, define, deliver, table
from loadstone.testing.project import BLOCKED, OK


@pytest.mark.parametrize(
    ("start", "code"), [("24T23:30", OK), ("25T00:00", BLOCKED), ("25T01:30", BLOCKED), ("25T02:00", OK)]
)
def test_a_time_without_an_offset_cannot_place_rows_in_the_hour_that_comes_twice(project, start, code):
    project.pipeline("""
        schedule: "*/30 * * * *"
        timezone: Europe/Berlin
        outputs: {t: {sql: "select cast($start as timestamp) as seen", mode: window, window_column: seen}}
    """)
    project.run("--date", f"2026-10-{start}Z", code=code, says=["timestamptz"] if code else [])


def test_a_renamed_column_is_not_to_be_dropped(project):
    define(project, DAILY, APPEND)
    project.run(*day(project, 1, "a=1"))
    define(project, DAILY, APPEND, sql="select id, day, n as amount from s")
    [warning] = project.run(*day(project, 2, "b=2"))["warnings"]
    assert "only copy" in warning["hint"]


def test_an_empty_source_whose_columns_were_lost_with_the_store_leaves_no_stale_rows(project):
    project.pipeline("sources: {s: {file: s.json, allow_empty: true}}\noutputs: {t: {sql: from s}}")
    project.write("s.json", '[{"id": 1}]')
    project.run()
    shutil.rmtree(project.root / ".loadstone")
    project.write("s.json", "[]")
    project.run(code=BLOCKED, says=["Declare the source's `columns`"])


class TestChangedModesAndCalendars:
    @pytest.mark.parametrize("before", [APPEND, WINDOW])
    def test_a_new_window_column_doubles_no_row(self, either_project, before):
        project = either_project
        define(project, DAILY, before)
        project.run(*day(project, 1, "a=1"))
        define(project, DAILY, "mode: window, window_column: sold", sql="select id, day as sold, n from s")
        project.call("backfill", "p", "--stale", code=BLOCKED, says=["with no `sold`", "--full-refresh"])
        project.run("--full-refresh")
        assert table(project) == "a=1"

    def test_a_merge_cannot_take_back_what_a_window_loaded(self, project):
        define(project, DAILY, WINDOW)
        project.run(*day(project, 1, "a=1", "b=2"))
        define(project, DAILY, MERGE, sql="select * from s where n > 1")
        project.run(*day(project, 2, "c=3"))
        project.call("backfill", "p", "--stale", code=BLOCKED, says=["Another mode", "--full-refresh"])
        project.run("--full-refresh")
        assert table(project) == "b=2 c=3"

    @pytest.mark.parametrize("mode", [WINDOW, MERGE])
    @pytest.mark.parametrize("zone", ["Europe/Berlin", "America/New_York"])
    def test_another_time_zone_doubles_no_row_and_leaves_no_gap(self, project, mode, zone):
        sql = "select id, cast(day + interval 1410 minutes as timestamptz) as day, n from s"
        define(project, DAILY, mode, sql=sql)
        for number in (1, 2):
            project.run(*day(project, number, f"a{number}={number}", f"typo{number}=0"))
        define(project, DAILY, mode, sql=sql, top=f"timezone: {zone}")
        project.call("backfill", "p", "--stale", code=BLOCKED, says=["--full-refresh"])
        project.run(*day(project, 1, "a1=1"), code=BLOCKED if mode == WINDOW else OK)
        assert mode == WINDOW or table(project) == "a1=1 a2=2 typo2=0"
        project.run("--full-refresh")
        assert (table(project), gaps(project)) == ("a1=1 a2=2 typo2=0", [])

    def test_a_day_does_not_take_the_place_of_the_week_that_it_begins(self, project):
        define(project, DAILY + ", if_missing: skip", MERGE, top="schedule: '@weekly'")
        day(project, 2, "b=2")
        project.run(*day(project, 1, "a=1"))
        define(project, DAILY + ", if_missing: skip", MERGE)
        project.run("--date", "2026-03-01", code=BLOCKED, says=["--full-refresh"])
        project.run("--full-refresh")
        assert table(project) == "a=1 b=2"

    def test_new_files_that_get_a_dated_path_are_refreshed_by_a_range(self, project):
        define(project, NEW_FILES, APPEND)
        day(project, 1, "a=1")
        project.run(*day(project, 2, "b=2"))
        define(project, "file: 'in/{date}*.csv', only_new: true", APPEND)
        project.run("--full-refresh", code=BLOCKED, says=["--from FIRST"])
        project.run(*day(project, 3, "c=3"))
        project.run("--full-refresh", code=BLOCKED, says=["--from FIRST"])
        project.call("backfill", "p", "--full-refresh", "--from", "2026-03-01", "--to", "2026-03-02")
        assert table(project) == "a=1 b=2 c=3"

    def test_files_that_came_in_their_own_windows_need_no_range(self, project):
        define(project, NEW_FILES, APPEND)
        for number in (1, 2):
            project.run(*day(project, number, f"a={number}"))
        define(project, DAILY, APPEND)
        project.run("--full-refresh")
        assert table(project) == "a=1 a=2"

    def test_a_refresh_empties_a_table_whose_condition_no_window_meets(self, warehouse):
        project = warehouse.project
        more = f"big: {{sql: from s, {APPEND}, when: select max(n) > 10 from s}}"
        define(project, DAILY, APPEND, more=more + "\ncopy: {warehouse_sql: select * from big}")
        project.run(*day(project, 1, "a=99"))
        project.run(*day(project, 1, "a=9"))
        assert project.run("--full-refresh")["outputs"]["big"]["deleted"] == 1
        assert (table(project, "big"), table(project, "copy"), gaps(project)) == ("", "", [])
        project.run(*day(project, 2, "b=20"))
        assert table(project, "big") == "b=20"

    def test_a_new_table_lacks_the_windows_of_the_old_one(self, project):
        define(project, DAILY, APPEND)
        project.run(*day(project, 1, "a=1"))
        define(project, DAILY, APPEND + ", table: u")
        project.run(*day(project, 2, "b=2"))
        assert gaps(project) == ["1-1"]

    def test_filling_another_table_keeps_a_correction_and_renaming_its_source_blocks(self, project):
        define(project, DAILY, APPEND)
        deliver(project, "fixed.csv", "a,2026-03-01,1")
        project.run(*day(project, 1, "wrong=666"), "--source", "s=fixed.csv")
        define(project, DAILY, APPEND, more=f"u: {{sql: from s, {APPEND}}}")
        project.call("backfill", "p", "--from", "2026-03-01", "--to", "2026-03-01", "--missing")
        assert table(project) == table(project, "u") == "a=1"
        project.pipeline(f"sources: {{sales: {{{DAILY}}}}}\noutputs: {{t: {{sql: from sales, {APPEND}}}}}")
        project.call("backfill", "p", "--stale", code=BLOCKED, says=["--source NAME=fixed.csv"])

    @pytest.mark.parametrize("source", [DAILY, "file: 'in/{date}*.csv', only_new: true"])
    def test_an_earlier_day_is_not_doubled_after_an_adoption_whatever_the_clock_says(self, warehouse, source):
        project = warehouse.project
        warehouse.execute("create table t as select 'a' as id, 1 as n, now() as loaded_at")
        define(project, source, APPEND, sql="select id, n, now() as loaded_at from s")
        project.run(*day(project, 2, "b=2"), "--adopt")
        project.run(*day(project, 1, "a=1"), code=BLOCKED, says=["doubled"])
