"""What `status` counts for each window agrees with the tables."""

import re
import sqlite3
from contextlib import closing

import duckdb
import pytest
from support.status import counts, status

from loadstone.testing.deliveries import APPEND, DAILY, MERGE, NEW_FILES, SNAPSHOT, day, define, deliver, table


class TestCounts:
    def test_what_a_cursor_only_reads_again_is_not_brought(self, project):
        project.connect("shop", {"conn_type": "sqlite", "host": "shop.db"})
        with closing(sqlite3.connect(project.root / "shop.db")) as shop:
            shop.executescript("create table s (id text, day text, n integer); insert into s values ('a', null, 1)")
        define(project, "query: select * from s, connection: shop, cursor: n", MERGE)
        for each in ("01", "01", "02"):
            project.run("--date", f"2026-03-{each}")
        assert counts(project) == [("01", "good", 2, 0, 1), ("02", "empty", 1, 0, 0)]
        assert not status(project)["published_are_held"]
        project.call("report", "--output", "page.html")
        assert "2 read, 1 brought" in (project.root / "page.html").read_text()

    def test_a_days_loads_add_up_and_a_correction_takes_its_files_place(self, project):
        define(project, NEW_FILES + ", max_rejected: 2, on_change: correction, where: n > 0", APPEND)
        deliver(project, "in/a.csv", "a,,1", "b,,oops", "c,,0")
        deliver(project, "in/b.csv", "d,,1", "e,,oops")
        project.run("--date", "2026-03-01")
        deliver(project, "in/c.csv", "f,,1")
        project.run("--date", "2026-03-01")
        project.run("--date", "2026-03-02")
        assert counts(project) == [("01", "warn", 6, 2, 3), ("02", "empty", 0, 0, 0)]
        assert (status(project)["state"], status(project)["newest_data"]["window"]) == ("rejects", "2026-03-01")
        deliver(project, "in/b.csv", "d,,1", "e,,1")
        project.run("--date", "2026-03-02")
        assert counts(project) == [("01", "warn", 4, 1, 2), ("02", "good", 2, 0, 2)]
        project.run("--date", "2026-03-03", "--full-refresh")
        assert [it[2:] for it in counts(project)] == [(0, 0, 0), (0, 0, 0), (6, 1, 4)]
        assert status(project)["newest_data"]["window"] == "2026-03-02"

    def test_a_file_that_is_renamed_and_then_corrected_loses_its_rejects(self, project):
        define(project, NEW_FILES + ", max_rejected: 1, on_change: correction", APPEND)
        deliver(project, "in/a.csv", "a,,1", "b,,oops")
        project.run("--date", "2026-03-01")
        (project.root / "in/a.csv").rename(project.root / "in/b.csv")
        project.run("--date", "2026-03-01")
        deliver(project, "in/b.csv", "a,,1", "b,,2")
        project.run("--date", "2026-03-01")
        assert (status(project)["state"], counts(project)) == ("published", [("01", "good", 2, 0, 2)])

    @pytest.mark.parametrize("on_change", ["correction", "new_delivery"])
    def test_a_stand_in_that_two_days_have_read_counts_where_the_table_has_it(self, project, on_change):
        define(project, f"file: 'in/{{date}}*.csv', only_new: true, on_change: {on_change}", APPEND)
        for number, rows in ((1, ["x,,1"]), (2, ["x,,1", "y,,1"])):
            project.run(*day(project, number, f"d{number}=1"))
            deliver(project, "fix.csv", *rows)
            project.run("--date", f"2026-03-0{number}", "--source", "s=fix.csv")
        for _ in ("as loaded", "as refreshed"):
            assert status(project)["state"] != "behind"
            assert all(read == published for _, _, read, _, published in counts(project))
            assert sum(it[2] for it in counts(project)) == len(table(project).split())
            project.run("--full-refresh")

    def test_a_snapshots_table_that_was_dropped_has_no_rows(self, project):
        define(project, SNAPSHOT)
        deliver(project, "s.csv", "a,,1")
        project.run()
        with duckdb.connect(project.root / "warehouse.duckdb") as session:
            session.execute("drop table t")
        assert (status(project)["state"], status(project)["newest_data"], counts(project)) == ("behind", None, [])

    def test_a_day_is_in_order_again_once_its_bad_file_is_loaded(self, project):
        define(project, NEW_FILES + ", on_bad_file: set_aside", APPEND)
        deliver(project, "in/a.csv", "a,,1")
        for n in ("oops", "2"):
            deliver(project, "in/b.csv", f"b,,{n}")
            project.run("--date", "2026-03-01")
        assert counts(project) == [("01", "good", 2, 0, 2)]

    def test_a_row_counts_once_however_many_outputs_have_it(self, project):
        project.pipeline("""
            sources: {s: {file: s.csv}, other: {file: other.csv}}
            outputs:
              t: {sql: from s}
              copy: {sql: from s, file: out.csv}
              u: {sql: from other}
              both: {sql: 'select s.id from s, other limit 1'}
        """)
        deliver(project, "s.csv", "a,,1")
        deliver(project, "other.csv", "a,,1", "b,,2")
        project.run()
        assert counts(project)[0][-1] == 3
        assert re.search(r"published +3 +0 +3", project.call("status", "p").out)


def test_a_day_beside_a_gap_still_counts_in_another_time_zone(project):
    define(project, DAILY, APPEND, top="timezone: America/Los_Angeles")
    project.run(*day(project, 1, "a=1"))
    project.run(*day(project, 3, "c=1"))
    define(project, DAILY, APPEND, top="timezone: Europe/Berlin")
    assert [it[0] for it in counts(project)] == ["01", "03"]
