"""A run reads of the ledger, and stores of it, only what it concerns."""

import json
import random
from datetime import UTC, datetime, timedelta

import pytest

from loadstone.destinations.sql.database import Access
from loadstone.ledger import Delivery, excerpt
from loadstone.ledger.excerpt import Excerpt, Span
from loadstone.ports.publishing import LedgerMoved
from loadstone.steps import fan_out
from loadstone.steps.extract import extract
from loadstone.steps.load import load
from loadstone.steps.transform import transform
from loadstone.steps.validate import validate
from loadstone.testing.deliveries import APPEND, DAILY, HISTORY, MERGE, NEW_FILES, WINDOW, day, define, deliver, table
from loadstone.testing.staging import begun_run, destination_of
from loadstone.windows import Calendar

CALENDARS = [
    Calendar(cron, zone)
    for cron in ("0 */6 * * *", "@daily", "@weekly", "@monthly")
    for zone in ("UTC", "Pacific/Kiritimati", "Pacific/Pago_Pago")
]
START = datetime(2026, 1, 1, tzinfo=UTC)


def finish(run):
    validate(run)
    transform(run)
    return load(run).status


@pytest.mark.parametrize("seed", range(20))
def test_an_excerpt_answers_as_all_deliveries_do(seed):
    chance = random.Random(seed)
    calendars = chance.sample(CALENDARS, 2)

    def some(count):
        windows = (chance.choice(calendars).holding(START + timedelta(chance.uniform(0, 90))) for _ in range(count))
        rare = {"rejected": int(chance.random() < 0.2), "is_reopened": chance.random() < 0.2}
        rare["rows"] = chance.choice([0, 1, None])
        recipe = chance.choice(["a", "b", None])
        return {it.id: Delivery(id=it.id, read_at=START, window=it, recipe=recipe, **rare) for it in windows}

    stored = some(20) | some(3)
    [own] = some(1).values()
    summary = excerpt.summary_after({}, stored, ())
    span = Span.around(own.window, summary.longest)
    whole = stored
    part = first = Excerpt(summary, span, {name: it for name, it in stored.items() if span.has(name)}, lambda: stored)
    for put in ({own.id: own}, some(2), some(1)):
        for window in (own.window, *(it.window for it in some(5).values())):
            found = [sorted(it.id for it in excerpt.overlapping(each, window)) for each in (part, whole)]
            starts = [sorted(excerpt.starts_from(each, window.start)) for each in (part, whole)]
            assert (found[0], starts[0], part.get(window.id)) == (found[1], starts[1], whole.get(window.id))
        drop = chance.sample(sorted(whole), chance.choice([0, 3]))
        part, whole = excerpt.amended(part, put, drop), excerpt.amended(whole, put, drop)
        assert dict(part) == whole
        assert excerpt.difference(first, part) == excerpt.difference(stored, whole)
        anew = excerpt.summary_after({}, whole, ())
        assert (part.summary.covered, part.summary.with_rows) == (anew.covered, anew.with_rows)
        assert excerpt.recipes_in(part) == excerpt.recipes_in(whole)
        for question in (excerpt.reopened, excerpt.with_rejects):
            assert {it.id for it in question(part)} == {it.id for it in question(whole)}


@pytest.mark.parametrize("mode", [APPEND, WINDOW, MERGE, HISTORY, f"{HISTORY}, delete_missing: true"])
def test_a_run_reads_no_windows_that_are_far_from_its_own(project, mode, deliveries_read):
    define(project, DAILY, mode)
    for number in (1, 20):
        project.run(*day(project, number, "a=1"))
    deliveries_read.clear()
    project.run(*day(project, 21, "a=2"))
    assert deliveries_read == ["2026-03-20"]


def test_a_commit_that_keeps_no_summary_has_the_next_run_read_all(either_project, deliveries_read):
    project = either_project
    define(project, DAILY, APPEND)
    for number in (1, 10):
        project.run(*day(project, number, "a=1"))
    with destination_of(begun_run(project)).opened(Access.WRITE) as link:
        [(head,)] = link.query("select body from _loadstone_ledger where item = 'head'").rows
        older = json.dumps({key: value for key, value in json.loads(head).items() if key != "summary"})
        link.execute(f"update _loadstone_ledger set body = {link.dialect.literal(older)} where item = 'head'")
    project.run(*day(project, 20, "a=1"))
    [state] = (warehouse := destination_of(begun_run(project))).survey_near([warehouse.name_of("t")], None).values()
    assert sum(state.entry.head.summary.recipes.values()) == 3

    deliveries_read.clear()
    project.run(*day(project, 10, "a=2"))
    assert (deliveries_read, table(project)) == (["2026-03-10"], "a=1 a=1 a=2")
    with pytest.raises(LedgerMoved):
        list(state.entry.deliveries)


@pytest.mark.parametrize("is_split", [False, True])
def test_a_run_that_finds_nothing_new_stores_nothing_of_the_known_files(project, is_split):
    define(project, NEW_FILES, APPEND)
    deliver(project, "in/known.csv", "a,2026-03-01,1")
    project.run()
    run = begun_run(project)
    if is_split:
        fan_out.split(run, "s", 2)
        fan_out.read_share(run, "s", 0)
        fan_out.gather(run, "s")
    else:
        extract(run, "s")
    assert finish(run) == "unchanged"
    assert not [it for it in run.folder.local_path.rglob("*.json") if "known.csv" in it.read_text()]


@pytest.mark.parametrize(("other", "rows"), [(["run", "p"], "a=1 b=2 c=3"), (["undo", "p"], "c=3")])
def test_files_are_chosen_by_the_ledger_as_it_is_when_they_are_listed(project, other, rows):
    define(project, NEW_FILES, APPEND)
    deliver(project, "in/a.csv", "a,2026-03-01,1")
    project.run()
    run = begun_run(project)
    if other[0] == "run":
        deliver(project, "in/b.csv", "b,2026-03-01,2")
    project.call(*other)
    deliver(project, "in/c.csv", "c,2026-03-01,3")
    extract(run, "s")
    assert (finish(run), table(project)) == ("published", rows)
