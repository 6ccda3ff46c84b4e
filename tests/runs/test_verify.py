"""What `verify` finds, what it leaves alone, and what a repair writes."""

import json
from unittest.mock import patch

import pytest
from support.differences import by_hand
from support.verifying import CURSOR, in_shop, snapshot

from loadstone.testing.deliveries import (
    APPEND,
    DAILY,
    HISTORY,
    MERGE,
    NEW_FILES,
    SNAPSHOT,
    WINDOW,
    day,
    define,
    deliver,
    table,
    verified,
    versions,
)
from loadstone.testing.project import BLOCKED
from loadstone.verify import reread

LINES = "lines: {sql: 'select id, unnest(range(n)) as n from s', mode: children, parent: t, parent_key: id}"
FORGET_UNTAGGED = """update _loadstone_ledger set body = replace(body, '"has_untagged_rows":true,', '')"""
TOTAL = "total: {warehouse_sql: 'select sum(n) as n from t'}"


def status(project):
    return json.loads(project.call("status", "p", "--json", code={0, 1, 3}).out)


@pytest.mark.parametrize("mode", [APPEND, WINDOW, MERGE])
def test_what_the_sources_have_lost_is_left_alone(project, mode):
    define(project, DAILY, mode)
    for number, rows in enumerate([["a=1"], ["b=2", "c=2", "d=2"], ["e=3"]], 1):
        project.run(*day(project, number, *rows))
    (project.root / "in/2026-03-01.csv").unlink()
    day(project, 2, "b=2", "c=2")
    day(project, 3)
    day(project, 4, "never loaded=4")
    assert "left alone: 2 deliveries" in project.call("verify", "p")
    by_hand(project, "delete from t where id = 'b'")
    assert verified(project, "--repair")["t"] == (1, 0, 0, 4)
    assert table(project) == "a=1 b=2 c=2 d=2 e=3"


@pytest.mark.parametrize(("mode", "left"), [("", "a=1"), (f"{MERGE}, delete_missing: true", "a=1"), (MERGE, "a=1 b=2")])
def test_a_row_that_a_snapshot_has_lost_goes_only_where_a_run_would_delete_it(project, mode, left):
    define(project, SNAPSHOT, mode)
    snapshot(project, "a=1", "b=2")
    project.run()
    snapshot(project, "a=1")
    verified(project, "--repair")
    assert table(project) == left


def test_a_lost_delivery_still_wins_and_still_deletes(postgres_project):
    project = postgres_project
    define(project, DAILY, f"{MERGE}, delete_when: n = 9", more=LINES)
    project.run(*day(project, 1, "a=1", "b=1", "c=1", "d=1"))
    project.run(*day(project, 2, "a=2", "b=9"))
    project.run(*day(project, 3, "c=9"))
    (project.root / "in/2026-03-02.csv").unlink()
    assert verified(project) == {"t": (0, 0, 0, 2), "lines": (0, 0, 0, 3)}
    by_hand(project, "delete from lines where id = 'd'", "insert into t values ('c', '2026-03-01', 1, '2026-03-01')")
    assert verified(project, "--repair") == {"t": (0, 1, 0, 2), "lines": (1, 0, 0, 2)}
    project.run("--date", "2026-03-01")
    assert (table(project), table(project, "lines")) == ("a=2 d=1", "a=0 a=1 d=0")


@pytest.mark.parametrize(("mode", "damage"), [(MERGE, "insert into t select * from backup"), (HISTORY, "drop table t")])
def test_a_table_that_was_restored_without_its_ledger_is_repaired(project, mode, damage):
    define(project, DAILY, mode, more=TOTAL)
    project.run(*day(project, 1, "a=1"))
    by_hand(project, "create table backup as select * from t")
    project.run(*day(project, 2, "a=2", "b=2"))
    right = table(project)
    by_hand(project, "delete from t", damage, "update total set n = 0")
    assert verified(project, "--repair")["total"] == (1, 1, 0, 0)
    assert table(project) == right
    assert project.rows("total", "n") == project.rows("t", "sum(n)")


def test_a_repair_writes_only_the_differences_and_keeps_users_columns(postgres_project):
    project = postgres_project
    define(project, SNAPSHOT, MERGE, more="copy: {sql: select * from s}")
    snapshot(project, "a=1", "b=2")
    project.run()
    by_hand(project, "alter table t add column remark json", "update t set remark = '7'")
    by_hand(project, *(f"update {it} set n = 0 where id = 'b'" for it in ("t", "copy")))
    untouched = [project.rows(f"{it} where id = 'a'", "xmin") for it in ("t", "copy")]
    verified(project, "--repair")
    assert [project.rows(f"{it} where id = 'a'", "xmin") for it in ("t", "copy")] == untouched
    assert project.rows("t", "n", "remark") == [("1", "7"), ("2", "7")]
    assert project.rows("pg_tables where tablename like '%loadstone_right%'", "tablename") == []


def test_a_repair_is_under_the_guard_and_the_checks(project):
    define(project, SNAPSHOT, "checks: {positive: select * from t where n < 0}")
    snapshot(project, *(f"x{number}=1" for number in range(300)))
    project.run()
    snapshot(project, "a=-1")
    assert verified(project, code=BLOCKED)["t"] == (1, 300, 0, 0)
    project.call("verify", "p", "--repair", "--allow-shrink", code=BLOCKED, says=["positive"])
    snapshot(project, "a=1")
    project.call("verify", "p", "--repair", code=BLOCKED, says=["from 300 rows to 1"])
    verified(project, "--repair", "--allow-shrink")
    assert table(project) == "a=1"


def test_a_repair_does_not_double_rows_whose_key_is_now_made_otherwise(project):
    define(project, SNAPSHOT, MERGE)
    snapshot(project, "a=1")
    project.run()
    define(project, SNAPSHOT, MERGE, sql="select upper(id) as id, n from s")
    project.call("verify", "p", "--repair", code=BLOCKED, says=["could double"])


def test_a_repair_does_not_bring_back_what_was_undone_and_outlasts_a_later_undo(project):
    define(project, SNAPSHOT)
    for row in ("a=1", "a=666"):
        snapshot(project, row)
        project.run()
    project.call("undo", "p")
    project.call("verify", "p", "--repair", code=BLOCKED, says=["which was undone"])
    assert table(project) == "a=1"
    snapshot(project, "a=2")
    verified(project, "--repair")
    snapshot(project, "a=3")
    project.run()
    project.call("undo", "p")
    assert table(project) == "a=2"


@pytest.mark.parametrize("forgetting", ["select 1", FORGET_UNTAGGED], ids=["today's ledger", "an older ledger"])
def test_rows_from_before_a_merge_are_not_taken_for_added_by_hand(project, forgetting):
    define(project, SNAPSHOT)
    snapshot(project, "a=1", "b=1")
    project.run()
    define(project, SNAPSHOT, MERGE)
    snapshot(project, "a=1")
    project.run()
    by_hand(project, forgetting)
    assert verified(project)["t"] == (0, 0, 0, 2)


@pytest.mark.parametrize(
    ("before", "after", "is_cleared"),
    [((NEW_FILES, MERGE), MERGE, False), ((DAILY, WINDOW), APPEND, False), ((DAILY, APPEND), WINDOW, True)],
)
def test_rows_from_before_an_edit_of_the_mode_or_source_are_neither_lost_nor_doubled(
    project, before, after, is_cleared
):
    define(project, *before)
    deliver(project, "in/2026-03-01.csv", "a,2026-02-01,1" if is_cleared else "a,2026-03-01,1")
    project.run("--date", "2026-03-01")
    if is_cleared:
        (project.root / "in/2026-03-01.csv").unlink()
    define(project, DAILY, after)
    project.run(*day(project, 2, "b=2"), *(["--adopt"] if after == APPEND else []))
    assert verified(project)["t"] == (0, 0, 0, 2)


def test_earlier_days_of_a_snapshot_are_not_rebuilt_from_today(project):
    sql = "select id, $date as day, n from s"
    define(project, SNAPSHOT, APPEND, sql=sql, more=f"out: {{sql: '{sql}', file: 'out/{{date}}.csv'}}")
    for number in (1, 2):
        snapshot(project, f"a={number}")
        project.run("--date", f"2026-03-0{number}")
    by_hand(project, "update t set n = 9 where n = 2")
    assert verified(project, "--repair") == {"t": (1, 1, 0, 1), "out": (0, 0, 0, 1)}
    assert table(project) == "a=1 a=2"


def test_a_table_is_compared_though_its_when_is_false_today(project):
    define(project, SNAPSHOT, "when: \"select $date = '2026-03-01'\"")
    snapshot(project, "a=1")
    project.run("--date", "2026-03-01")
    by_hand(project, "update t set n = 5")
    assert verified(project, code=BLOCKED)["t"] == (1, 1, 0, 0)


def test_stored_personal_values_stay_hidden_after_an_edit_that_takes_them_out(project):
    text = "sources: {s: {file: s.csv, columns: {n: {type: integer, personal: true}}}}\noutputs: {t: {sql: %s}}"
    project.pipeline(text % "select n as m from s")
    snapshot(project, "a=7654321")
    project.run()
    project.pipeline(text % "select 0 as m from s")
    assert "765432" not in project.call("run", "p", "--dry-run", "--json")
    assert "765432" not in project.call("verify", "p", "--json", code=BLOCKED)


def test_a_row_that_has_won_by_latest_by_outlasts_an_older_one_in_the_snapshot(project):
    define(project, SNAPSHOT, f"{MERGE}, latest_by: n")
    for row in ("a=5", "a=1"):
        snapshot(project, row)
        project.run()
    assert verified(project)["t"] == (0, 0, 0, 1)


def test_a_repair_blocks_if_it_cannot_tell_lost_rows_from_edited_ones(either_project):
    project = either_project
    define(project, DAILY, APPEND)
    project.run(*day(project, 1, "a=1", "lost=1"))
    day(project, 1, "a=1")
    by_hand(project, "update t set n = 7 where id = 'a'")
    project.call("verify", "p", "--repair", code=BLOCKED, says=["cannot tell", "--allow-shrink"])
    assert table(project) == "a=7 lost=1"
    verified(project, "--repair", "--allow-shrink")
    assert table(project) == "a=1"


@pytest.mark.parametrize(
    ("source", "mode", "value"),
    [(DAILY, MERGE, "now()"), (NEW_FILES, APPEND, "$date"), (DAILY, f"{HISTORY}, track: [n]", "random()")],
)
def test_a_column_that_depends_on_the_run_is_left_out(project, source, mode, value):
    more = "total: {warehouse_sql: 'select sum(n) as n, now() as built from t'}"
    define(project, source, mode, sql=f"select *, {value} as loaded from s", more=more)
    project.run(*day(project, 1, "a=1", "b=1"))
    project.run(*day(project, 2, "c=2"))
    project.call("verify", "p", says=["other values: loaded", "other values: built"])
    right = project.rows("t where id = 'a'", "loaded")
    by_hand(project, "update t set n = 7 where id = 'b'")
    assert verified(project, "--repair")["t"][-1] == 2
    assert (table(project), project.rows("t where id = 'a'", "loaded")) == ("a=1 b=1 c=2", right)


def test_only_what_is_made_of_the_clock_is_left_out_of_a_file(project):
    sql = "select id, n + length(s.id) as s, pi() as p, cast(at_ as text) as stamp from t as s where day < now()"
    define(project, sql="select *, now() as at_ from s", more=f"out: {{sql: '{sql}', file: out.csv}}")
    snapshot(project, "a=1")
    project.run()
    outputs = json.loads(project.call("verify", "p", "--json").out)["outputs"]
    assert {name: it["varying"] for name, it in outputs.items()} == {"t": ["at_"], "out": ["stamp"]}


def test_a_copy_of_what_a_repair_has_corrected_is_not_new(project):
    define(project, f"{NEW_FILES}, on_change: correction", APPEND)
    deliver(project, "in/a.csv", "a,2026-03-01,1")
    project.run()
    deliver(project, "in/a.csv", "a,2026-03-01,2")
    verified(project, "--repair")
    deliver(project, "in/copy.csv", "a,2026-03-01,1")
    project.run()
    assert table(project) == "a=2"


def test_a_refresh_does_not_miss_a_new_file_that_it_has_read_as_a_dated_one(project):
    define(project, NEW_FILES, APPEND)
    project.run(*day(project, 1, "a=1"))
    define(project, DAILY, APPEND)
    assert "rebuilt without" not in project.call("run", "p", "--full-refresh")
    assert table(project) == "a=1"


def test_a_file_that_a_repair_has_loaded_is_not_new(project):
    define(project, NEW_FILES, APPEND, more="out: {sql: select * from s, file: 'out/{date}.csv'}")
    deliver(project, "in/a.csv", "a,2026-03-01,1")
    project.run("--date", "2026-03-01")
    deliver(project, "in/b.csv", "b,2026-03-01,2")
    project.write("out/2026-03-01.csv", "id,day,n\n")
    assert verified(project, "--repair") == {"t": (1, 0, 0, 1), "out": (1, 0, 0, 0)}
    project.run("--date", "2026-03-02")
    assert table(project) == "a=1 b=2"
    assert verified(project) == {"t": (0, 0, 0, 2), "out": (0, 0, 0, 2)}


@pytest.mark.parametrize("mode", [f"{MERGE}, delete_missing: true", f"{HISTORY}, delete_missing: true"])
def test_a_cursor_is_exact_while_its_source_is_written(project, mode):
    in_shop(project, "insert into s values ('a', null, 1), ('b', null, 2), ('c', null, 3), ('d', null, 4)")
    define(project, CURSOR, mode)
    project.run()
    loaded = table(project)
    in_shop(project, "insert into s values ('passing', null, 5); delete from s where id = 'c'")

    def writing(run, request):
        reread(run, request)
        in_shop(project, "delete from s where id = 'passing'; update s set n = n + 10 where id = 'b'")

    with patch("loadstone.verify.reread", writing):
        assert verified(project)["t"] == (0, 0, 0, 4)
    in_shop(project, "update s set n = 0 where id = 'a'")
    verified(project, "--repair")
    assert table(project) == ("a=0 " + loaded if "history" in mode else loaded.replace("a=1", "a=0"))
    project.run()
    assert not any(verified(project)["t"][:3])


def test_a_load_in_between_makes_it_start_again(project):
    define(project, DAILY, HISTORY)
    project.run(*day(project, 1, "a=1"))
    loads = [day(project, 2, "a=2")]

    def loading(run, request):
        reread(run, request)
        if loads:
            project.run(*loads.pop())

    with patch("loadstone.verify.reread", loading):
        assert verified(project)["t"] == (0, 0, 0, 2)
    assert versions(project) == "a=1@1-2 a=2@2-"


def test_a_difference_is_the_state_until_it_is_repaired_and_no_run(project):
    project.pipeline("sources: {s: {file: s.csv, columns: {id: text, n: {type: integer, personal: true}}}}\n"
                     "outputs: {t: {sql: select * from s}}")  # fmt: skip
    snapshot(project, "a=7654321")
    project.run()
    before = status(project)
    by_hand(project, "update t set n = 7654322")
    for options in ([], ["--json"]):
        assert "765432" not in project.call("verify", "p", *options, code=BLOCKED)
    assert "differs" in project.call("status", "p", code={0, 1, 3}, says=["verify p --repair"])
    verified(project, "--repair")
    assert status(project) == before
    assert len([*project.root.glob(".loadstone/**/runs/*")]) == 1


def test_an_empty_day_is_no_delivery_that_is_gone(project):
    define(project, f"{DAILY}, allow_empty: true", APPEND)
    project.run(*day(project, 1, "a=1"))
    project.write("in/2026-03-02.csv", "")
    project.run("--date", "2026-03-02")
    assert "left alone" not in project.call("verify", "p")
