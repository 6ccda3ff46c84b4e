"""Each further window costs a refresh the same, however many it has."""

import random
import sys
from datetime import UTC, datetime, timedelta

import pytest

from loadstone.ledger import Delivery, excerpt
from loadstone.ledger.timeline import Timeline
from loadstone.steps import lookahead
from loadstone.testing.deliveries import APPEND, DAILY, HISTORY, MERGE, day, define
from loadstone.windows import Window

PLANNING = ("loadstone/modes/", "loadstone/ledger/", "loadstone/ports/", "sql/publisher.py", "steps/load.py")


def lines_of_planning(action):
    def trace(frame, event, _):
        nonlocal lines
        lines += event == "line"
        return trace if event != "call" or any(it in frame.f_code.co_filename for it in PLANNING) else None

    lines, before = 0, sys.gettrace()
    sys.settrace(trace)
    try:
        action()
    finally:
        sys.settrace(before)
    return lines


@pytest.mark.parametrize("output", [APPEND, MERGE, f"{HISTORY}, delete_missing: true"])
def test_planning_grows_in_step_with_the_windows(project, monkeypatch, output):
    monkeypatch.setattr(lookahead, "_MOST_BYTES", 0)  # other threads are not traced
    define(project, DAILY, output)
    lines = []
    for last in (3, 4, 5):
        for number in range(1, last + 1):
            day(project, number, f"a={number}")
        refresh = ("backfill", "p", "--from", "2026-03-01", "--to", f"2026-03-0{last}", "--full-refresh")
        if last == 3:
            project.call(*refresh[:4], "--to", "2026-03-02")
        lines.append(lines_of_planning(lambda refresh=refresh: project.call(*refresh, "--allow-shrink")))
    assert lines[2] - lines[1] == lines[1] - lines[0] > 0


def test_a_refresh_of_new_files_by_day_looks_at_each_delivery_equally_often(project, monkeypatch):
    define(project, f"{DAILY}, only_new: true", APPEND)
    looks, counts, marks = [], [], Delivery.marks.fget
    monkeypatch.setattr(Delivery, "marks", property(lambda it: looks.append(it) or marks(it)))
    for last in (2, 3, 4):
        for number in range(1, last + 1):
            day(project, number, f"a={number}")
        project.call("backfill", "p", "--from", "2026-03-01", "--to", f"2026-03-0{last}")
        looks.clear()
        project.run("--full-refresh")
        counts.append(len(looks))
    assert counts[2] - counts[1] == counts[1] - counts[0] > 0


def test_every_version_of_a_timeline_answers_as_a_plain_mapping_does():
    def some_window():
        start = datetime(2026, 3, 1, tzinfo=UTC) + timedelta(hours=chance.randrange(24))
        return Window(start, start + timedelta(hours=chance.choice([1, 1, 5])))

    def some_deliveries(count):
        facts = {"recipe": chance.choice([None, "a"]), "rejected": chance.randrange(2), "is_reopened": count == 2}
        named = ((str(chance.randrange(12)), some_window()) for _ in range(count))
        return {name: Delivery(id=name, read_at=it.end, window=it, **facts) for name, it in named}

    def answers(held, window):
        found = excerpt.overlapping(held, window), excerpt.reopened(held), excerpt.with_rejects(held)
        by_id = [sorted(each, key=lambda it: it.id) for each in found]
        return dict(held), len(held), by_id, sorted(excerpt.starts_from(held, window.start)), excerpt.recipes_in(held)

    chance = random.Random(1)
    first = some_deliveries(5)
    versions = [(Timeline(first), first)]
    for _ in range(100):
        timeline, plain = versions[-1] if chance.random() < 0.9 else chance.choice(versions)
        put, drop = some_deliveries(chance.randrange(3)), some_deliveries(chance.randrange(3)).keys()
        staying = {name: it for name, it in plain.items() if name not in drop}
        versions.append((excerpt.amended(timeline, put, drop), staying | put))
    for timeline, plain in versions:
        window = some_window()
        assert answers(timeline, window) == answers(plain, window)
