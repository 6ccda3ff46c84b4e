"""`status` tells of a window whose rows are unlike those before it."""

from datetime import date, timedelta

import pytest
from support.status import status

from loadstone.testing.deliveries import APPEND, DAILY, define, deliver


class TestTheUnusual:
    def sundays(self, project, *files):
        define(project, DAILY, APPEND, top="schedule: '@daily'")
        for week, lines in enumerate(files):
            sunday = date(2026, 3, 1) + timedelta(weeks=week)
            deliver(project, f"in/{sunday}.csv", *lines)
            project.run("--date", str(sunday))
        return [it["message"] for it in status(project)["findings"] if it["state"] == "unusual"]

    @pytest.mark.parametrize(("rows", "word"), [(20, "fewer"), (45, None), (250, None), (400, "more")])
    def test_a_count_is_set_against_the_same_weekday(self, project, rows, word):
        found = self.sundays(project, *(["a,,1"] * count for count in (100, 90, 120, rows)))
        assert [message.split(":")[0] for message in found] == [f"`s` has far {word} rows than usual for 2026-03-22"][
            : bool(word)
        ]

    def test_a_column_that_is_suddenly_null(self, project):
        [found] = self.sundays(project, *[["a,,1"] * 10] * 3, ["a,,"] * 9 + ["a,,1"])
        assert found.startswith("`s.n` is null in 9 of 10 rows")
