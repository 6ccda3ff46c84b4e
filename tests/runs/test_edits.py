"""The promise holds after an edit of the pipeline, a repair, or a change around it."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest
from support.warehouses import WAREHOUSES

from loadstone.spec.project import Project
from loadstone.testing.deliveries import APPEND, DAILY, MERGE, NEW_FILES, SNAPSHOT, WINDOW, day, define, deliver, table
from loadstone.testing.project import BLOCKED, FAILED, INVALID, OK, ScratchProject

CORRECTED = NEW_FILES + ", on_change: correction"
CURSOR = "query: select * from s, connection: shop, cursor: n"
TENFOLD = "select id, day, 10 * n as n from s"


@pytest.fixture(params=["duckdb", "postgres"])
def warehouse(request):
    return WAREHOUSES[request.param](request)


def status(project, code=OK):
    return json.loads(project.call("status", "p", "--json", code=code).out)[0]


def gaps(project):
    return [f"{gap['from'][-1]}-{gap['to'][-1]}" for gap in status(project)["gaps"]]


class TestRecipes:
    PIPELINE = """
        sources: {s: {file: "in/{date}.csv", columns: {n: integer}, where: n > 0}}
        outputs:
          base: {sql: "select n, 'a  b' as text from s", publish: false}
          other: {sql: select 1 as one}
          t: {python: "code.py:build", mode: append}
    """
    CODE = (
        "import helpers\nRATE = 2\ndef scaled(n): return n * RATE\n"
        "def build(base): return scaled(base)\ndef unused(): pass\n"
    )

    def recipe(self, project, old="", new=""):
        files = {"p.yaml": self.PIPELINE.replace("\n        ", "\n"), "code.py": self.CODE, "helpers.py": "X = 1"}
        assert any(old in text for text in files.values())
        for name, text in files.items():
            project.write(f"pipelines/{name}", text.replace(old, new))
        return Project(project.root).job("p").recipes()["t"]

    @pytest.mark.parametrize(
        ("old", "new"),
        [
            ("n > 0", "n > 1"),
            ("n: integer", "n: decimal"),
            ("'a  b'", "'a b'"),
            ("in/", "elsewhere/"),
            ("RATE = 2", "RATE = 3"),
            ("n * RATE", "n + RATE"),
            ("X = 1", "X = 2"),
            ("mode: append", "mode: append, when: select true"),
            ("sources:", "timezone: Asia/Tokyo\nsources:"),
        ],
    )
    def test_an_edit_that_decides_rows_is_noticed(self, project, old, new):
        assert self.recipe(project) != self.recipe(project, old, new)

    @pytest.mark.parametrize(
        ("old", "new"),
        [
            ("select n, ", "select /* why */ n ,\\n  "),
            ("n > 0", "n > 0, max_rejected: 5, allow_empty: true, wait: 1h"),
            ("n: integer", "n: {type: integer, required: false}"),
            ("select 1", "select 2"),
            ("mode: append", "mode: append, max_shrink: 10%, checks: {some: {min_rows: 1}}"),
            ("def unused(): pass", "def unused(): return 1  # a comment"),
            ("return scaled(base)", "\n    'It scales.'\n    return scaled( base )"),
        ],
    )
    def test_any_other_is_not(self, project, old, new):
        assert self.recipe(project) == self.recipe(project, old, new)

    def test_a_stored_recipe_keeps_its_meaning(self, project):
        assert self.recipe(project) == "d05031228a2b90a0"


class TestStaleDeliveries:
    @pytest.mark.parametrize(
        ("source", "mode"), [(DAILY, APPEND), (DAILY, WINDOW), (DAILY, MERGE), (NEW_FILES, APPEND), (NEW_FILES, MERGE)]
    )
    def test_they_are_counted_and_rebuilt(self, either_project, source, mode):
        project = either_project
        define(project, source, mode)
        project.run(*day(project, 1, "a=1"))
        project.run(*day(project, 2, "b=2"))
        define(project, source, mode, sql="select upper(id) as id, day, 10 * n as n from s")
        project.run(*day(project, 3, "c=3"))
        project.call("status", says=["built 2 deliveries", "loadstone backfill p --stale"])
        project.call("backfill", "p", "--stale", "--from", "2026-03-02", "--to", "2026-03-05", says=["1 window"])
        assert (table(project), status(project)["stale"]) == ("B=20 C=30 a=1", 1)
        project.call("backfill", "p", "--stale")
        assert table(project) == "A=10 B=20 C=30"
        project.call("backfill", "p", "--stale", says=["Nothing is stale."])

    def test_an_edit_that_is_taken_back_leaves_none(self, project):
        define(project, DAILY, APPEND)
        project.run(*day(project, 1, "a=1"))
        define(project, DAILY, APPEND, sql=TENFOLD)
        assert status(project)["stale"] == 1
        define(project, DAILY, APPEND)
        assert status(project)["stale"] == 0

    def test_one_whose_file_is_gone_keeps_its_rows_and_is_named(self, project):
        define(project, NEW_FILES, APPEND)
        for name in "ab":
            deliver(project, f"in/{name}.csv", f"{name},2026-03-01,1")
        project.run()
        (project.root / "in/a.csv").unlink()
        (project.root / "in/b.csv").rename(project.root / "in/renamed.csv")
        define(project, NEW_FILES, APPEND, sql=TENFOLD)
        project.call("backfill", "p", "--stale", code=FAILED, says=["1 delivery could not be rebuilt", "in/a.csv"])
        assert table(project) == "a=1 b=10"

    @pytest.mark.parametrize("arguments", [[], ["--from", "2026-03-01"], ["--stale", "--missing"], ["--full-refresh"]])
    def test_a_backfill_must_know_its_windows(self, project, arguments):
        define(project, DAILY, APPEND)
        project.call("backfill", "p", *arguments, code=INVALID)


class TestStandIns:
    @pytest.mark.parametrize("command", [["run", "p", "--full-refresh"], ["backfill", "p", "--stale"]])
    @pytest.mark.parametrize(("source", "mode"), [(DAILY, APPEND), (DAILY, MERGE), (NEW_FILES, APPEND)])
    def test_a_delivery_is_rebuilt_from_the_same_one(self, project, source, mode, command):
        define(project, source, mode)
        project.run(*day(project, 1, "a=1"))
        if source == DAILY:
            project.run(*day(project, 2, "wrong=666"))
        deliver(project, "fixed.csv", "b,2026-03-02,2")
        project.run("--date", "2026-03-02", "--source", "s=fixed.csv")
        define(project, source, mode, sql=TENFOLD)
        for _ in range(2):
            project.call(*command)
            assert table(project) == "a=10 b=20"

    def test_one_that_was_used_for_another_day_since_blocks_a_refresh(self, project):
        define(project, DAILY, APPEND)
        for number in (1, 2):
            deliver(project, "fixed.csv", f"a,2026-03-0{number},{number}")
            project.run("--date", f"2026-03-0{number}", "--source", "s=fixed.csv")
        project.run("--full-refresh", code=BLOCKED, says=["2026-03-01 was loaded from fixed.csv, which has changed"])
        project.run(*day(project, 1, "a=1"))
        project.run("--full-refresh")
        assert table(project) == "a=1 a=2"


class TestOwners:
    def test_two_projects_do_not_overwrite_each_other_but_clones_share(self, project, postgres_url):
        def clone(name, of=None):
            if of:
                shutil.copytree(of.root, project.root / name, ignore=shutil.ignore_patterns(".loadstone"))
            else:
                project.call("init", name)
            made = ScratchProject(project.root / name)
            made.connect("warehouse", postgres_url)
            define(made)
            deliver(made, "s.csv", f"{name},2026-03-01,1")
            return made

        first = clone("first")
        first.run()
        clone("copy", first).run()
        without_id = clone("without_id", first)
        (without_id.root / "loadstone.yaml").unlink()
        without_id.run()
        second = clone("second")
        second.run(code=BLOCKED, says=["another project, `first-", "--adopt"])
        assert table(first) == "without_id=1"
        second.run("--adopt")
        first.run(code=BLOCKED, says=["`second-"])

    @pytest.mark.parametrize(("source", "mode"), [(DAILY, APPEND), (DAILY, WINDOW), (DAILY, MERGE), (NEW_FILES, MERGE)])
    def test_a_table_is_renamed_there_and_back(self, warehouse, source, mode):
        project = warehouse.project
        define(project, source, mode)
        project.run(*day(project, 1, "a=1"))
        for number, (old, new) in enumerate(["tu", "ut"], 2):
            warehouse.execute(f"alter table {old} rename to {new}")
            define(project, source, f"{mode}, table: {new}")
            project.run(*day(project, number, f"{new}={number}"), code=BLOCKED, says=["--adopt"])
            assert project.run("--date", f"2026-03-0{number}", "--adopt")["sources"]["s"]["read"] == 1
        assert gaps(project) == []
        project.run("--full-refresh")
        assert table(project) == "a=1 t=3 u=2"

    def test_a_copy_gets_only_the_deliveries_that_it_has(self, warehouse):
        project = warehouse.project
        define(project, NEW_FILES, APPEND)
        project.run(*day(project, 1, "a=1"))
        warehouse.execute("create table u as select * from t")
        project.run(*day(project, 2, "b=2"))
        define(project, NEW_FILES, APPEND + ", table: u")
        project.run("--adopt")
        assert table(project, "u") == table(project) == "a=1 b=2"

    @pytest.mark.parametrize("sql", ["select * from s", TENFOLD])
    def test_files_are_not_appended_again_once_the_ledger_is_lost(self, warehouse, sql):
        project = warehouse.project
        define(project, NEW_FILES, APPEND)
        project.run(*day(project, 1, "a=1"))
        warehouse.execute("drop table _loadstone_ledger")
        define(project, NEW_FILES, APPEND, sql=sql)
        project.run("--adopt", code=BLOCKED, says=["doubled", "--full-refresh"])
        project.run("--adopt", "--full-refresh")
        assert table(project) == ("a=10" if sql == TENFOLD else "a=1")

    @pytest.mark.parametrize("mode", [APPEND, WINDOW, MERGE])
    def test_a_refresh_must_be_told_the_windows_from_before_an_adoption(self, warehouse, mode):
        project = warehouse.project
        warehouse.execute("create table t as select 'a' as id, date '2026-03-01' as day, 1 as n")
        day(project, 1, "a=1")
        define(project, DAILY, mode)
        project.run(*day(project, 2, "b=2"), "--adopt")
        project.run("--full-refresh", code=BLOCKED, says=["backfill p --full-refresh --from FIRST --to LAST"])
        project.call("backfill", "p", "--full-refresh", "--from", "2026-03-01", "--to", "2026-03-01")
        project.run("--full-refresh")
        assert table(project) == "a=1 b=2"

    @pytest.mark.parametrize("before", ["mode: replace", WINDOW])
    def test_a_day_that_another_mode_loaded_is_not_appended_beside_itself(self, project, before):
        define(project, DAILY, before)
        project.run(*day(project, 1, "a=1"))
        define(project, DAILY, APPEND)
        project.run(*day(project, 2, "b=2"), "--adopt")
        project.run(*day(project, 1, "a=10"), code=BLOCKED, says=["Another mode loaded 2026-03-01", "--full-refresh"])
        assert table(project) == "a=1 b=2"


class TestAnotherWarehouse:
    @pytest.fixture
    def three_days(self, project):
        """The warehouse as it was after each."""
        define(project, DAILY + ", if_missing: skip", APPEND)
        backups = []
        for number in (1, 2, 4):
            project.run(*day(project, number, f"a={number}"))
            backups.append((project.root / "warehouse.duckdb").read_bytes())
        project.run("--date", "2026-03-03")
        return backups

    def test_a_restore_shows_as_a_gap_until_it_is_filled(self, project, three_days):
        assert gaps(project) == []
        project.write("warehouse.duckdb", three_days[0])
        assert gaps(project) == ["2-2", "4-4"]
        project.call("report", "--output", "page.html")
        assert "2 windows are missing: 2026-03-02, 2026-03-04." in (project.root / "page.html").read_text()
        project.call("backfill", "p", "--from", "2026-03-02", "--to", "2026-03-04", "--missing")
        assert (gaps(project), table(project)) == ([], "a=1 a=2 a=4")

    def test_removed_runs_hide_no_gap_and_make_none(self, project, three_days):
        project.write("loadstone.yaml", "keep: 0s")
        for _ in range(2):
            project.run(*day(project, 5, "a=5"))
        project.write("warehouse.duckdb", three_days[0])
        project.run(*day(project, 5, "a=5"))
        assert gaps(project) == ["2-2", "4-4"]

    def test_a_lost_store_loses_only_the_days_that_had_no_file(self, project, three_days):
        shutil.rmtree(project.root / ".loadstone")
        assert (status(project)["state"], gaps(project)) == ("published", ["3-3"])

    def test_a_snapshot_that_went_elsewhere_is_overdue_here(self, project, monkeypatch):
        define(project, top="schedule: '@daily'\nretries: 0\ntimeout: 1s")
        deliver(project, "s.csv", "a,2026-03-01,1")
        project.run("--date", "2026-03-01")
        with monkeypatch.context() as elsewhere:
            elsewhere.setenv("AIRFLOW_CONN_WAREHOUSE", '{"conn_type": "duckdb", "host": "dev.duckdb"}')
            project.run()
            assert not status(project)["overdue"]
        assert status(project, FAILED)["overdue"]

    def test_a_ledger_that_cannot_be_read_is_said_so(self, project, three_days):
        project.write("warehouse.duckdb", "damaged")
        project.call("status", code=FAILED, says=["unknown", "The ledger cannot be read"])


class TestMerges:
    def test_a_correction_takes_back_only_its_own_rows_of_those_that_came_together(self, either_project):
        project = either_project
        define(project, CORRECTED, MERGE, sql="select * from s where n > 0")
        deliver(project, "in/a.csv", "a,2026-03-01,1", "typo,2026-03-01,1")
        deliver(project, "in/b.csv", "b,2026-03-01,2")
        project.run()
        (project.root / "in/b.csv").unlink()
        deliver(project, "in/a.csv", "a,2026-03-01,1", "c,2026-03-01,3")
        project.run()
        assert table(project) == "a=1 b=2 c=3"

    def test_a_row_that_two_files_brought_is_not_taken_back_with_one(self, project):
        define(project, CORRECTED, MERGE)
        deliver(project, "in/a.csv", "both,2026-03-01,1")
        deliver(project, "in/b.csv", "both,2026-03-01,1", "b,2026-03-01,2")
        project.run()
        deliver(project, "in/b.csv", "b,2026-03-01,2")
        project.run(code=BLOCKED, says=["both", "--full-refresh"])
        project.run("--allow-shrink", code=BLOCKED)
        project.run("--full-refresh")
        assert table(project) == "b=2 both=1"

    def test_an_old_window_of_a_snapshot_takes_nothing_back(self, project):
        define(project, SNAPSHOT, MERGE, sql="select * from s where day = $date")
        deliver(project, "s.csv", "a,2026-03-01,1", "b,2026-03-01,1")
        project.run("--date", "2026-03-01")
        deliver(project, "s.csv", "a,2026-03-01,1", "b,2026-03-02,2")
        project.run("--date", "2026-03-01")
        assert table(project) == "a=1 b=1"

    def test_a_key_that_gains_a_new_column_doubles_no_row(self, either_project):
        project = either_project
        define(project, SNAPSHOT, MERGE, sql="select id, n from s")
        deliver(project, "s.csv", "a,2026-03-01,1")
        project.run()
        define(project, SNAPSHOT, "mode: merge, key: [id, day]")
        project.run(code=BLOCKED, says=["no value for the new `key`", "--full-refresh"])
        project.run("--full-refresh")
        assert table(project) == "a=1"

    @pytest.mark.parametrize(
        ("older", "newer", "sorts"),
        [
            ("2026-09-30", "2026-10-13", True),
            ("2026-09-30", "2026-09-30 08:00:00", True),
            ("2026-09-30T08:00:00+00:00", "2026-09-30T08:00:00.25+00:00", True),
            ("09", "10", True),
            ("9", "10", False),
            ("9/30/2026", "10/13/2026", False),
            ("30.09.2026", "13.10.2026", False),
            ("2026-10-25T02:30:00+02:00", "2026-10-25T02:10:00+01:00", False),
            ("2026-09-30T08:00:00", "2026-09-30 09:00:00", False),
            ("2026-09-30T08:00:00Z", "2026-09-30T08:00:00.25Z", False),
        ],
    )
    @pytest.mark.parametrize("together", [True, False])
    def test_latest_by_takes_only_text_that_sorts_by_time(self, project, older, newer, sorts, together):
        project.pipeline(f"""
            sources: {{s: {{{NEW_FILES}, columns: {{id: text, seen: text, n: integer}}}}}}
            outputs: {{t: {{sql: from s, {MERGE}, latest_by: seen}}}}
        """)
        project.write("in/a.csv", f"id,seen,n\na,{newer},2\n")
        if not together and "/" not in newer and "." not in newer[:3]:
            project.run()
        project.write("in/b.csv", f"id,seen,n\na,{older},1\n")
        project.run(code=OK if sorts else BLOCKED, says=[] if sorts else ["`latest_by` names `seen`", "timestamptz"])
        assert not sorts or table(project) == "a=2"

    def test_latest_by_is_not_compared_in_a_column_that_is_still_text(self, either_project):
        project = either_project
        define(project, SNAPSHOT, MERGE, sql="select id, cast(n as text) as n from s")
        deliver(project, "s.csv", "a,2026-03-01,9")
        project.run()
        define(project, SNAPSHOT, MERGE + ", latest_by: n", sql="select id, n from s")
        deliver(project, "s.csv", "a,2026-03-01,10")
        project.run(code=BLOCKED, says=["is text in", "--full-refresh"])
        project.run("--full-refresh")
        assert table(project) == "a=10"


@pytest.mark.parametrize("mode", ["", MERGE])
def test_a_snapshot_that_was_read_later_is_newer(project, mode):
    define(project, SNAPSHOT, mode, more="total: {warehouse_sql: select sum(n) as n from t}")
    for number in (2, 1):
        deliver(project, "s.csv", f"a,2026-03-01,{number}")
        project.run("--date", f"2026-03-0{number}")
    assert (table(project), project.rows("total", "n")) == ("a=1", [("1",)])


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


class TestCursors:
    @pytest.fixture
    def shop(self, project):
        def execute(script):
            with closing(sqlite3.connect(project.root / "shop.db")) as database:
                database.executescript(script)

        project.connect("shop", {"conn_type": "sqlite", "host": "shop.db"})
        execute("create table s (id text, day text, n integer); insert into s values ('a', null, 5), ('b', null, 6)")
        define(project, CURSOR, MERGE + ", latest_by: n")
        project.run()
        return execute

    def test_what_is_read_again_wins_whatever_latest_by_says(self, project, shop):
        define(project, CURSOR, MERGE + ", latest_by: n", sql="select id, day, n - 1 as n from s")
        project.run()
        assert table(project) == "a=4 b=5"

    def test_a_source_that_was_seen_empty_is_read_from_its_start(self, project, shop):
        shop("delete from s")
        project.run()
        assert project.run()["status"] == "unchanged"
        shop("insert into s values ('a', null, 1), ('c', null, 9)")
        project.run()
        assert table(project) == "a=1 b=6 c=9"

    def test_a_position_does_not_outlast_loads_without_the_cursor(self, project, shop):
        define(project, CURSOR.replace(", cursor: n", ""), MERGE, sql=TENFOLD)
        project.run()
        define(project, CURSOR, MERGE + ", latest_by: n")
        project.run()
        assert table(project) == "a=5 b=6"
