"""A source in another distribution is found by its entry point, and gets all that our own get."""

import os
from pathlib import Path

from loadstone.testing.project import BLOCKED, INVALID

DISTRIBUTION = Path(__file__).with_name("tally")
PIPELINE = """
sources:
  words: {{tally: "1 2 {last}", columns: {{word: {kind}}}}}
outputs:
  t: {{sql: select * from words, {mode}}}
"""


def test_it_is_linted_typed_and_loaded_window_by_window(project, monkeypatch):
    project.pipeline(PIPELINE.format(last="{date:%d}", kind="integer", mode=""))
    project.spawn("lint", code=INVALID, says=["needs exactly one of"])
    monkeypatch.setenv("PYTHONPATH", str(DISTRIBUTION), prepend=os.pathsep)
    project.spawn("lint", code=INVALID, says=["one window of its source, so it needs a `mode`"])

    project.pipeline(PIPELINE.format(last="{date:%Y%m%d}", kind="integer", mode="mode: append"))
    project.spawn("doctor", says=["there is nothing to connect to"])
    project.spawn("backfill", "p", "--from", "2026-03-01", "--to", "2026-03-02")
    project.spawn("run", "p", "--full-refresh")
    loaded = [("1",), ("1",), ("2",), ("2",), ("20260301",), ("20260302",)]
    assert project.rows("t", "word") == loaded

    project.pipeline(PIPELINE.format(last="{date}", kind="integer", mode="mode: append"))
    project.spawn("run", "p", "--date", "2026-03-01", code=BLOCKED, says=["1 rejected row"])
    assert project.rows("t", "word") == loaded


def test_the_manual_shows_this_plug_in():
    page = (Path(__file__).parents[2] / "docs/extending.md").read_text()
    for module in DISTRIBUTION.glob("*.py"):
        assert module.read_text().partition("\n\n")[2] in page
