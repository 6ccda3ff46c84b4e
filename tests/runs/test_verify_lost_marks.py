"""A repair keeps the rows that their sources have lost, also after `_delivery` was dropped or emptied."""

import shutil

import pytest
from support.differences import by_hand
from support.verifying import CURSOR, in_shop, snapshot

from loadstone.destinations.sql.link import LiveLink
from loadstone.destinations.sql.steps import Answer
from loadstone.testing.deliveries import (
    APPEND,
    DAILY,
    MERGE,
    SNAPSHOT,
    WINDOW,
    day,
    define,
    table,
    verified,
)
from loadstone.testing.project import BLOCKED

DROPPED, EMPTIED = ["alter table t drop column _delivery"], ["update t set _delivery = null"]
COPIED_BACK = ["create table backup as select id, day, n from t", "drop table t", "alter table backup rename to t"]
ADDED, COPIED = (
    "insert into t (id, n) values ('by hand', 1)",
    "insert into t select 'copy', day, n, _delivery from t limit 1",
)


def assert_repair_blocks(project, name="t"):
    before = table(project, name)
    project.call("verify", "p", "--repair", code=BLOCKED, says=["cannot tell"])
    assert table(project, name) == before


def clear_the_store(project):
    for folder in project.root.glob(".loadstone/**/runs/*"):
        shutil.rmtree(folder)


def in_the_ledger(project, old, new):
    by_hand(project, f"update _loadstone_ledger set body = regexp_replace(body, '{old}', '{new}')")


@pytest.mark.parametrize(
    ("mode", "damage"), [(APPEND, DROPPED), (APPEND, COPIED_BACK), (WINDOW, ["update t set day = null"])]
)
def test_rows_of_cleared_files_outlast_the_loss_of_their_delivery(project, mode, damage):
    define(project, DAILY, mode)
    project.run(*day(project, 1, "a=1", "a=1", "b=2"))
    project.run(*day(project, 2, "b=2", "c=3"))
    (project.root / "in/2026-03-01.csv").unlink()
    by_hand(project, *damage, "delete from t where id = 'c'")
    verified(project, "--repair")
    assert table(project) == "a=1 a=1 b=2 b=2 c=3"
    assert verified(project)["t"] == (0, 0, 0, 5)


def test_a_repair_blocks_on_more_rows_without_a_delivery_than_cleared_files_had(postgres_project):
    project = postgres_project
    define(project, DAILY, APPEND)
    project.run(*day(project, 1, "a=1"))
    project.run(*day(project, 2, "b=2"))
    (project.root / "in/2026-03-01.csv").unlink()
    by_hand(project, *EMPTIED, "update t set n = 7 where id = 'b'")
    project.call("verify", "p", "--repair", code=BLOCKED, says=["cannot tell", "Delete those that are wrong"])
    by_hand(project, "delete from t where id = 'b'")
    verified(project, "--repair")
    assert table(project) == "a=1 b=2"


def test_adopted_rows_do_not_make_a_repair_double_those_that_lost_their_delivery(project):
    define(project, DAILY, APPEND)
    by_hand(project, "create table t as select 'old' as id, date '2026-01-01' as day, cast(0 as bigint) as n")
    project.run(*day(project, 1, "a=1"), "--adopt")
    by_hand(project, *DROPPED)
    assert verified(project, "--repair")["t"] == (0, 0, 0, 2)
    project.call("verify", "p", says=["left alone: any rows that no delivery accounts for"])


def test_a_merge_that_lost_its_deliveries_blocks_a_repair_until_they_are_set(either_project):
    project = either_project
    define(project, DAILY, MERGE)
    project.run(*day(project, 1, "a=1", "b=1"))
    project.run(*day(project, 2, "b=2", "c=2"))
    by_hand(project, *EMPTIED)
    (project.root / "in/2026-03-01.csv").unlink()
    project.call("verify", "p", "--repair", code=BLOCKED, says=["set it to '2026-03-01'"])
    by_hand(project, "update t set _delivery = '2026-03-01' where _delivery is null")
    assert verified(project)["t"] == (0, 0, 0, 3)


def test_a_row_that_a_merged_snapshot_has_lost_outlasts_a_dropped_delivery(project):
    define(project, SNAPSHOT, MERGE)
    snapshot(project, "a=1", "b=1")
    project.run()
    snapshot(project, "a=2")
    by_hand(project, *DROPPED)
    project.call("verify", "p", "--repair", code=BLOCKED, says=["cannot tell"])
    project.run()
    assert_repair_blocks(project)


@pytest.mark.parametrize("where", ["", " where id <> 'c'"])
def test_it_also_outlasts_an_emptied_one_that_a_run_has_filled_again(either_project, where):
    project = either_project
    define(project, SNAPSHOT, MERGE)
    snapshot(project, "a=1", "b=1", "c=1")
    project.run()
    by_hand(project, EMPTIED[0] + where)
    snapshot(project, "a=1", "c=2")
    project.run()
    clear_the_store(project)
    assert_repair_blocks(project)
    snapshot(project, "a=1", "c=3")
    project.run()
    project.call("undo", "p")
    snapshot(project, "a=1", "c=2")
    assert_repair_blocks(project)


@pytest.mark.parametrize(
    ("where", "change", "left"),
    [
        ("", "delete from s; insert into s values ('d', null, 2)", "a=1 b=1 c=1 d=2"),
        (" where id <> 'c'", "delete from s where id = 'a'; update s set n = 2 where id = 'b'", "a=1 b=2 c=1"),
    ],
)
def test_a_row_that_a_cursor_has_lost_outlasts_an_emptied_delivery(either_project, where, change, left):
    project = either_project
    define(project, CURSOR, MERGE)
    in_shop(project, "insert into s values ('a', null, 1), ('b', null, 1), ('c', null, 1)")
    project.run()
    by_hand(project, EMPTIED[0] + where)
    in_shop(project, change)
    project.run()
    assert_repair_blocks(project)
    assert table(project) == left


def test_files_that_are_all_there_still_tell_a_row_that_was_added_by_hand(project):
    define(project, DAILY, MERGE)
    project.run(*day(project, 1, "a=1", "b=1"))
    by_hand(project, *EMPTIED, "insert into t (id, n) values ('by hand', 1)")
    project.run(*day(project, 2, "b=2"))
    verified(project, "--repair")
    assert table(project) == "a=1 b=2"


def test_a_row_that_was_added_by_hand_is_still_found_after_a_run(project):
    define(project, SNAPSHOT, MERGE)
    snapshot(project, "a=1")
    project.run()
    by_hand(project, "insert into t (id, n) values ('by hand', 1)")
    snapshot(project, "a=2")
    project.run()
    assert verified(project, code=BLOCKED)["t"] == (0, 1, 0, 1)


@pytest.mark.parametrize("runs_between", [0, 1])
def test_a_row_in_a_table_that_loads_left_empty_was_added_by_hand(project, runs_between):
    define(project, SNAPSHOT, f"{MERGE}, delete_when: n = 0")
    snapshot(project, "a=0")
    project.run()
    by_hand(project, "insert into t (id, n) values ('by hand', 1)")
    for _ in range(runs_between):
        snapshot(project, "a=0", "b=1")
        project.run()
    assert verified(project, "--repair")["t"] == (0, 1, 0, runs_between)


def test_a_cursor_that_deletes_missing_keys_needs_no_marks(project):
    define(project, CURSOR, f"{MERGE}, delete_missing: true")
    in_shop(project, "insert into s values ('a', null, 1), ('b', null, 2)")
    project.run()
    by_hand(project, *EMPTIED, "insert into t (id, n) values ('by hand', 1)")
    verified(project, "--repair")
    assert table(project) == "a=1 b=2"


def test_a_row_that_the_next_run_would_bring_does_not_hide_a_lost_one(either_project):
    project = either_project
    define(project, CURSOR, MERGE)
    in_shop(project, "insert into s values ('a', null, 1), ('b', null, 2), ('c', null, 3)")
    project.run()
    by_hand(project, f"{EMPTIED[0]} where id = 'c'")
    assert verified(project, "--repair")["t"] == (0, 0, 0, 3)
    by_hand(project, f"{EMPTIED[0]} where id = 'a'")
    in_shop(project, "delete from s where id = 'a'")
    project.call("verify", "p", "--repair", code=BLOCKED, says=["cannot tell"])


def with_two_marks_emptied(project, output=MERGE):
    """The source then loses one of those rows, and changes the other."""
    define(project, SNAPSHOT, output)
    snapshot(project, "a=1", "b=1", "c=1")
    project.run()
    by_hand(project, "update t set _delivery = null where id <> 'c'")
    snapshot(project, "b=2", "c=1")


def test_an_unmarked_row_that_the_source_has_changed_does_not_hide_a_lost_one(project):
    with_two_marks_emptied(project, f"{MERGE}, latest_by: n")
    project.call("verify", "p", "--repair", code=BLOCKED, says=["cannot tell"])
    assert table(project) == "a=1 b=1 c=1"


def test_an_unmarked_row_that_the_next_run_would_bring_keeps_its_children(project):
    lines = "lines: {sql: 'select id, n from s', mode: children, parent: t, parent_key: id}"
    define(project, CURSOR, f"{MERGE}, delete_missing: true", more=lines)
    in_shop(project, "insert into s values ('a', null, 1), ('b', null, 1), ('c', null, 1), ('d', null, 2)")
    project.run()
    by_hand(project, "update t set _delivery = null where id < 'c'")
    in_shop(project, "delete from s where id = 'a'; update s set n = 3 where id = 'b'")
    verified(project, "--repair")
    assert table(project) == table(project, "lines") == "b=1 c=1 d=2"


def test_a_merge_that_adopts_a_renamed_table_counts_its_unmarked_rows(project):
    with_two_marks_emptied(project)
    by_hand(project, "alter table t rename to u")
    define(project, SNAPSHOT, f"{MERGE}, table: u")
    project.run("--adopt")
    assert_repair_blocks(project, "u")


def test_a_plugins_own_merge_need_not_count_the_rows_that_it_marks(project, monkeypatch):
    def merge(link, step, ours=LiveLink.merge):
        done = ours(link, step)
        return Answer(done.count, updated=done.updated, unchanged=done.unchanged, superseded=done.superseded)

    monkeypatch.setattr(LiveLink, "merge", merge)
    define(project, SNAPSHOT, MERGE)
    snapshot(project, "a=1", "b=1")
    project.run()
    by_hand(project, *EMPTIED, ADDED)
    snapshot(project, "by hand=2", "b=2")
    project.run()
    clear_the_store(project)
    assert_repair_blocks(project)


def test_a_loss_that_an_earlier_version_has_noted_still_blocks(project):
    with_two_marks_emptied(project)
    project.run()
    clear_the_store(project)
    in_the_ledger(project, '"loaded_rows":[0-9]+', '"has_lost_marks":true')
    assert_repair_blocks(project)
    snapshot(project, "b=3", "c=1")
    project.run()
    assert_repair_blocks(project)
    project.call("undo", "p")
    snapshot(project, "b=2", "c=1")
    assert_repair_blocks(project)


def test_a_table_of_an_earlier_version_is_counted_by_its_next_load(project):
    define(project, SNAPSHOT, MERGE)
    snapshot(project, "a=1", "b=1")
    project.run()
    in_the_ledger(project, '"loaded_rows":2,', "")
    snapshot(project, "b=2", "c=1")
    project.run()
    by_hand(project, ADDED)
    assert verified(project, "--repair")["t"] == (0, 1, 0, 3)


def test_the_store_stands_in_for_a_count_that_an_earlier_version_did_not_keep(project):
    define(project, SNAPSHOT, MERGE)
    for rows in (["a=1", "b=1"], ["b=2", "c=1"]):
        snapshot(project, *rows)
        project.run()
        in_the_ledger(project, '"loaded_rows":[0-9]+,', "")
    by_hand(project, ADDED, f"{EMPTIED[0]} where id = 'a'")
    assert_repair_blocks(project)
    by_hand(project, "update t set _delivery = 'any' where id = 'a'", "delete from t where id = 'c'")
    assert verified(project, "--repair")["t"] == (1, 1, 0, 2)


def test_a_row_that_was_deleted_by_hand_and_loaded_again_counts_once(project):
    define(project, SNAPSHOT, MERGE)
    snapshot(project, "a=1", "b=1")
    project.run()
    by_hand(project, "delete from t where id = 'b'")
    snapshot(project, "b=2")
    project.run()
    by_hand(project, ADDED)
    assert verified(project, "--repair")["t"] == (0, 1, 0, 2)


def test_a_load_that_changed_no_row_still_tells_its_keys(project):
    define(project, SNAPSHOT, MERGE)
    snapshot(project, "a=1", "b=1")
    project.run()
    clear_the_store(project)
    project.run()
    by_hand(project, "delete from t where id = 'b'", ADDED)
    assert verified(project, "--repair")["t"] == (1, 1, 0, 1)


def test_a_row_that_a_load_has_only_marked_is_a_loaded_one(project):
    define(project, SNAPSHOT, MERGE)
    snapshot(project, "a=1")
    project.run()
    by_hand(project, "insert into t (id, day, n) values ('b', '2026-03-01', 1)")
    for rows in (["a=1", "b=1"], ["a=2"]):
        snapshot(project, *rows)
        project.run()
    by_hand(project, f"{EMPTIED[0]} where id = 'b'")
    assert_repair_blocks(project)


def with_a_lost_row(project, source):
    """The source loses `a`. Gives a function that adds a row to it which no run has loaded."""
    define(project, source, MERGE)
    if source == CURSOR:
        in_shop(project, "insert into s values ('a', null, 1), ('b', null, 2), ('c', null, 3), ('d', null, 4)")
        project.run()
        in_shop(project, "delete from s where id = 'a'; insert into s values ('e', null, 5)")
        project.run()
        return lambda: in_shop(project, "insert into s values ('late', null, 1)")
    rows = ["b=2", "c=3", "d=4", "e=5"]
    if source == SNAPSHOT:
        for each in (["a=1", "b=2"], rows):
            snapshot(project, *each)
            project.run()
        return lambda: snapshot(project, *rows, "late=1")
    project.run(*day(project, 1, "a=1", "b=2"))
    project.run(*day(project, 2, *rows))
    (project.root / "in/2026-03-01.csv").unlink()
    return lambda: day(project, 2, *rows, "late=1")


@pytest.mark.parametrize("source", [SNAPSHOT, CURSOR, DAILY], ids=["snapshot", "cursor", "daily"])
def test_edits_are_mended_but_a_new_row_does_not_hide_an_emptied_one(project, source):
    add_a_row = with_a_lost_row(project, source)
    for _ in range(2):
        by_hand(project, "update t set n = 9 where id = 'b'", "delete from t where id = 'c'", ADDED)
        assert verified(project, "--repair")["t"] == (1, 1, 1, 3)
    clear_the_store(project)
    by_hand(project, f"{EMPTIED[0]} where id = 'a'")
    add_a_row()
    assert_repair_blocks(project)
    verified(project, "--repair", "--allow-shrink")
    assert table(project) == "b=2 c=3 d=4 e=5 late=1"


def test_a_row_that_was_added_by_hand_and_that_a_run_deletes_does_not_hide_an_emptied_one(project):
    define(project, SNAPSHOT, f"{MERGE}, delete_when: n = 0")
    snapshot(project, "a=1", "b=1")
    project.run()
    by_hand(project, f"{EMPTIED[0]} where id = 'a'", ADDED)
    snapshot(project, "by hand=0", "b=1")
    project.run()
    assert_repair_blocks(project)


def test_a_row_with_a_copied_delivery_is_found_by_the_count(either_project):
    project = either_project
    with_a_lost_row(project, SNAPSHOT)
    by_hand(project, COPIED)
    project.call("verify", "p", code=BLOCKED, says=["1 removed", "1 row added by hand"])
    by_hand(project, "delete from t where id = 'e'")
    project.call("verify", "p", "--repair", code=BLOCKED, says=["cannot tell", "--adopt"])
    verified(project, "--repair", "--adopt")
    assert verified(project)["t"] == (0, 0, 0, 6)


@pytest.mark.parametrize("copies", [["x"], ["x", "y"]])
def test_rows_with_a_copied_delivery_do_not_hide_an_emptied_one(project, copies):
    with_a_lost_row(project, SNAPSHOT)
    clear_the_store(project)
    by_hand(project, *(COPIED.replace("copy", it) for it in copies), f"{EMPTIED[0]} where id = 'a'")
    project.call("verify", "p", "--repair", "--adopt", code=BLOCKED, says=["have no `_delivery`"])
    assert table(project).startswith("a=1 b=2")


def test_two_spellings_of_one_key_do_not_hide_an_emptied_one(either_project, request):
    project = either_project
    define(project, SNAPSHOT, MERGE)
    snapshot(project, "lost=1", "a=1")
    project.run()
    if "postgres" in request.node.name:
        by_hand(project, "create collation nocase (provider = icu, locale = 'und-u-ks-level2', deterministic = false)")
    by_hand(project, "alter table t alter id type text collate nocase")
    clear_the_store(project)
    for row in ("A=2", "a=3"):
        snapshot(project, row)
        project.run()
    by_hand(project, "update t set n = 9 where id = 'a'")
    assert verified(project, "--repair")["t"] == (0, 0, 1, 1)
    by_hand(project, f"{EMPTIED[0]} where id = 'lost'")
    assert_repair_blocks(project)


def test_rows_that_a_repair_has_added_are_no_copies_after_an_undo(project):
    with_a_lost_row(project, SNAPSHOT)()
    verified(project, "--repair")
    project.call("undo", "p")
    snapshot(project, "b=2")
    assert verified(project)["t"] == (0, 0, 0, 3)


def test_children_whose_file_is_gone_outlast_an_emptied_delivery(project):
    project.pipeline("""
        sources: {s: {file: 'in/{date}.csv'}, l: {file: 'lines/{date}.csv', if_missing: skip}}
        outputs:
          t: {sql: select * from s, mode: merge, key: id}
          lines: {sql: select * from l, mode: children, parent: t, parent_key: id}
    """)
    for number, (one, other) in enumerate(["ab", "cd"], 1):
        project.write(f"lines/2026-03-0{number}.csv", f"id,n\n{one},1\n{other},1\n")
        project.run(*day(project, number, f"{one}=1", f"{other}=1"))
    (project.root / "lines/2026-03-01.csv").unlink()
    by_hand(project, "update lines set _delivery = null where id = 'a'")
    assert_repair_blocks(project, "lines")
