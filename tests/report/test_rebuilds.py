"""What a refresh or a rebuild of stale rows does to `status`."""

from support.status import counts, status

from loadstone.testing.deliveries import APPEND, DAILY, NEW_FILES, day, define
from loadstone.testing.project import BLOCKED, FAILED


class TestRebuilds:
    def test_one_that_failed_goes_with_its_edit(self, project):
        define(project, DAILY, APPEND)
        project.run(*day(project, 1, "a=1"))
        define(project, DAILY, APPEND, sql="from s where id::int > 0")
        project.call("backfill", "p", "--stale", code=FAILED)
        assert status(project)["state"] == "failed"
        define(project, DAILY, APPEND)
        assert status(project)["findings"] == []

    def test_a_good_one_does_not_make_up_for_a_new_file_that_blocks(self, project):
        define(project, NEW_FILES, APPEND)
        day(project, 1, "a=1")
        project.run()
        day(project, 2, "b=oops")
        project.run(code=BLOCKED)
        define(project, NEW_FILES, APPEND, sql="select id, day, n from s")
        project.call("backfill", "p", "--stale")
        assert status(project)["state"] == "blocked"

    def test_a_day_that_a_refresh_has_dropped_counts_no_rows(self, project):
        define(project, DAILY + ", if_missing: skip", APPEND)
        project.run(*day(project, 1, "a=1"))
        project.run(*day(project, 2, "b=1"))
        (project.root / "in/2026-03-01.csv").unlink()
        project.run("--full-refresh")
        assert [it[-1] for it in counts(project)] == [0, 1]
