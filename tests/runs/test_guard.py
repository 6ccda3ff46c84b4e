"""A run does not take most of a table or a delivery away, unless it is told that it may."""

import pytest

from loadstone.testing.deliveries import APPEND, DAILY, MERGE, NEW_FILES, SNAPSHOT, WINDOW, day, define, deliver, table
from loadstone.testing.project import BLOCKED, INVALID, OK

CORRECTED = NEW_FILES + ", on_change: correction"


def fill(project, path, count, date="2026-03-01"):
    deliver(project, path, *(f"{path} {number},{date},1" for number in range(count)))


def fill_day(project, number, count):
    fill(project, f"in/2026-03-0{number}.csv", count, f"2026-03-0{number}")
    return "--date", f"2026-03-0{number}"


def size(project, name="t"):
    return int(project.rows(name, "count(*)")[0][0])


@pytest.mark.parametrize(
    ("output", "sizes", "code"),
    [
        ("", [1000, 500], OK),
        ("", [1000, 499], BLOCKED),
        ("", [101, 1], OK),
        ("", [102, 1], BLOCKED),
        ("max_shrink: 10%", [2000, 1799], BLOCKED),
        ("max_shrink: 100%", [1000, 1], OK),
        ("", [20, *[300] * 29, 15], OK),
        ("", [20, *[300] * 30, 15], BLOCKED),
    ],
)
def test_a_snapshot_is_measured_against_its_smallest_recent_size(project, output, sizes, code):
    define(project, SNAPSHOT, output)
    for count in sizes[:-1]:
        fill(project, "s.csv", count)
        project.run()
    fill(project, "s.csv", sizes[-1])
    project.run("--dry-run", code=code)
    project.run(code=code)
    assert size(project) == sizes[-2 if code else -1]


@pytest.mark.parametrize("again", [[], ["--full-refresh"]], ids=["run", "refresh"])
@pytest.mark.parametrize(
    ("source", "mode"), [(DAILY, APPEND), (DAILY, WINDOW), (DAILY, MERGE), (CORRECTED, APPEND), (CORRECTED, MERGE)]
)
def test_one_delivery_of_a_large_table_is_guarded(either_project, source, mode, again):
    project = either_project
    define(project, source, mode)
    project.run(*fill_day(project, 1, 300))
    project.run(*fill_day(project, 2, 1000))
    fill_day(project, 2, 1500)  # what grows does not make up for it
    date = fill_day(project, 1, 3)
    project.run(*date, *again, code=BLOCKED, says=["2026-03-01", "from 300 rows to 3", "--allow-shrink"])
    assert size(project) == 1300
    project.run(*date, *again, "--allow-shrink")
    assert size(project, "t where day = '2026-03-01'") == 3


def test_a_refresh_that_finds_few_of_the_files_blocks(project):
    define(project, NEW_FILES, APPEND)
    for name in "abc":
        fill(project, f"in/{name}.csv", 200)
        project.run()
    (project.root / "in/a.csv").unlink()
    project.run("--full-refresh", "--dry-run")
    (project.root / "in/b.csv").unlink()
    project.run("--full-refresh", code=BLOCKED, says=["from 600 rows to 200"])


def test_a_window_may_be_smaller_than_the_last_but_not_than_itself(project):
    more = "copy: {warehouse_sql: select * from t}\nsecond: {warehouse_sql: select * from copy}"
    define(project, DAILY, "mode: replace", more=more)
    for number, count in ((1, 1000), (2, 300)):
        project.run(*fill_day(project, number, count))
    project.run("--full-refresh")
    project.run(*fill_day(project, 2, 3), code=BLOCKED, says=["from 300 rows to 3"])
    assert size(project) == size(project, "second") == 300


def test_a_snapshot_that_only_notes_its_day_is_guarded(project):
    define(project, sql="select *, $date as loaded_on from s")
    fill(project, "s.csv", 300)
    project.run("--date", "2026-03-01")
    fill(project, "s.csv", 3)
    project.run("--date", "2026-03-02", code=BLOCKED, says=["max_shrink"])


@pytest.mark.parametrize("again", [[], ["--full-refresh"]], ids=["run", "refresh"])
@pytest.mark.parametrize("mode", [APPEND, MERGE])
def test_an_emptied_file_takes_rows_away_only_with_allow_empty(project, mode, again):
    define(project, CORRECTED, mode)
    deliver(project, "in/a.csv", "a,2026-03-01,1")
    deliver(project, "in/b.csv", "b,2026-03-01,2")
    deliver(project, "in/never_had_any.csv")
    project.run()
    deliver(project, "in/a.csv", "")
    project.run(*again, code=BLOCKED, says=["in/a.csv now has no rows", "allow_empty"])
    define(project, CORRECTED + ", allow_empty: true", mode)
    project.run(*again)
    assert table(project) == "b=2"


@pytest.mark.parametrize(
    ("source", "mode"), [(SNAPSHOT, ""), (DAILY, APPEND), (DAILY, WINDOW), (DAILY, MERGE), (NEW_FILES, APPEND)]
)
def test_a_file_of_fixed_rejects_replaces_no_good_rows(project, source, mode):
    date = load_and_fix_the_rejects(project, source, mode)
    project.run(*date, "--source", "s=fixed.csv", code=BLOCKED, says=["only rejected rows", "whole file"])
    assert table(project) == "a=1"


@pytest.mark.parametrize(("source", "mode"), [(SNAPSHOT, MERGE), (NEW_FILES, MERGE)])
def test_a_file_of_fixed_rejects_is_added_where_that_takes_nothing_away(project, source, mode):
    project.run(*load_and_fix_the_rejects(project, source, mode), "--source", "s=fixed.csv")
    assert table(project) == "a=1 b=2"


def load_and_fix_the_rejects(project, source, mode):
    define(project, source + ", max_rejected: 1", mode)
    date = day(project, 1, "a=1", "b=two")
    deliver(project, "s.csv", "a,2026-03-01,1", "b,2026-03-01,two")
    project.run(*date)
    project.call("rejects", "p", "--csv", "fixed.csv")
    project.write("fixed.csv", (project.root / "fixed.csv").read_bytes().replace(b"two", b"2", 1))
    return date


@pytest.mark.parametrize("value", ["50", "150%", "half"])
def test_max_shrink_is_a_percentage(project, value):
    define(project, SNAPSHOT, f"max_shrink: {value}")
    project.call("lint", code=INVALID, says=["no percentage"])
