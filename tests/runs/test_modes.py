"""Keys, windows, changes of mode and schedule, and full refreshes."""

from datetime import UTC, datetime, timedelta

import duckdb
import pytest

from loadstone.errors import Refused
from loadstone.steps.load import load
from loadstone.testing.deliveries import APPEND, DAILY, HISTORY, MERGE, SNAPSHOT, WINDOW, day, define, deliver, table
from loadstone.testing.project import BLOCKED, FAILED, INVALID
from loadstone.testing.staging import staged_run


@pytest.mark.parametrize(
    ("output", "lines", "told"),
    [
        (MERGE, ["a,2026-03-01,1", "a,2026-03-02,2"], "latest_by"),
        (MERGE + ", latest_by: day", ["a,2026-03-01,1", "a,2026-03-01,2"], "the same `day`"),
        (MERGE, [",2026-03-01,1"], "key (id) is null"),
        (WINDOW, ["a,2026-03-02,1"], "outside the window 2026-03-01"),
        (WINDOW, ["a,,1"], "outside the window"),
        ("mode: window, window_column: id", ["2026-03-01,2026-03-01,1"], "a date or a timestamp"),
    ],
)
def test_rows_that_do_not_fit_the_mode_block(project, output, lines, told):
    define(project, DAILY, output)
    deliver(project, "in/2026-03-01.csv", *lines)
    project.run("--date", "2026-03-01", code=BLOCKED, says=[told])


def test_a_window_of_instants_follows_the_clock_change(either_project):
    project = either_project
    project.pipeline("""
        timezone: America/New_York
        outputs:
          t:
            sql: select * from range($start, $end, interval 1 hour) as hours(moment)
            mode: window
            window_column: moment
    """)
    for _ in range(2):
        project.call("backfill", "p", "--from", "2026-10-31", "--to", "2026-11-02")
    assert project.rows("t", "count(*)", "count(distinct moment)") == [("73", "73")]


def test_the_file_of_a_repeated_hour_is_not_loaded_twice(project):
    define(project, "file: 'in/{start:%m-%d-%H}.csv'", APPEND, top="schedule: '@hourly'\ntimezone: Europe/London")
    deliver(project, "in/10-25-01.csv", "a,2026-10-25,1")
    project.run("--date", "2026-10-25T00:00Z")
    project.run("--date", "2026-10-25T01:00Z", code=BLOCKED, says=["%z"])
    assert table(project) == "a=1"


def test_a_weekly_window_needs_every_days_file(project):
    define(project, DAILY, APPEND, top="schedule: 0 6 * * MON")
    for number in (2, 3, 4, 5, 6, 8):
        day(project, number, f"d{number}=1")
    project.run("--date", "2026-03-04", code=FAILED, says=["2026-03-07.csv"])
    define(project, DAILY + ", if_missing: skip", APPEND, top="schedule: 0 6 * * MON")
    assert project.run("--date", "2026-03-04")["outputs"]["t"]["published"] == 6


def test_a_skipped_day_leaves_its_rows(project):
    define(project, DAILY + ", if_missing: skip", WINDOW, more="total: {warehouse_sql: select sum(n) as n from t}")
    assert project.run("--date", "2026-03-01")["status"] == "unchanged"
    project.run(*day(project, 1, "a=1"))
    (project.root / "in/2026-03-01.csv").unlink()
    assert project.run("--date", "2026-03-01")["status"] == "unchanged"
    assert table(project) == "a=1"


def test_an_open_window_is_refused(project):
    define(project, DAILY, APPEND)
    tomorrow = datetime.now(UTC).date() + timedelta(1)
    project.call("run", "p", "--date", tomorrow, code=INVALID, says=["still open"])
    project.call("backfill", "p", "--from", "2026-03-01", "--to", tomorrow, code=INVALID, says=["still open"])


def test_a_change_of_schedule_cannot_double_appended_rows(project):
    define(project, DAILY + ", if_missing: skip", APPEND)
    project.run(*day(project, 3, "a=1"))
    day(project, 4, "b=2")
    define(project, DAILY + ", if_missing: skip", APPEND, top="schedule: 0 6 * * MON")
    project.run("--date", "2026-03-03")
    assert table(project) == "a=1 b=2"
    define(project, DAILY + ", if_missing: skip", APPEND)
    project.run("--date", "2026-03-04", code=BLOCKED, says=["--full-refresh"])
    project.run("--full-refresh")
    project.run("--date", "2026-03-04")
    assert table(project) == "a=1 b=2"


def test_a_slower_schedule_still_replaces_a_snapshot(project):
    deliver(project, "s.csv", "a,2026-03-01,1")
    define(project, top="schedule: '* * * * *'")
    project.run()
    deliver(project, "s.csv", "b,2026-03-01,2")
    define(project, top="schedule: '@yearly'")
    project.run()
    assert table(project) == "b=2"


def test_a_change_to_append_cannot_double_rows(project):
    define(project, DAILY, WINDOW)
    project.run(*day(project, 1, "a=1"))
    define(project, DAILY, APPEND)
    project.run("--date", "2026-03-01", code=BLOCKED, says=["--full-refresh"])
    project.run("--full-refresh")
    project.run("--date", "2026-03-01")
    assert table(project) == "a=1"


def test_a_key_that_the_stored_rows_repeat_blocks(either_project):
    define(either_project, DAILY, "mode: merge, key: [id, day]")
    either_project.run(*day(either_project, 1, "a=1"))
    either_project.run(*day(either_project, 2, "a=2"))
    define(either_project, DAILY, MERGE)
    either_project.run(*day(either_project, 3, "a=3"), code=BLOCKED, says=["several rows"])


def test_a_full_refresh_is_one_transaction_and_may_change_types(either_project):
    project = either_project
    define(project, DAILY, MERGE)
    project.run(*day(project, 1, "a=1", "b=1"))
    project.run(*day(project, 2, "a=2"))
    define(project, DAILY, MERGE, sql="select id, n + 0.5 as n from s")
    project.run("--date", "2026-03-02", code=BLOCKED, says=["--full-refresh"])
    day(project, 2, "a=oops")
    project.run("--full-refresh", code=BLOCKED)
    assert table(project) == "a=2 b=1"
    day(project, 2, "a=2")
    project.run("--full-refresh")
    assert table(project) == "a=2.5 b=1.5"


def test_a_full_refresh_does_not_erase_what_came_in_meanwhile(project):
    define(project, DAILY, APPEND)
    project.run(*day(project, 1, "a=1"))
    refresh = staged_run(project, "2026-03-01", full_refresh=True)
    project.run(*day(project, 2, "b=2"))
    with pytest.raises(Refused):
        load(refresh)
    assert table(project) == "a=1 b=2"


def test_a_full_export_and_changes_share_a_table_in_any_order(either_project):
    project = either_project
    full = "select bool_or(id = 'all') from s"
    changes = f"""changes: {{sql: from s, table: t, {MERGE}, when: "select not ({full})"}}"""
    define(project, DAILY, f'mode: replace, when: "{full}"', more=changes)
    record = project.run(*day(project, 4, "b=4", "d=4"))
    assert [each["status"] for each in record["outputs"].values()] == ["skipped", "published"]
    project.run(*day(project, 1, "gone=1"))
    project.run(*day(project, 3, "all=3", "b=3"))
    assert project.run(*day(project, 2, "gone=2"))["status"] == "unchanged"
    assert table(project) == "all=3 b=4 d=4"
    project.run(*day(project, 5, "all=5"))
    assert table(project) == "all=5"


def test_two_true_conditions_for_one_table_block(project):
    define(project, SNAPSHOT, "when: select true", more="u: {sql: from s, table: t, when: select true}")
    deliver(project, "s.csv", "a,2026-03-01,1")
    project.run(code=BLOCKED, says=["both true"])


def test_a_refresh_does_not_call_a_column_lost_that_only_early_windows_lack(project):
    project.pipeline("""
        sources: {s: {file: "in/{date}.csv"}}
        outputs: {t: {sql: select * from s, mode: append}}
    """)
    for date, text in (("2026-03-01", "id,n\na,1\n"), ("2026-03-02", "id,n,note\nb,2,x\n")):
        project.write(f"in/{date}.csv", text)
        project.run("--date", date)
    project.run("--full-refresh")
    records = [it.read_text() for it in project.root.rglob("record.json")]
    assert ["no longer has" in it for it in records] == [False] * 4


def test_a_refresh_that_leaves_a_column_empty_does_not_call_it_the_only_copy(project):
    define(project, DAILY, APPEND)
    for number in (1, 2, 3):
        project.run(*day(project, number, f"a={number}"))
    define(project, DAILY, APPEND, sql="select id, day from s")
    [warning] = project.run("--full-refresh", "--date", "2026-03-03")["warnings"]
    assert "`n`" in warning["message"]
    assert warning["hint"] == "Drop it from main.t if it is not needed."


def _load_typed_days(project, output, values, sql="select * from s"):
    """Each day's Parquet file has one row, whose `n` is that SQL. The latest is loaded first."""
    project.pipeline(f"""
        sources: {{s: {{file: "{{date}}.parquet"}}}}
        outputs: {{t: {{sql: "{sql}", {output}}}}}
    """)
    for number, value in reversed([*enumerate(values, 1)]):
        date = f"2026-03-0{number}"
        row = f"select 'k{number}' as id, date '{date}' as day, {value} as n"
        duckdb.sql(row).write_parquet(str(project.root / f"{date}.parquet"))
        project.run("--date", date)


@pytest.mark.parametrize("output", [APPEND, HISTORY, MERGE + ", latest_by: n, delete_when: n = 2"])
def test_a_refresh_takes_decimals_after_a_window_of_integers(project, output):
    _load_typed_days(project, output, ["1", "2", "3.25"])
    before = table(project)
    project.run("--full-refresh", "--date", "2026-03-03")
    assert table(project) == before == ("k1=1.00 k3=3.25" if "delete_when" in output else "k1=1.00 k2=2.00 k3=3.25")


def test_a_refresh_whose_windows_differ_in_type_does_not_advise_a_refresh(project):
    _load_typed_days(project, APPEND, ["1", "'007'"])
    told = project.call("run", "p", "--full-refresh", "--date", "2026-03-02", code=BLOCKED, says=["with a cast"])
    assert "--full-refresh" not in told
    _load_typed_days(project, APPEND, [], sql="select id, n::text as n from s")
    project.run("--full-refresh", "--date", "2026-03-02")
    assert table(project) == "k1=1 k2=007"
