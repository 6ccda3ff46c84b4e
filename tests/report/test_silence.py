"""`status` names a sender that has stopped."""

import pytest
from support.status import status

from loadstone.testing.deliveries import APPEND, DAILY, MERGE, NEW_FILES, day, define, deliver
from loadstone.testing.project import FAILED


class TestSendersThatStop:
    def run_days(self, project, first, last):
        project.call("backfill", "p", "--from", f"2026-03-{first:02}", "--to", f"2026-03-{last:02}")

    @pytest.mark.parametrize("keep", ["30d", "0s"])
    @pytest.mark.parametrize("source", [DAILY + ", if_missing: skip", NEW_FILES])
    def test_a_pause_longer_than_a_long_weekend_is_a_finding(self, project, source, keep):
        project.write("loadstone.yaml", f"keep: {keep}\n")
        define(project, source, APPEND)
        day(project, 1, "a=1")
        self.run_days(project, 1, 5)
        assert status(project)["state"] == "published"
        self.run_days(project, 6, 6)
        found = status(project)
        assert (found["state"], found["newest_data"]["window"]) == ("silent", "2026-03-01")
        project.run(*day(project, 7, "b=1"))
        assert status(project)["state"] == "published"

    def test_one_sender_of_many_is_named(self, project):
        define(project, "file: 'in/{partner}/{date}.csv', only_new: true, expect_every: 2d", MERGE)
        for number in range(1, 6):
            for partner in ["north", "south"][: 2 if number < 4 else 1]:
                deliver(project, f"in/{partner}/2026-03-0{number}.csv", f"{partner},,{number}")
        self.run_days(project, 1, 4)
        project.call("status", says=["published"])
        self.run_days(project, 5, 5)
        project.call("status", code=FAILED, says=["silent", "`south` of `s` has brought no rows for 2 days"])
