"""An `only_new` source knows its files by their content."""

import pytest

from loadstone.errors import Refused
from loadstone.steps.load import load
from loadstone.testing.deliveries import APPEND, MERGE, NEW_FILES, define, deliver, table
from loadstone.testing.project import BLOCKED, FAILED
from loadstone.testing.staging import staged_run

CORRECTIONS = NEW_FILES + ", on_change: correction"


def drop(project, name, *rows):
    deliver(project, f"in/{name}.csv", *(row.replace("=", ",2026-03-01,") for row in rows))


def test_copies_in_one_batch_and_later_load_once(project):
    define(project, NEW_FILES, APPEND)
    assert project.run()["status"] == "unchanged"
    drop(project, "one", "a=1")
    drop(project, "one (1)", "a=1")
    project.run()
    drop(project, "one (2)", "a=1")
    assert project.run()["status"] == "unchanged"
    assert table(project) == "a=1"


def test_a_change_to_a_renamed_file_is_noticed(project):
    define(project, NEW_FILES, APPEND)
    drop(project, "one", "a=1")
    project.run()
    (project.root / "in/one.csv").rename(project.root / "in/uno.csv")
    assert project.run()["status"] == "unchanged"
    drop(project, "uno", "a=1", "b=2")
    project.run(code=BLOCKED, says=["in/uno.csv", "on_change"])


def test_a_copy_of_what_was_corrected_stays_out_but_a_revert_counts(project):
    define(project, CORRECTIONS, APPEND)
    drop(project, "one", "a=1")
    project.run()
    drop(project, "backup", "a=1")
    drop(project, "one", "a=2")
    project.run()
    project.run()
    project.run("--full-refresh")
    assert table(project) == "a=2"
    drop(project, "one", "a=1")
    project.run()
    assert table(project) == "a=1"


def test_each_file_goes_through_the_query_alone(project):
    define(
        project,
        CORRECTIONS,
        "publish: false",
        sql="select id, sum(n) as n from s group by id",
        more=f"u: {{sql: from t, {APPEND}}}",
    )
    drop(project, "one", "a=1", "a=2")
    drop(project, "two", "a=10")
    project.run()
    drop(project, "one", "a=4")
    project.run()
    assert table(project, "u") == "a=10 a=4"


def test_a_later_file_wins_a_merge_also_after_a_correction_and_a_refresh(either_project):
    project = either_project
    define(project, CORRECTIONS, MERGE)
    drop(project, "z", "a=1", "b=1")
    project.run()
    drop(project, "y", "a=2")
    project.run()
    drop(project, "z", "a=3", "b=3")
    drop(project, "x", "c=4")
    project.run()
    assert table(project) == "a=2 b=3 c=4"
    project.run("--full-refresh")
    assert table(project) == "a=2 b=3 c=4"


def test_each_table_has_its_own_position(project):
    define(project, NEW_FILES, APPEND, more=f"u: {{sql: from s, {APPEND}, when: select count(*) > 1 from s}}")
    drop(project, "one", "a=1")
    assert project.run()["outputs"]["u"]["status"] == "skipped"
    drop(project, "two", "b=2")
    project.run()
    assert table(project) == table(project, "u") == "a=1 b=2"


def test_redo_loads_a_runs_files_again_under_the_fixed_contract(project):
    define(project, NEW_FILES + ", max_rejected: 1", APPEND)
    drop(project, "one", "a=1", "b=n/a")
    first = project.run()["id"]
    drop(project, "two", "c=3")
    project.run()
    define(project, NEW_FILES + ", nulls: [n/a]", APPEND)
    assert project.run("--redo", first)["sources"]["s"]["read"] == 2
    assert table(project) == "a=1 b=None c=3"
    drop(project, "one", "a=1", "b=2")
    project.run("--redo", first)
    assert project.run()["status"] == "unchanged"
    assert table(project) == "a=1 b=2 c=3"
    (project.root / "in/one.csv").unlink()
    project.run("--redo", first, code=FAILED, says=["in/one.csv"])


def test_a_refresh_tells_which_deliveries_are_gone(project):
    define(project, NEW_FILES, APPEND)
    drop(project, "one", "a=1")
    drop(project, "two", "b=2")
    project.run()
    (project.root / "in/one.csv").unlink()
    [warning] = project.run("--full-refresh")["warnings"]
    assert "in/one.csv" in warning["message"]
    assert table(project) == "b=2"


def test_a_refresh_of_dated_folders_reads_them_all(project):
    define(project, "file: 'in/{date}/*.csv', only_new: true", APPEND)
    drop(project, "2026-03-01/x", "a=1")
    drop(project, "2026-03-02/same", "a=1")
    drop(project, "2026-03-02/y", "b=2")
    drop(project, "2026-03-02/y (1)", "b=2")
    project.call("backfill", "p", "--from", "2026-03-01", "--to", "2026-03-02")
    project.run("--full-refresh")
    assert table(project) == "a=1 a=1 b=2"


@pytest.mark.parametrize(("name", "row"), [("two", "b=2"), ("one", "a=2")])
def test_a_batch_that_another_run_has_partly_loaded_is_refused(project, name, row):
    define(project, NEW_FILES, APPEND)
    drop(project, "one", "a=1")
    winner = staged_run(project)
    drop(project, name, row)
    loser = staged_run(project)
    load(winner)
    with pytest.raises(Refused, match=r"one\.csv"):
        load(loser)
    assert table(project) == "a=1"
