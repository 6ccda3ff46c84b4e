"""Catching up, `after` and alerts go by the ledger's summary, and get the answers that all its deliveries give."""

import json
import random
from datetime import UTC, date, datetime, timedelta

import pytest

from loadstone import alerts
from loadstone.connections import Connections
from loadstone.destinations.sql.database import Access
from loadstone.destinations.sql.ledger_table import LEDGER_TABLE, LedgerTable
from loadstone.ledger import Amendment, Delivery, stretches
from loadstone.report.history import History
from loadstone.report.state import State
from loadstone.spec.project import Project
from loadstone.testing.deliveries import APPEND, DAILY, HISTORY, MERGE, WINDOW, day, define
from loadstone.testing.project import BLOCKED
from loadstone.windows import Calendar
from loadstone.workspace.workspace import Workspace

FIRST = date(2025, 1, 1)


def workspace_of(project):
    return Workspace(Project.find(project.root).job("p"), Connections())


def with_a_past(project, rows_by_day, calendar=None):
    """Loads 1 March 2026. Then the ledger gets days since FIRST, and a head as version 0.1 wrote it."""
    project.run(*day(project, 1, "a=1"))
    warehouse, calendar = workspace_of(project).warehouse, calendar or Calendar()
    [(name, state)] = warehouse.survey([warehouse.name_of("t")]).items()
    windows = {calendar.holding(FIRST + timedelta(number)): rows for number, rows in rows_by_day.items()}
    put = {it.id: Delivery(id=it.id, read_at=it.end, window=it, rows=rows) for it, rows in windows.items()}
    older = Amendment(state.entry.head.model_copy(update={"summary": None}), put)
    with warehouse.opened(Access.WRITE) as link:
        for statement in LedgerTable(link.dialect, LEDGER_TABLE).amend(name, older):
            link.execute(statement)


def edges(windows):
    return [(it.start, it.end) for it in windows]


def told(state):
    findings = [(it.word, it.problem) for it in state.findings]
    return state.word, findings, state.newest, state.silences, state.days


def assert_same_answers(project):
    """Gives the state."""
    workspace = workspace_of(project)
    runs = History.read(workspace.job, workspace.store, datetime(2026, 4, 1, tzinfo=UTC))
    whole, least = runs.with_ledger(workspace), runs.with_ledger(workspace, about=())
    assert not whole.ledger_problem
    assert (edges(least.covered), edges(least.gaps)) == (edges(whole.covered), edges(whole.gaps))
    state = State.of(runs.with_ledger(workspace, about=[it.window for it in runs.records]))
    assert told(state) == told(State.of(whole))
    return state


@pytest.mark.parametrize("seed", range(4))
def test_any_past_gives_the_same_answers(project, seed):
    chance = random.Random(seed)
    project.write("loadstone.yaml", f"keep: {chance.choice(['0s', '30d'])}\n")
    source, mode = DAILY + ", if_missing: skip", f"{[APPEND, WINDOW, MERGE, HISTORY][seed % 4]}, max_shrink: 100%"
    define(project, source, mode)
    past = {number: chance.choice([0, 0, 0, 1]) for number in range(420) if chance.random() < 0.9}
    with_a_past(project, past, Calendar(timezone=chance.choice(["UTC", "Pacific/Kiritimati", "America/Denver"])))
    assert_same_answers(project)
    define(project, source, mode, sql=chance.choice(["select * from s", "from s where n > 0"]))
    for arguments in (day(project, 3, "b=1"), ("--date", "2026-03-25"), day(project, chance.choice([1, 3]))):
        project.run(*arguments, code={0, BLOCKED})
        assert assert_same_answers(project).history.gaps


@pytest.mark.parametrize(("pause", "is_silent"), [(5, True), (100, False)])
def test_an_old_pause_tells_whether_this_one_is_usual(project, deliveries_read, pause, is_silent):
    project.write("loadstone.yaml", "keep: 0s\n")
    define(project, DAILY + ", if_missing: skip", APPEND)
    with_a_past(project, {number: int(not 50 <= number < 50 + pause) for number in range(424)})
    project.run(*day(project, 2, "b=1"))
    project.run("--date", "2026-03-30")
    deliveries_read.clear()
    state = alerts._state_within(workspace_of(project), 60)
    assert len(deliveries_read) < 10
    assert (bool(state.silences), state.newest.window.id) == (is_silent, "2026-03-02")
    assert_same_answers(project)


def test_a_follower_reads_few_windows_and_still_waits_for_an_old_gap(either_project, deliveries_read):
    project = either_project
    define(project, DAILY, APPEND)
    project.pipeline("schedule: {after: p}\noutputs: {u: {warehouse_sql: select * from t}}", "next")
    with_a_past(project, {number: 1 for number in range(424) if number != 40})
    project.run(*day(project, 2, "b=1"))
    deliveries_read.clear()
    project.run("--date", "2025-02-09", name="next")
    assert len(deliveries_read) < 10
    project.run("--date", "2025-02-10", name="next", code=BLOCKED, says=["waits for `p`"])

    with workspace_of(project).warehouse.opened(Access.WRITE) as link:
        link.execute(f"delete from {LEDGER_TABLE} where item = '2025-06-01'")
    project.run("--date", "2025-06-01", name="next", code=BLOCKED, says=["waits for `p`"])


def test_a_window_that_is_undone_is_a_gap_again(project):
    define(project, DAILY, APPEND)
    for number in (1, 20, 10):
        project.run(*day(project, number, "a=1"))
    project.call("undo", "p")
    assert [*map(str, assert_same_answers(project).history.gaps)] == ["2026-03-02 to 2026-03-19"]


def test_too_many_gaps_are_not_kept_in_the_head(project, monkeypatch):
    monkeypatch.setattr(stretches, "_MOST", 2)
    define(project, DAILY, APPEND)
    for number in (1, 10, 20, 21):
        project.run(*day(project, number, "a=1"))
    [head] = project.rows(f"{LEDGER_TABLE} where item = 'head'", "body")[0]
    assert json.loads(head)["summary"]["covered"] is None
    assert len(assert_same_answers(project).history.gaps) == 2


def test_a_summary_from_before_the_stretches_gets_them_with_the_next_load(project):
    define(project, DAILY, APPEND)
    for number in (1, 10):
        project.run(*day(project, number, "a=1"))
    older = """json_merge_patch(body, '{"summary": {"covered": null, "with_rows": null}}')"""
    with workspace_of(project).warehouse.opened(Access.WRITE) as link:
        link.execute(f"update {LEDGER_TABLE} set body = {older} where item = 'head'")
    project.run(*day(project, 11, "a=1"))
    [head] = project.rows(f"{LEDGER_TABLE} where item = 'head'", "body")[0]
    days = [[edge[:10] for edge in it] for it in json.loads(head)["summary"]["covered"]["UTC"]]
    assert days == [["2026-03-01", "2026-03-02"], ["2026-03-10", "2026-03-12"]]
