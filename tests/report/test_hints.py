"""Each command that a run or `status` prints does what it says."""

import re
import shlex

import pytest
from support.status import hints, obey, status

from loadstone.testing.deliveries import APPEND, DAILY, day, define, deliver, table
from loadstone.testing.project import BLOCKED, FAILED


class TestCommands:
    def test_a_rerun_reads_the_same_stand_in(self, project):
        define(project, DAILY, APPEND)
        project.run(*day(project, 1, "a=1"))
        deliver(project, "it's fixed/1.csv", "a,,oops")
        printed = project.call("run", "p", "--date", "2026-03-01", "--source", "s=it's fixed/1.csv", code=BLOCKED)
        project.run(*day(project, 2, "b=2"))
        obey(project, printed.out + printed.err, "rejects", says=["oops"])
        deliver(project, "it's fixed/1.csv", "a,,7")
        obey(project, hints(project), "run")
        assert table(project) == "a=7 b=2"

    def test_the_export_is_of_that_run(self, project):
        define(project, DAILY + ", max_rejected: 1", APPEND)
        printed = project.call("run", "p", *day(project, 1, "a=1", "b=monday")).out
        project.run(*day(project, 2, "c=1", "d=tuesday"))
        obey(project, obey(project, printed, "rejects").out, "rejects")
        assert re.findall(r"\w+day", (project.root / "rejects.csv").read_text()) == ["monday"]

    def test_many_failed_days_are_rerun_in_stretches_that_spare_the_good_ones(self, project):
        define(project, DAILY, APPEND)
        deliver(project, "fixed.csv", "kept,,1")
        project.call("backfill", "p", "--from", "2026-03-01", "--to", "2026-03-09", code=FAILED)
        project.run("--date", "2026-03-03", "--source", "s=fixed.csv")
        for number in range(1, 10):
            day(project, number, f"d{number}=1")
        for command in re.findall(r"`loadstone ([^`]*)`", hints(project)):
            project.call(*shlex.split(command))
        assert table(project) == "d1=1 d2=1 d4=1 d5=1 d6=1 d7=1 d8=1 d9=1 kept=1"
        assert status(project)["findings"] == []

    @pytest.mark.parametrize(
        "arguments",
        [
            "backfill p --stale --from 2026-03-01 --to 2026-03-01",
            "backfill p --full-refresh --from 2026-03-01 --to 2026-03-02 --allow-shrink",
            "run p --full-refresh --date 2026-03-02",
            "run p --redo RUN",
        ],
    )
    def test_a_rerun_is_the_command_that_failed(self, project, arguments):
        define(project, DAILY, APPEND)
        arguments = arguments.replace("RUN", project.run(*day(project, 1, "a=1"))["id"])
        day(project, 1, "a=oops"), day(project, 2, "b=2")
        define(project, DAILY, APPEND, sql="select * from s where n > 0")
        project.call(*arguments.split(), code=BLOCKED)
        assert f"`loadstone {arguments}`" in hints(project)

    def test_a_refresh_for_a_wider_type_takes_the_day_that_needs_it(self, project):
        define(project, DAILY, APPEND)
        project.run(*day(project, 1, "a=1"))
        define(project, DAILY, APPEND, sql="select * replace (n / 2 as n) from s")
        day(project, 2, "b=3")
        printed = project.call("backfill", "p", "--from", "2026-03-02", "--to", "2026-03-02", code=BLOCKED)
        obey(project, printed.out + printed.err, "run")
        assert sorted(float(n) for (n,) in project.rows("t", "n")) == [0.5, 1.5]


def test_no_hint_names_the_rejects_of_a_run_that_is_not_kept(project):
    project.write("loadstone.yaml", "keep: 0s\n")
    define(project, DAILY, APPEND)
    project.run(*day(project, 1, "a=oops"), code=BLOCKED)
    project.run(*day(project, 2, "b=1"))
    assert ("run p --date 2026-03-01" in hints(project), "loadstone rejects" in hints(project)) == (True, False)
