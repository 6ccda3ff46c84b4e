"""`loadstone undo`: what it puts back, what stops it, and what keeps the undone rows out."""

import json
import secrets
import shutil
import sqlite3
from contextlib import closing
from datetime import UTC, date, datetime
from unittest.mock import patch

import duckdb
import pytest
from support.machines import Crash, crash_after
from support.postgres import execute

from loadstone.connections import Connections
from loadstone.destinations.duckdb import DuckDBLink
from loadstone.destinations.files.ledger import Versions
from loadstone.destinations.sql.database import SqlDatabase
from loadstone.destinations.sql.publisher import Publisher
from loadstone.errors import Refused
from loadstone.runner import Runner
from loadstone.spec.project import Project
from loadstone.steps.load import load
from loadstone.testing.deliveries import (
    APPEND,
    COLUMNS,
    DAILY,
    MERGE,
    NEW_FILES,
    SNAPSHOT,
    WINDOW,
    day,
    define,
    deliver,
    table,
)
from loadstone.testing.project import BLOCKED, FAILED
from loadstone.testing.staging import staged_run, status_of_load
from loadstone.workspace.manifests import Request
from loadstone.workspace.run import Run
from loadstone.workspace.store import Store
from loadstone.workspace.workspace import Workspace

CURSOR = "query: select * from s, connection: shop, cursor: n"


def snapshot(project, *rows, **expected):
    deliver(project, "s.csv", *(row.replace("=", ",2026-03-01,") for row in rows))
    return project.run(**expected)


def shop(project, *rows):
    project.connect("shop", {"conn_type": "sqlite", "host": "shop.db"})
    with closing(sqlite3.connect(project.root / "shop.db")) as database, database:
        database.execute("create table if not exists s (id text primary key, day text, n integer)")
        database.executemany("replace into s values (?, '2026-03-01', ?)", [row.split("=") for row in rows])


def by_hand(project, postgres_url, sql):
    if files := [*project.root.rglob("*.duckdb")]:
        with duckdb.connect(files[0]) as session:
            session.execute(sql)
    else:
        execute(postgres_url, sql)


def status(project, name="p"):
    return json.loads(project.call("status", name, "--json").out)[0]


def test_it_goes_back_run_by_run_and_shows_what_it_would_do(project):
    define(project, SNAPSHOT, more="total: {warehouse_sql: select sum(n) as n from t}")
    runs = [snapshot(project, *rows)["id"] for rows in (["a=1"], ["a=2", "b=20"], ["a=300"])]
    shown = json.loads(project.call("undo", "p", "--dry-run", "--json").out)
    assert shown["outputs"]["t"]["diff"]["sums"]["n"] == {"before": "300", "after": "22"}
    for run, rows, total in zip(reversed(runs), ["a=2 b=20", "a=1", ""], [[("22",)], [("1",)], []], strict=True):
        project.call("undo", "p", says=[run])
        assert (table(project), project.rows("total", "n")) == (rows, total)
    project.call("undo", "p", code=BLOCKED, says=["no run that can be undone"])


@pytest.mark.parametrize("lifting", ["content", "edit", "redo"])
def test_a_snapshot_stays_out_until_something_changes(project, lifting):
    define(project, SNAPSHOT, MERGE)
    snapshot(project, "a=1")
    bad = snapshot(project, "a=666", "b=1")["id"]
    project.call("undo", "p")
    assert status(project)["state"] == "undone"
    project.call("rejects", "p", says=[bad])
    snapshot(project, "b=1", "a=666", code=BLOCKED, says=[f"--redo {bad}"])
    if lifting == "content":
        deliver(project, "s.csv", "a,2026-03-01,666")
    if lifting == "edit":
        define(project, SNAPSHOT, MERGE, sql="select * from s where n > 0")
    project.run(*(["--redo", bad] if lifting == "redo" else []))
    project.run()
    assert (table(project)[:5], status(project)["state"]) == ("a=666", "published")


@pytest.mark.parametrize("mode", [APPEND, WINDOW])
def test_an_undone_window_is_a_gap_and_an_undone_correction_is_the_old_rows(either_project, mode):
    project = either_project
    define(project, DAILY, mode)
    for number, row in ((1, "a=1"), (3, "c=3"), (2, "b=2"), (1, "z=666")):
        project.run(*day(project, number, row))
    project.call("undo", "p")
    assert table(project) == "a=1 b=2 c=3"
    project.call("undo", "p")
    assert [gap["from"] for gap in status(project)["gaps"]] == ["2026-03-02"]
    project.run(*day(project, 4, "d=4"))
    for number in (1, 2):
        project.run("--date", f"2026-03-0{number}", code=BLOCKED, says=["undone"])
    project.run("--full-refresh", code=BLOCKED, says=["undone"])
    assert table(project) == "a=1 c=3 d=4"


def test_a_cursor_goes_back_and_blocks_while_it_has_the_undone_rows(project):
    define(project, CURSOR, MERGE)
    shop(project, "a=1")
    project.run()
    shop(project, "bad=2")
    project.run()
    shop(project, "c=3")
    overtaken = staged_run(project)
    project.call("undo", "p")
    with pytest.raises(Refused, match="stale"):
        status_of_load(overtaken)
    project.run(code=BLOCKED, says=["undone"])
    shop(project, "bad=4")
    project.run()
    assert table(project) == "a=1 bad=4 c=3"


def test_a_file_is_set_aside_however_it_is_saved_while_others_load(project):
    define(project, NEW_FILES, APPEND)
    deliver(project, "in/bad.csv", "bad,2026-03-01,666")
    bad = project.run()["id"]
    project.call("undo", "p")
    project.write("in/bad.csv", "id;day;n\r\nbad;2026-03-01;666\r\n")
    deliver(project, "in/good.csv", "good,2026-03-01,1")
    assert project.run()["sources"]["s"]["set_aside"] == ["in/bad.csv"]
    project.run("--full-refresh")
    assert table(project) == "good=1"
    project.run("--redo", bad)
    assert (table(project), project.run()["warnings"]) == ("bad=666 good=1", [])


def test_a_refresh_is_undone_with_its_types_and_an_edited_total_with_its_query(either_project):
    project = either_project
    define(project, DAILY, APPEND, more="total: {warehouse_sql: select sum(n) as n from t}")
    project.run(*day(project, 1, "a=1"))
    project.run(*day(project, 2, "b=2"))
    edited = "total: {warehouse_sql: select count(*) * 100 as n from t}"
    define(project, DAILY, APPEND, sql="select id, 'x' || n as n from s", more=edited)
    project.run("--full-refresh")
    project.call("undo", "p")
    assert (table(project), project.rows("total", "n"), status(project)["stale"]) == ("a=1 b=2", [("3",)], 2)


@pytest.mark.parametrize("edit", ["amount = -amount", "n = 3 - n", "n = null", "amount = amount + 0.001"])
def test_an_edit_after_a_refresh_blocks_it_also_in_a_column_that_is_wider_by_now(either_project, postgres_url, edit):
    project = either_project
    define(project, DAILY, APPEND, sql="select *, cast(n as decimal(9, 2)) as amount from s")
    project.run(*day(project, 1, "a=1"))
    project.run(*day(project, 2, "b=2"))
    project.run("--full-refresh")
    by_hand(project, postgres_url, f"alter table t alter amount type decimal(12, 3); update t set {edit}")
    project.call("undo", "p", code=BLOCKED, says=["have changed since"])
    by_hand(project, postgres_url, "update t set n = ascii(id) - 96, amount = ascii(id) - 96")
    project.call("undo", "p")


@pytest.mark.parametrize(
    ("edit", "rows"), [("update t set n = 7", "a=7 b=7"), ("delete from t where n = 1", "b=2"), ("select 1", "a=1 b=2")]
)
def test_a_replaced_table_returns_with_its_edits_and_is_saved_only_for_them(either_project, postgres_url, edit, rows):
    project = either_project
    define(project, SNAPSHOT)
    snapshot(project, "a=1", "b=2")
    by_hand(project, postgres_url, edit)
    snapshot(project, "c=3")
    assert any(it.suffix != ".json" for it in project.root.rglob("undo/*")) == (edit != "select 1")
    for later in ("d=4", None):
        project.call("undo", "p")
        assert table(project) == rows
        if later:
            snapshot(project, later)


def test_a_wide_number_that_went_from_zero_to_minus_one_is_an_edit(project):
    define(project, SNAPSHOT, sql="select id, cast(n as decimal(38, 0)) as n from s")
    snapshot(project, "a=0")
    by_hand(project, None, "update t set n = -1")
    snapshot(project, "a=5")
    project.call("undo", "p")
    assert table(project) == "a=-1"


def test_a_refresh_is_undone_after_duckdb_has_changed_its_hashes(project):
    define(project, DAILY, APPEND)
    project.run(*day(project, 1, "a=1"))
    day(project, 1, "a=2")
    project.run("--full-refresh")
    by_hand(project, None, "create macro hash(a) as 1, (a, b, c) as 2")
    with patch.object(DuckDBLink, "hashing", return_value="another"):
        project.call("undo", "p")
    assert table(project) == "a=1"


def test_a_merge_gives_back_nulls_and_the_values_that_it_had_left(either_project):
    project = either_project
    define(project, SNAPSHOT, MERGE)
    deliver(project, "s.csv", "a,,1", "b,2026-03-01,", "c,2026-03-01,3", "d,,")
    project.run()
    before = project.rows("t", "id", "day", "n")
    deliver(project, "s.csv", "a,2026-03-02,1", "b,,2", "c,2026-03-01,4", "d,,5", "e,,")
    project.run()
    project.call("undo", "p")
    assert project.rows("t", "id", "day", "n") == before


def test_a_snapshot_stays_out_beside_a_new_file_but_not_beside_a_mended_one(project):
    sources = f"s: {{{SNAPSHOT}, columns: {COLUMNS}}}, f: {{{NEW_FILES}, columns: {COLUMNS}}}"
    project.pipeline(f"sources: {{{sources}}}\noutputs: {{t: {{sql: from s}}, w: {{sql: from f, mode: append}}}}")
    for name, row in (("one", "a=1"), ("two", "a=666")):
        deliver(project, f"in/{name}.csv", f"{name},,1")
        snapshot(project, row)
    project.call("undo", "p")
    deliver(project, "in/three.csv", "three,,1")
    project.run(code=BLOCKED, says=["undone"])
    assert (table(project), table(project, "w")) == ("a=1", "one=1")
    deliver(project, "in/two.csv", "two,,2")
    project.run()
    assert (table(project), table(project, "w")) == ("a=666", "one=1 three=1 two=2")


def test_deleted_rows_return_with_the_users_columns_and_their_children(postgres_project, postgres_url):
    project, lines = postgres_project, "c: {sql: 'select id, 1 as n from s', mode: children, parent: t, parent_key: id}"
    define(project, SNAPSHOT, f"{MERGE}, delete_missing: true", more=lines)
    snapshot(project, "a=1", "b=2")
    execute(
        postgres_url,
        """alter table t add primary key (id), add number integer generated always as identity, add tags text[],
          add twice integer generated always as (n * 2) stored, add note text;
        alter table c add foreign key (id) references t on delete cascade;
        update t set tags = '{"x,y",NULL}', note = case id when 'a' then '' else E'"two"\\r\\nlines' end""",
    )
    before = execute(postgres_url, "select t.*, c.n from t join c using (id) order by id")
    snapshot(project, "z=9")
    project.call("undo", "p")
    assert execute(postgres_url, "select t.*, c.n from t join c using (id) order by id") == before


def test_it_blocks_once_the_store_lacks_what_it_needs(project):
    define(project, SNAPSHOT)
    first, _ = (snapshot(project, row)["id"] for row in ("a=1", "a=2"))
    shutil.rmtree(next(project.root.rglob(first)))
    project.call("undo", "p", code=BLOCKED, says=["left the store"])
    assert table(project) == "a=2"


@pytest.mark.parametrize("crash", [None, (Publisher, "apply"), (SqlDatabase, "publish"), (Versions, "commit")])
def test_tables_and_files_go_back_one_run_also_if_it_is_cut_off(project, crash):
    files = "newest: {sql: from t, file: out/newest.csv}\ndaily: {sql: from s, file: 'out/{date}.csv'}"
    define(
        project, f"{SNAPSHOT}, where: day = $date", "", more=files.replace("from t", "select 1 * max(n) as n from s")
    )
    deliver(project, "s.csv", *(f"a,2026-03-0{number},{number}" for number in (1, 2, 3)))
    project.call("backfill", "p", "--from", "2026-03-01", "--to", "2026-03-03")
    if crash:
        with crash_after(*crash), pytest.raises(Crash):
            project.call("undo", "p")
    project.call("undo", "p")
    out = project.root / "out"
    assert (table(project), (out / "newest.csv").read_text().split()) == ("a=2", ["n", "2"])
    assert sorted(it.name for it in out.iterdir()) == ["2026-03-01.csv", "2026-03-02.csv", "newest.csv"]
    (out / "newest.csv").write_text("edited")
    project.call("undo", "p", code=BLOCKED, says=["has changed since"])
    assert table(project) == "a=2"


def test_it_names_the_followers_that_are_now_stale(project):
    define(project, SNAPSHOT)
    project.pipeline("schedule: {after: p}\noutputs: {m: {warehouse_sql: select sum(n) as n from t}}", "mart")
    for n in (1, 666):
        deliver(project, "s.csv", f"a,2026-03-01,{n}")
        project.call("run", "p", "--downstream")
    project.call("undo", "p", says=["`mart`", "stale"])
    assert status(project, "mart")["state"] == "due"
    project.run(name="mart")
    assert project.rows("m", "n") == [("1",)]


@pytest.mark.parametrize("source", [DAILY, f"{NEW_FILES}, on_change: correction"])
def test_after_an_undone_refresh_only_its_news_stays_out(project, source):
    define(project, source, APPEND)
    project.run(*day(project, 1, "a=1"))
    project.run(*day(project, 2, "b=2"))
    day(project, 1, "a=666")
    project.run("--full-refresh")
    project.call("undo", "p")
    assert project.run("--date", "2026-03-02")["sources"]["s"]["set_aside"] in ([], ["in/2026-03-01.csv"])
    project.run("--date", "2026-03-01", code=BLOCKED if source == DAILY else 0)
    assert table(project) == "a=1 b=2"


def test_an_undo_that_was_cut_off_is_finished_also_after_a_blocked_run(project):
    define(project, SNAPSHOT)
    for row in ("a=1", "a=2"):
        snapshot(project, row)
    with crash_after(SqlDatabase, "publish"), pytest.raises(Crash):
        project.call("undo", "p")
    project.run(code=BLOCKED)
    project.call("undo", "p", says=["now finished"])
    assert table(project) == "a=1"


@pytest.mark.parametrize("place", [(Store, "save"), (SqlDatabase, "publish")], ids=["its plan", "its commit"])
def test_an_undo_that_a_load_overtakes_marks_no_run_as_undone(project, place):
    def overtaken(*arguments, **options):
        patcher.stop()
        load(staged)
        return getattr(*place)(*arguments, **options)

    define(project, DAILY, APPEND)
    first = project.run(*day(project, 1, "a=1"))["id"]
    day(project, 2, "b=2")
    workspace = Workspace(Project.find(project.root).job("p"), Connections())
    staged, window = Run(workspace), workspace.job.calendar.pick(date(2026, 3, 2), datetime.now(UTC))
    Runner(workspace)._stage(staged, Request(window=window))
    (patcher := patch.object(*place, overtaken)).start()
    project.call("undo", "p", code=FAILED, says=["loaded meanwhile"])
    assert table(project) == "a=1 b=2"
    project.call("undo", "p")
    assert (table(project), workspace.store.record(first).undone_by) == ("a=1", None)


def test_an_undo_that_never_committed_is_not_taken_for_finished(project):
    define(project, SNAPSHOT)
    snapshot(project, "a=1")
    with crash_after(Publisher, "apply"), pytest.raises(Crash):
        project.call("undo", "p")
    define(project, SNAPSHOT, "table: other")
    project.call("undo", "p", code=BLOCKED)


def test_a_snapshot_stays_out_of_the_next_window_too(project):
    sources = f"s: {{{SNAPSHOT}, columns: {COLUMNS}}}, d: {{{DAILY}, columns: {COLUMNS}}}"
    outputs = "t: {sql: 'select *, 1 as r from s'}, w: {sql: from d, mode: append}"
    project.pipeline(f"sources: {{{sources}}}\noutputs: {{{outputs}}}")
    for number, row in ((1, "a,,1"), (2, "a,,666")):
        deliver(project, "s.csv", row)
        project.run(*day(project, number, "x=1"))
    project.call("undo", "p")
    project.run(*day(project, 3, "x=1"), code=BLOCKED, says=["--date 2026-03-02"])
    deliver(project, "s.csv", "a,,2")
    project.run("--date", "2026-03-03")
    assert table(project) == "a=2"


def test_replaced_tables_return_with_the_users_columns_under_a_foreign_key_and_a_view(postgres_project, postgres_url):
    project = postgres_project
    for kind in ("bigint", "integer"):
        define(project, SNAPSHOT, more=f"c: {{sql: 'select id, n::{kind} as n from s'}}")
        snapshot(project, "a=1")
    execute(
        postgres_url,
        """alter table t add primary key (id), add number serial; create view v as select * from c;
        alter table c add foreign key (id) references t on delete cascade""",
    )
    before = execute(postgres_url, "select * from t join c using (id)")
    snapshot(project, "b=2")
    project.call("undo", "p")
    assert execute(postgres_url, "select * from t join c using (id)") == before


def test_a_user_who_may_not_read_a_column_loads_but_cannot_undo(project, postgres_url):
    user = f"loader_{secrets.token_hex(4)}"
    execute(postgres_url, f"create role {user} login; grant all on schema public to {user}")
    project.connect("warehouse", postgres_url.replace("//postgres", f"//{user}"))
    define(project, DAILY, APPEND)
    project.run(*day(project, 1, "a=1"))
    execute(
        postgres_url,
        f"""alter table t owner to postgres, add note text;
        grant insert, delete, select (id, day, n, _delivery) on t to {user}""",
    )
    project.run(*day(project, 1, "a=2"))
    project.call("undo", "p", code=BLOCKED, says=["may not read"])


def test_its_difference_hides_values_from_before_a_column_was_hashed_or_dropped(project):
    project.write(".env", f"LOADSTONE_HASH_KEY={secrets.token_hex(32)}\n")
    project.write("s.csv", "name,town,n\nAda,Paris,1\n")
    for name, more in (("personal", ", town: {type: text, personal: true}"), ("hash", "")):
        columns = f"n: integer, name: {{type: text, {name}: true}}{more}"
        project.pipeline(f"sources: {{s: {{{SNAPSHOT}, columns: {{{columns}}}}}}}\noutputs: {{t: {{sql: from s}}}}")
        project.run()
    [_, row] = json.loads(project.call("undo", "p", "--dry-run", "--json").out)["outputs"]["t"]["diff"]["rows"]
    assert row["after"] == {"name": "(hidden)", "n": 1}


def test_a_total_whose_former_query_the_ledger_lacks_needs_that_query_back(postgres_project, postgres_url):
    project, total = postgres_project, "total: {warehouse_sql: select sum(n) as n from t}"
    define(project, SNAPSHOT, more=total)
    snapshot(project, "a=1")
    execute(postgres_url, """update _loadstone_ledger set body = replace(body, '"warehouse_sql":', '"later":')""")
    define(project, SNAPSHOT, more=total.replace("sum(n)", "sum(n) * 100"))
    snapshot(project, "a=2")
    project.call("undo", "p", code=BLOCKED, says=["another query"])
    define(project, SNAPSHOT, more=total)
    project.call("undo", "p")
    assert project.rows("total", "n") == [("1",)]


def test_a_row_that_lost_to_a_deletion_in_an_empty_table_is_no_edit(project):
    define(project, NEW_FILES, f"{MERGE}, latest_by: day, delete_when: n = 0")
    deliver(project, "in/1.csv", "a,2026-03-04,0")
    project.run()
    deliver(project, "in/2.csv", "a,2026-03-02,1", "b,2026-03-02,2")
    project.run()
    assert table(project) == "b=2"
    project.call("undo", "p")
    assert table(project) == ""
