"""A table is adopted, renamed or copied with no row lost or doubled."""

import shutil

import pytest
from support import postgres
from support.edits import TENFOLD, gaps

from loadstone.testing.deliveries import APPEND, DAILY, MERGE, NEW_FILES, WINDOW, day, define, deliver, table
from loadstone.testing.project import BLOCKED, ScratchProject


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

    def test_a_file_that_is_put_back_after_an_adoption_is_not_doubled(self, warehouse):
        project = warehouse.project
        warehouse.execute("create table t as select 'a' as id, date '2026-03-01' as day, 1 as n")
        define(project, NEW_FILES, APPEND)
        project.run(*day(project, 2, "b=2"), "--adopt")
        project.run(*day(project, 3, "c=3"))
        project.run(*day(project, 1, "a=1"), code=BLOCKED, says=["doubled", "--allow-repeats"])
        assert table(project) == "a=1 b=2 c=3"
        project.run("--allow-repeats")
        project.run(*day(project, 4, "d=4"))
        assert table(project) == "a=1 a=1 b=2 c=3 d=4"

    @pytest.mark.parametrize("mode", [APPEND, WINDOW, MERGE])
    def test_a_dropped_table_needs_no_range_to_be_refilled(self, warehouse, mode):
        project = warehouse.project
        define(project, DAILY, mode)
        project.run(*day(project, 1, "a=1"))
        warehouse.execute("drop table t")
        project.run(*day(project, 2, "b=2"), code=BLOCKED, says=["`loadstone run p --full-refresh`"])
        project.run("--date", "2026-03-02", "--full-refresh")
        assert table(project) == "a=1 b=2"

    def test_a_renamed_pipeline_finds_its_table_behind_a_new_schema(self, project, postgres_url):
        project.connect("warehouse", postgres_url)
        define(project, DAILY, APPEND)
        project.run(*day(project, 1, "a=1"))
        postgres.execute(postgres_url, "create schema authorization current_user")
        (project.root / "pipelines/p.yaml").rename(project.root / "pipelines/q.yaml")
        project.call("run", "q", *day(project, 2, "b=2"), code=BLOCKED, says=["--adopt"])
        project.call("run", "q", *day(project, 2, "b=2"), "--adopt")
        assert postgres.execute(postgres_url, "select id from t order by id") == [("a",), ("b",)]
