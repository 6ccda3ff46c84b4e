"""Starting a run over, as a cleared task does, and what the one line of an error tells."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
from support.airflow_pipelines import BAD, GOOD, snapshot

from loadstone.connections import Connections
from loadstone.errors import Blocked, Problem
from loadstone.masking import remember_secret
from loadstone.report.terminal import problem_in_one_line
from loadstone.spec.project import Project
from loadstone.steps.begin import begin
from loadstone.steps.extract import extract
from loadstone.steps.load import load
from loadstone.steps.restart import current, is_outdated, restart, steps_lacking
from loadstone.steps.transform import transform
from loadstone.steps.validate import validate
from loadstone.workspace import manifests
from loadstone.workspace.manifests import Begun, Request
from loadstone.workspace.run import Run
from loadstone.workspace.successors import forget_expired_successors
from loadstone.workspace.workspace import Workspace


def request(run, times_cleared=0):
    return Request(window=run.job.calendar.latest_closed(datetime.now(UTC)), times_cleared=times_cleared)


def finish(run):
    extract(run, "sales")
    validate(run)
    transform(run)
    return load(run)


@pytest.fixture
def first(project):
    snapshot(project, "p")
    run = Run(Workspace(Project.find(project.root).job("p"), Connections()))
    begin(run, request(run))
    return run


def test_the_new_run_reads_the_fixed_file_and_the_blocked_one_keeps_its_rejects(project, first):
    project.write("p.csv", BAD)
    with pytest.raises(Blocked):
        finish(first)
    assert steps_lacking(first, before="load") == ["validate", "transform"]
    assert (is_outdated(first, 0), is_outdated(first, 1)) == (False, True)

    project.write("p.csv", GOOD)
    new = restart(first, first, request(first, 1))
    assert (current(first).id, is_outdated(new, 1)) == (new.id, False)
    assert steps_lacking(new, before="transform") == ["extract.sales", "validate"]
    finish(new)
    assert [(it.status, it.rejected) for it in first.store.records()] == [("published", 0), ("blocked", 1)]


def test_tasks_that_restart_at_once_share_one_run_and_end_the_old_one(first):
    with ThreadPoolExecutor(3) as tasks:
        [new_id] = set(tasks.map(lambda _: restart(first, first, request(first, 1)).id, range(3)))
    assert [(it.id, it.status) for it in first.store.records()] == [(new_id, "running"), (first.id, "failed")]


def test_the_way_to_the_new_run_is_kept_as_long_as_that_run(first):
    second = restart(first, first, request(first, 1))
    third = restart(first, second, request(first, 2))
    for run, found in ((first, third), (second, third), (third, first)):
        first.store.runs.remove(run.id)
        forget_expired_successors(first.store)
        assert current(first).id == found.id


def test_a_retry_on_the_next_day_does_not_replace_the_newer_window(project):
    project.write("p.csv", GOOD)
    project.pipeline("sources: {sales: {file: p.csv}}\noutputs: {p: {sql: 'select *, $date as day from sales'}}")
    first = Run(Workspace(Project.find(project.root).job("p"), Connections()))
    yesterday = first.job.calendar.latest_closed(datetime.now(UTC) - timedelta(days=1))
    begin(first, Request(window=yesterday))
    as_it_was_then = first.manifest(manifests.BEGIN, Begun).model_copy(update={"is_latest": True})
    first.folder.write("steps/begin.json", as_it_was_then)
    project.run()
    assert finish(first).outputs["p"].note == "a newer window was published"


@pytest.mark.parametrize(
    ("row", "says"),
    [
        ({"file": "a.csv", "line": 3, "column": "n", "value": "x\ny"}, 'a.csv, line 3, where `n` is "x\\ny".'),
        ({"file": "a.csv", "line": 3, "column": "n", "value": None}, "a.csv, line 3, where `n` is empty."),
        ({"file": "a.csv", "line": 3, "column": None, "value": None}, "For example: a.csv, line 3."),
        ({"id": 7, "total": None}, "id = 7, total = null."),
        ({"note": "x" * 75 + "quiet horse"}, "x***."),
    ],
)
def test_one_line_names_the_row(row, says):
    remember_secret("quiet horse")
    assert problem_in_one_line(Problem("It is wrong.", "Fix it.", rows=[row])).endswith(f"{says} Fix it.")
