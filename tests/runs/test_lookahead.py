"""A backfill that stages windows ahead gives what one run after another gives."""

import json
import threading

import pytest
from support.machines import Crash, crash_after
from support.postgres import execute
from support.programs import wait_until
from support.status import status

from loadstone import runner
from loadstone.connections import Connections
from loadstone.databases import duckdb
from loadstone.destinations.sql import additions, steps
from loadstone.destinations.sql.database import SqlDatabase
from loadstone.destinations.sql.link import LiveLink
from loadstone.destinations.sql.publisher import Publisher
from loadstone.runner import Runner
from loadstone.spec.project import Project
from loadstone.steps import lookahead
from loadstone.steps.staged_run import StagedRun
from loadstone.storage.folder import Folder
from loadstone.testing.deliveries import APPEND, DAILY, HISTORY, MERGE, day, define, table, versions
from loadstone.testing.project import BLOCKED
from loadstone.windows import parse_moment
from loadstone.workspace import processes
from loadstone.workspace.manifests import Request
from loadstone.workspace.run import Run
from loadstone.workspace.workspace import Workspace

DAYS = ("--from", "2026-03-01", "--to", "2026-03-06")


@pytest.fixture
def ahead(monkeypatch):
    """The runs that another thread has begun."""
    found, begin = [], runner.begin

    def noting(run, *more):
        found.extend([run.id] * (threading.current_thread() is not threading.main_thread()))
        return begin(run, *more)

    monkeypatch.setattr(runner, "begin", noting)
    return found


def six_days(project, output, **more):
    define(project, DAILY, output, **more)
    for number in range(1, 7):
        day(project, number, f"a={number}")


def started(project, on_step, *, full_refresh=False):
    workspace = Workspace(Project.find(project.root).job("p"), Connections())
    windows = workspace.job.calendar.between(*map(parse_moment, DAYS[1::2]))
    run = Runner.run_together if full_refresh else Runner.run_each
    requests = [Request(window=it, full_refresh=full_refresh) for it in windows]
    return workspace, lambda: run(Runner(workspace, on_step), requests)


def test_each_window_has_its_own_record_failure_and_undo(either_project, ahead):
    project = either_project
    six_days(project, APPEND)
    day(project, 3, "a=bad")
    records = json.loads(project.call("backfill", "p", *DAYS, "--json", code=BLOCKED).out)
    assert [it["status"] for it in records] == ["published", "published", "blocked", *["published"] * 3]
    assert [it["id"] for it in records[1:]] == sorted(ahead)
    project.call("undo", "p")
    assert table(project) == "a=1 a=2 a=4 a=5"


def test_a_damaged_record_is_made_anew_from_the_steps_that_were_taken_ahead(project):
    six_days(project, APPEND)
    day(project, 3, "a=bad")
    workspace, backfill = started(project, lambda window, step: None)
    records = backfill()
    for file in project.root.rglob("record.json"):
        file.write_bytes(b"")
    for before, after in zip(reversed(records), workspace.store.records(), strict=True):
        assert (after.status, after.sources, after.outputs) == (before.status, before.sources, before.outputs)


def test_a_refresh_with_a_bad_window_changes_nothing(project, ahead):
    six_days(project, HISTORY)
    project.call("backfill", "p", *DAYS, "--full-refresh")
    loaded = "a=1@1-2 a=2@2-3 a=3@3-4 a=4@4-5 a=5@5-6 a=6@6-"
    assert (versions(project), len(ahead)) == (loaded, 5)
    day(project, 2, "a=bad")
    project.run("--full-refresh", code=BLOCKED)
    assert versions(project) == loaded
    assert len(list(project.root.rglob("record.json"))) == 6 + 2


def test_a_second_backfill_replaces_each_window_and_can_be_undone(project):
    six_days(project, APPEND)
    project.call("backfill", "p", *DAYS)
    day(project, 6, "a=7")
    project.call("backfill", "p", *DAYS)
    assert table(project) == "a=1 a=2 a=3 a=4 a=5 a=7"
    project.call("undo", "p")
    assert table(project) == "a=1 a=2 a=3 a=4 a=5 a=6"


def test_a_refresh_inserts_small_windows_together_as_it_would_one_by_one(either_project, monkeypatch):
    def counting(link, step):
        inserts.extend([step.rows.count] if isinstance(step, steps.Insert) else [])
        change(link, step)

    def refreshed():
        inserts.clear()
        records = json.loads(project.call("backfill", "p", *DAYS, "--full-refresh", "--json").out)
        counts = [(it["outputs"]["t"]["inserted"], it["outputs"]["t"]["published"]) for it in records]
        return counts, project.call("sql", "select * from t order by 1, 2").out

    project, inserts, change = either_project, [], LiveLink.change
    six_days(project, APPEND)
    day(project, 4, "a=4", "b=4")
    monkeypatch.setattr(LiveLink, "change", counting)
    monkeypatch.setattr(additions, "_MOST_AT_ONCE", 3)
    together = refreshed()
    assert inserts == [1, 1, 4, 1]
    monkeypatch.setattr(additions, "_MOST_BYTES", 0)
    assert (refreshed(), inserts) == (together, [1, 1, 1, 2, 1, 1])


@pytest.mark.parametrize("value", ["interval (n) day as v, n / 3 as w", "[n] as v", "n as file_index"])
def test_a_refresh_scans_small_files_together_as_it_would_one_by_one(project, monkeypatch, value):
    def refreshed():
        project.call("backfill", "p", *DAYS[:3], "2026-03-04", "--full-refresh")
        return project.call("sql", "select * from t order by n").out

    six_days(project, APPEND, sql=f"select n, {value} from s")
    together = refreshed()
    monkeypatch.setattr(additions, "_in_one_scan", lambda _: None)
    assert refreshed() == together


@pytest.mark.parametrize("at", ["reading", "loading"])
def test_an_interrupt_leaves_no_runs_that_were_only_staged(project, at):
    def interrupt(window, step):
        if (window.id, step) == ("2026-03-03", at):
            raise KeyboardInterrupt

    six_days(project, MERGE)
    workspace, backfill = started(project, interrupt)
    with pytest.raises(KeyboardInterrupt):
        backfill()
    assert (table(project), len(workspace.store.runs.names())) == ("a=2", 2)


@pytest.mark.parametrize("most_bytes", [1000, 0])
def test_an_interrupted_refresh_leaves_no_run_that_passes_for_killed(project, monkeypatch, most_bytes):
    def interrupt(window, step):
        if window.id == "2026-03-04":
            raise KeyboardInterrupt

    monkeypatch.setattr(lookahead, "_MOST_BYTES", most_bytes)
    six_days(project, APPEND)
    workspace, refresh = started(project, interrupt, full_refresh=True)
    with pytest.raises(KeyboardInterrupt):
        refresh()
    assert workspace.store.runs.names() == []


def interrupting(monkeypatch, owner, method, applies, error=KeyboardInterrupt):
    """Once, when a call that `applies` has returned."""

    def interrupted(*arguments, **options):
        result = real(*arguments, **options)
        if applies(*arguments):
            monkeypatch.setattr(owner, method, real)
            raise error
        return result

    real = getattr(owner, method)
    monkeypatch.setattr(owner, method, interrupted)


@pytest.mark.parametrize(
    ("owner", "method", "applies", "ending"),
    [
        (Publisher, "publish", lambda *_: True, ("failed", False, 0)),
        (SqlDatabase, "publish", lambda *_: True, ("published", True, 1)),
        (StagedRun, "note_effect", lambda *_: True, ("published", True, 1)),
        (Folder, "write", lambda _, name, value: name == "steps/load.json", ("published", True, 1)),
    ],
    ids=["before the commit", "at the commit", "among the counts", "among the manifests"],
)
def test_the_runs_of_an_interrupted_refresh_end_as_the_ledger_says(
    project, monkeypatch, owner, method, applies, ending
):
    six_days(project, APPEND)
    workspace, refresh = started(project, lambda window, step: None, full_refresh=True)
    interrupting(monkeypatch, owner, method, applies)
    with pytest.raises(KeyboardInterrupt):
        refresh()
    assert [(it.status, it.committed, it.published) for it in workspace.store.records()] == [ending] * 6
    assert bool(workspace.tables.survey()["main.t"].entry.deliveries) == ending[1]


def test_an_error_that_comes_too_late_to_stop_the_commit_fails_no_run(either_project, monkeypatch):
    define(either_project, DAILY, APPEND)
    interrupting(monkeypatch, SqlDatabase, "publish", lambda *_: True, RuntimeError("Query interrupted"))
    record = either_project.run(*day(either_project, 1, "a=1"))
    assert (record["status"], record["outputs"]["t"]["inserted"], table(either_project)) == ("published", 1, "a=1")


@pytest.mark.parametrize(
    ("owner", "told"), [(Publisher, ", and changed nothing."), (SqlDatabase, " after its tables were published.")]
)
def test_status_asks_the_ledger_whether_a_killed_refresh_has_published(project, monkeypatch, owner, told):
    six_days(project, APPEND)
    _, refresh = started(project, lambda window, step: None, full_refresh=True)
    monkeypatch.setattr(Run, "fail", lambda *_: None)  # a killed process records nothing
    monkeypatch.setattr(processes, "_is_alive", lambda *_: False)
    with crash_after(owner, "publish"), pytest.raises(Crash):
        refresh()
    assert status(project)["findings"][0]["message"].startswith(f"The last --full-refresh failed{told}")


def test_a_kill_would_find_no_record_of_the_runs_ahead(project):
    def look(window, step):
        if (window.id, step) == ("2026-03-02", "loading"):
            wait_until(lambda: len(list(project.root.rglob("ahead.json"))) == 4, "the runs ahead")
            seen.extend((it.window.id, it.status) for it in workspace.store.records())

    six_days(project, APPEND)
    seen, (workspace, backfill) = [], started(project, look)
    backfill()
    assert seen == [("2026-03-02", "running"), ("2026-03-01", "published")]


@pytest.fixture
def surveyed(monkeypatch):
    """One for each time that the ledger is read for a plan. The warehouse is held however slow the staging is."""
    found, survey = [], SqlDatabase._survey_parts
    monkeypatch.setattr(SqlDatabase, "_survey_parts", lambda *given: found.append(1) or survey(*given))
    monkeypatch.setattr(lookahead, "_SECONDS_FOR_THE_NEXT", 60)
    return found


def test_new_windows_are_planned_from_the_last_commit_as_from_the_ledger(either_project, monkeypatch, surveyed):
    def comparing(database, tables, window):
        states = survey_near(database, tables, window)
        for name, stored in database.survey(tables).items() if window and window.id > "2026-03-02" else ():
            held = states[name].entry.deliveries
            assert states[name].entry.head == stored.entry.head
            assert held.near == {key: it for key, it in stored.entry.deliveries.items() if held.span.has(key)}
        return states

    survey_near = SqlDatabase.survey_near
    monkeypatch.setattr(SqlDatabase, "survey_near", comparing)
    six_days(either_project, APPEND)
    either_project.call("backfill", "p", *DAYS)
    assert (table(either_project), len(surveyed)) == ("a=1 a=2 a=3 a=4 a=5 a=6", 3)


@pytest.mark.parametrize(
    ("edit", "ending"),
    [
        ("delete from t", "blocked"),
        ("delete from _loadstone_ledger where item = '2026-03-04'", "published"),
        ('update _loadstone_ledger set body = replace(body, \'"owner":"p"\', \'"owner":"q"\')', "blocked"),
    ],
)
def test_an_edit_between_two_windows_is_noticed(project, postgres_url, monkeypatch, surveyed, edit, ending):
    def editing(window, step):
        if (window.id, step) == ("2026-03-05", "loading"):
            execute(postgres_url, edit)
            surveyed.clear()

    monkeypatch.setenv("AIRFLOW_CONN_WAREHOUSE", postgres_url)
    six_days(project, APPEND)
    _, backfill = started(project, editing)
    assert backfill()[4].status == ending
    assert surveyed


def test_another_run_gets_its_turn_at_the_file(project, monkeypatch):
    def load_meanwhile(seconds):
        monkeypatch.undo()
        project.run(*day(project, 5, "a=5"))

    six_days(project, APPEND)
    monkeypatch.setattr(lookahead, "_SECONDS_FOR_THE_NEXT", 60)
    monkeypatch.setattr(duckdb, "_LONGEST_LEASE", 0)
    monkeypatch.setattr(duckdb.time, "sleep", load_meanwhile)
    workspace, backfill = started(project, lambda window, step: None)
    backfill()
    assert (table(project), len(workspace.store.runs.names())) == ("a=1 a=2 a=3 a=4 a=5 a=6", 7)


@pytest.mark.parametrize(
    ("output", "most_bytes"), [(f"{APPEND}, checks: {{steady: {{max_change: 1}}}}", 1000), (APPEND, 10)]
)
def test_windows_that_are_large_or_depend_on_earlier_ones_wait(project, ahead, monkeypatch, output, most_bytes):
    monkeypatch.setattr(lookahead, "_MOST_BYTES", most_bytes)
    six_days(project, output)
    project.call("backfill", "p", *DAYS)
    assert (ahead, table(project)) == ([], "a=1 a=2 a=3 a=4 a=5 a=6")
