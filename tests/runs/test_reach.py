"""An output that picks its window from a snapshot is loaded window by window, wherever the pick is written."""

import json

import duckdb
import pytest

from loadstone.testing.deliveries import APPEND, MERGE, NEW_FILES, SNAPSHOT, WINDOW, day, define, deliver, table
from loadstone.testing.project import BLOCKED, INVALID

ROWS = ("a,2026-03-01,1", "b,2026-03-02,2", "c,2026-03-03,3", "d,2026-03-04,4")
PICKS = {
    "in the output": {"sql": "select * from s where day = $date"},
    "in the source": {"source": f"{SNAPSHOT}, where: day = $date"},
    "by its ends": {"source": f"{SNAPSHOT}, where: day >= $start and day < $end"},
}


def three_days(project, **definition):
    deliver(project, "s.csv", *ROWS)
    define(project, **definition)
    project.call("backfill", "p", "--from", "2026-03-01", "--to", "2026-03-03")


@pytest.mark.parametrize("mode", [MERGE, APPEND, WINDOW])
@pytest.mark.parametrize("pick", PICKS)
def test_a_refresh_and_the_gaps_know_each_window(project, pick, mode):
    three_days(project, output=mode, **PICKS[pick])
    deliver(project, "s.csv", "a,2026-03-01,10", *ROWS[1:])
    project.run("--full-refresh")
    assert table(project) == "a=10 b=2 c=3"
    ran = project.call("backfill", "p", "--from", "2026-03-01", "--to", "2026-03-04", "--missing", "--json")
    assert [each["window"]["start"][:10] for each in json.loads(ran.out)] == ["2026-03-04"]


@pytest.mark.parametrize("pick", PICKS)
def test_a_refresh_of_a_replaced_window_brings_that_window_back(project, pick):
    three_days(project, **PICKS[pick])
    project.run("--full-refresh")
    assert table(project) == "c=3"


def test_a_table_whose_ledger_lists_no_windows_is_never_refreshed_away(project):
    three_days(project, output=MERGE, **PICKS["in the output"])
    with duckdb.connect(project.root / "warehouse.duckdb") as warehouse:  # as the first release left it
        warehouse.execute("delete from _loadstone_ledger where item <> 'head'")
    project.run("--full-refresh", code=BLOCKED, says=["does not list all windows"])
    project.run("--date", "2026-03-04")
    project.run("--full-refresh", code=BLOCKED, says=["backfill p --full-refresh --from FIRST --to LAST"])
    assert table(project) == "a=1 b=2 c=3 d=4"

    project.call("backfill", "p", "--full-refresh", "--from", "2026-03-01", "--to", "2026-03-03")
    project.run("--full-refresh")
    assert table(project) == "a=1 b=2 c=3 d=4"


BY_ID = "select id, sum(n) as n from s {} group by 1"


@pytest.mark.parametrize(
    ("where", "sql", "key", "is_sound"),
    [
        ("day = $date", BY_ID.format(""), "id", False),
        ("day = $date - 1 and n > 0", BY_ID.format(""), "id", False),
        ("day between $start and $end", BY_ID.format(""), "id", False),
        ("day = $date", "select date_trunc('month', day) as id, sum(n) as n from s group by 1", "id", False),
        ("true", BY_ID.format("where day = $date"), "id", False),
        ("true", BY_ID.format("where $start <= day and day < $end"), "id", False),
        ("true", "with d as (from s where day = $date) select id, sum(n) as n from d group by 1", "id", False),
        ("day in ($date)", BY_ID.format(""), "id", False),
        ("day >= $start", BY_ID.format(""), "id", False),
        ("day = $date or day is null", BY_ID.format(""), "id", False),
        ("day = $date", "select date_trunc('month', day) as day, sum(n) as n from s group by 1", "day", False),
        ("day = $date", "select strftime(day, '%Y-%m') as id, sum(n) as n from s group by 1", "id", False),
        (
            "true",
            "with d as (from s where day = $date) select s.id, sum(d.n) as n from s join d using (id) group by 1",
            "id",
            False,
        ),
        ("true", BY_ID.format("join (select distinct id from s where day = $date) using (id)"), "id", True),
        ("day = $date", "select strftime(day, '%Y%m%d') as id, sum(n) as n from s group by 1", "id", True),
        ("day = $date", "select id || '-' || day as id, sum(n) as n from s group by 1", "id", True),
        ("day = $date", "select day, sum(n) as n from s group by 1", "day", True),
        ("day = $date", "select $date as id, sum(n) as n from s", "id", True),
        ("day >= $start and day < $end", "select cast(day as date) as id, sum(n) as n from s group by 1", "id", True),
        ("day <= $date", BY_ID.format(""), "id", True),
        ("true", BY_ID.format("where day >= $date - 30 and day <= $date"), "id", True),
        ("true", BY_ID.format("where id in (select id from s where day = $date)"), "id", True),
        ("true", "select id, sum(n) filter (where day = $date) as n from s group by 1", "id", True),
    ],
)
def test_lint_tells_a_windows_totals_from_whole_ones(project, where, sql, key, is_sound):
    define(project, f"{SNAPSHOT}, where: '{where}'", f"mode: merge, key: [{key}]", sql=sql)
    project.call("lint", **({} if is_sound else {"code": INVALID, "says": ["overwrite whole totals"]}))


@pytest.mark.parametrize(
    ("schedule", "unit", "is_sound"),
    [
        ("@monthly", "month", True),
        ("@weekly", "week", True),
        ("@hourly", "hour", True),
        ("@weekly", "month", False),
        ("@hourly", "day", False),
    ],
)
def test_totals_may_be_keyed_by_a_unit_that_is_no_longer_than_the_window(project, schedule, unit, is_sound):
    sql = f"select date_trunc('{unit}', day) as id, sum(n) as n from s where day >= $start and day < $end group by 1"
    define(project, output=MERGE, sql=sql, top=f"schedule: '{schedule}'")
    project.call("lint", **({} if is_sound else {"code": INVALID, "says": ["overwrite whole totals"]}))


@pytest.mark.parametrize(
    ("where", "is_sound"),
    [
        ("day <= $date", False),
        ("day >= $date", False),
        ("day = $date or n > 2", False),
        ("day between $date and $date + 6", False),
        ("month(day) = month($date)", False),
        ("day >= $start - interval 1 day and day < $end", False),
        ("day in ($date)", True),
        ("day between $date - 1 and $date - 1", True),
        ("day >= $date and day < $date + interval 1 day", True),
        ("cast(day as date) >= $start - interval 1 day and day < $end - interval 1 day", True),
    ],
)
def test_an_append_needs_a_where_that_picks_one_window(project, where, is_sound):
    define(project, f"{SNAPSHOT}, where: '{where}'", APPEND)
    project.call("lint", **({} if is_sound else {"code": INVALID, "says": ["picks no one window"]}))


@pytest.mark.parametrize(
    "filtered",
    [{"source": f"{NEW_FILES}, where: day = $date"}, {"source": NEW_FILES, "sql": "from s where day = $date"}],
)
def test_a_refresh_does_not_filter_all_of_an_increment_by_its_one_window(project, filtered):
    define(project, output=APPEND, **filtered)
    for number in (1, 2):
        project.run(*day(project, number, f"a={number}"))
    project.run("--full-refresh", code=BLOCKED, says=["Take the window out of the filter"])
    assert table(project) == "a=1 a=2"
    define(project, NEW_FILES, APPEND, sql="select *, $date as seen from s where day <= $date")
    project.run("--full-refresh")
    assert table(project) == "a=1 a=2"


def test_a_picked_window_needs_a_file_of_its_own_if_the_name_holds_the_window(project):
    define(project, output="file: 'out/{date:%Y-%m}.csv'", **PICKS["in the output"])
    project.call("lint", code=INVALID, says=["would overwrite"])
