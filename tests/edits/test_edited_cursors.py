"""The table of a cursor or a windowed query stays right when its pipeline or its source changes."""

import sqlite3
from contextlib import closing
from functools import partial

import pytest
from support.edits import CURSOR, TENFOLD

from loadstone.testing.deliveries import MERGE, define, deliver, table
from loadstone.testing.project import BLOCKED


def change_shop(project, script):
    with closing(sqlite3.connect(project.root / "shop.db")) as database:
        database.executescript(script)


class TestCursors:
    @pytest.fixture
    def shop(self, project):
        execute = partial(change_shop, project)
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

    def test_a_refresh_reads_a_stand_in_again_and_the_source_wins(self, project, shop):
        deliver(project, "archive.csv", "a,,9", "z,,1")
        project.run("--source", "s=archive.csv")
        shop("update s set n = 7 where id = 'a'")
        project.run("--full-refresh")
        project.run("--full-refresh")
        assert table(project) == "a=7 b=6 z=1"
        shop("insert into s values ('c', null, 8)")
        project.run()
        assert table(project) == "a=7 b=6 c=8 z=1"

    def test_a_stand_in_that_changed_blocks_a_refresh_and_one_that_is_gone_is_named(self, project, shop):
        deliver(project, "archive.csv", "z,,1")
        project.run("--source", "s=archive.csv")
        deliver(project, "archive.csv", "y,,1")
        project.run("--full-refresh", code=BLOCKED, says=["archive.csv", "has changed"])
        (project.root / "archive.csv").unlink()
        project.run("--full-refresh", says=["rebuilt without", "archive.csv"])
        assert table(project) == "a=5 b=6"


class TestWindowsOfAQuery:
    SOURCE = "query: 'select * from s where day = $date', connection: shop"

    @pytest.fixture
    def project(self, either_project):
        either_project.connect("shop", {"conn_type": "sqlite", "host": "shop.db"})
        change_shop(either_project, "create table s (id text, day text, n integer)")
        change_shop(either_project, "insert into s values ('a', '2026-03-01', 1), ('b', '2026-03-01', 2)")
        define(either_project, self.SOURCE, MERGE)
        either_project.run("--date", "2026-03-01")
        return either_project

    def test_a_row_that_an_edit_drops_is_taken_back(self, project):
        define(project, self.SOURCE, MERGE, sql="select * from s where id = 'a'")
        project.call("backfill", "p", "--stale")
        assert table(project) == "a=1"

    def test_one_that_moved_to_a_later_window_stays(self, project):
        change_shop(project, "update s set day = '2026-03-02', n = 3 where id = 'b'")
        define(project, self.SOURCE, MERGE, sql=TENFOLD)
        project.call("backfill", "p", "--stale", code=BLOCKED, says=["later window"])
        assert table(project) == "a=1 b=2"
        project.run("--date", "2026-03-02")
        project.call("backfill", "p", "--stale")
        assert table(project) == "a=10 b=30"

    def test_one_that_the_query_drops_goes_when_that_is_allowed(self, project):
        define(project, self.SOURCE.replace("$date", "$date and n < 2"), MERGE)
        project.call("backfill", "p", "--stale", code=BLOCKED, says=["--allow-shrink"])
        project.call("backfill", "p", "--stale", "--allow-shrink")
        assert table(project) == "a=1"
