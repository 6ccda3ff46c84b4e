"""Whatever the order of deliveries, reruns, repairs and crashes, the output equals that of a plain model."""

import csv
import json
import sqlite3
from collections import Counter
from contextlib import closing
from dataclasses import dataclass

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import (
    initialize,
    invariant,
    precondition,
    rule,
)
from support import plain_models as models
from support.differences import EDITS, by_hand, comparisons, difference, differing_on_schedule, find_and_repair
from support.machines import Crash, ProjectMachine, as_if_large, crash_after, run_machine, taken_back
from support.plain_models import BLOCKED, PUBLISHED, REFUSED, UNCHANGED

from loadstone.connections import Connections
from loadstone.destinations.files import FileDestination
from loadstone.destinations.files.ledger import Versions
from loadstone.destinations.sql.database import Access, SqlDatabase
from loadstone.destinations.sql.ledger_table import LedgerTable
from loadstone.destinations.sql.publisher import Publisher
from loadstone.errors import Blocked, Refused
from loadstone.records import Status
from loadstone.report.days import count_name
from loadstone.report.state import State
from loadstone.spec.project import Project
from loadstone.steps.extract import extract
from loadstone.steps.load import load
from loadstone.steps.transform import transform
from loadstone.steps.validate import validate
from loadstone.testing.deliveries import (
    APPEND,
    DAILY,
    MERGE,
    NEW_FILES,
    SNAPSHOT,
    WINDOW,
    define,
    deliver,
    differences,
    verified,
)
from loadstone.testing.staging import begun_run
from loadstone.workspace.run import Attempt
from loadstone.workspace.workspace import Workspace


@dataclass(frozen=True)
class Shape:
    model: type
    source: str
    output: str
    sql: str = "select * from s"

    @property
    def writes_files(self):
        return self.output.startswith("file")


CURSOR = "query: select * from s, connection: shop, cursor: n"
PICKED = f"{SNAPSHOT}, where: day = $date"
SHAPES = {
    "append": Shape(models.EachDay, DAILY, APPEND),
    "window": Shape(models.EachDay, DAILY, WINDOW),
    "merge": Shape(models.CorrectedByKey, DAILY, MERGE),
    "replace": Shape(models.NewestDay, DAILY, "mode: replace"),
    "only_new": Shape(models.NewFiles, NEW_FILES + ", on_change: correction", APPEND),
    "cursor": Shape(models.Changes, CURSOR, MERGE),
    "picked_append": Shape(models.EachDay, PICKED, APPEND),
    "picked_replace": Shape(models.NewestDay, PICKED, ""),
    "picked_merge": Shape(models.ByKey, SNAPSHOT, MERGE, "select * from s where day = $date"),
    "file_a_day": Shape(models.EachDay, DAILY, "file: 'out/{date}.csv'"),
    "one_file": Shape(models.NewestDay, PICKED, "file: out/latest.csv"),
}
BEFORE_COMMIT = {"after the first table": (Publisher, "apply"), "before the ledger": (LedgerTable, "amend_all")}
CRASHES_IN_TABLES = {**BEFORE_COMMIT, "after the commit": (SqlDatabase, "publish")}
CRASHES_IN_FILES = {"before the copy": (Versions, "commit"), "after the copy": (FileDestination, "publish")}
DAYS = st.integers(1, 3)
KEYS = st.sets(st.sampled_from("abc"), min_size=1)
CRASHES = st.sampled_from([None, None, 0, 1, 2])


def date_of(day):
    return f"2026-03-0{day}"


def lines(day, rows):
    return [f"{key},{date_of(day)},{n}" for key, n in rows.items()]


class Pipeline(ProjectMachine):
    """Each delivery's `n` is the time at which it came, so no two are alike."""

    def __init__(self, shape, server):
        super().__init__(server)
        self.is_on_postgres, self.comparisons_left = bool(server), 0
        self.project.connect("shop", {"conn_type": "sqlite", "host": "shop.db"})
        total = "" if shape.writes_files else "total: {warehouse_sql: select sum(n) as n from t}"
        define(self.project, shape.source, shape.output, sql=shape.sql, more=total)
        self.shape, self.model, self.source, self.clock = shape, shape.model(), {}, 0
        self.runs, self.ended = [], []
        """Those that were staged, and the ids of those that have published, each with what it read."""
        self.shown, self.not_in_place = [], {}
        """The rows that a reader must see, and the runs whose files are committed but were never copied."""
        self.reloaded, self.changed = set(), Counter()
        """The days that were loaded more than once, and how many rows the loads of each have added or changed."""

    def state(self):
        return State.read(Project.find(self.project.root).job("p"), Connections())

    def tick(self):
        self.clock += 1
        return self.clock

    @initialize(count=comparisons())
    def allow_comparisons(self, count):
        self.comparisons_left = 0 if self.is_on_postgres and count == 1 else count

    @initialize(loaded=st.sampled_from([2, 1, 3, None]))
    def first_deliveries(self, loaded):
        """Most examples begin with a load, or a short one might never publish."""
        for day in (1, 2, 3):
            self.deliver(day, {"a", "b"})
        if loaded:
            self.run_through(loaded, None, None)

    @rule(day=DAYS, keys=KEYS)
    def deliver(self, day, keys):
        rows = dict.fromkeys(sorted(keys), self.tick())
        if self.shape.source == CURSOR:
            self.source["table"] = self.source.get("table", {}) | rows
            with closing(sqlite3.connect(self.project.root / "shop.db")) as shop, shop:
                shop.execute("create table if not exists s (id text primary key, day text, n integer)")
                shop.executemany("replace into s values (?, ?, ?)", [(it, date_of(day), n) for it, n in rows.items()])
            return
        self.source[day] = rows
        deliver(self.project, f"in/{date_of(day)}.csv", *lines(day, rows))
        deliver(self.project, "s.csv", *(line for each in self.source.items() for line in lines(*each)))

    @rule(day=DAYS, crash_in=st.sampled_from([None, extract, validate, transform]))
    def stage(self, day, crash_in):
        run = begun_run(self.project, date_of(day))
        for step, *arguments in ((extract, "s"), (validate,), (transform,)):
            if step is crash_in:
                with crash_after(Attempt, "needs"), pytest.raises(Crash):
                    step(run, *arguments)
                with pytest.raises(Refused):
                    load(run)
            step(run, *arguments)
        self.runs.append((run, self.model.read(self.source, day, self.tick())))

    @precondition(lambda self: self.runs)
    @rule(data=st.data(), crash=CRASHES)
    def load_any_run(self, data, crash):
        self.load(*self.runs[data.draw(st.integers(0, len(self.runs) - 1))], crash)

    @rule(day=DAYS, keys=st.none() | KEYS, crash=CRASHES)
    def run_through(self, day, keys, crash):
        if keys:
            self.deliver(day, keys)
        self.stage(day, None)
        self.load(*self.runs[-1], crash)

    @rule(day=DAYS, keys=KEYS)
    def run_with_a_stand_in(self, day, keys):
        rows = dict.fromkeys(sorted(keys), at := self.tick())
        deliver(self.project, f"fixed/{at}.csv", *lines(day, rows))
        read = self.model.read(self.source, day, at, rows)
        self.command(read, "--date", date_of(day), "--source", f"s=fixed/{at}.csv")

    @precondition(lambda self: self.ended)
    @rule(data=st.data())
    def redo(self, data):
        run_id, earlier = self.ended[data.draw(st.integers(0, len(self.ended) - 1))]
        self.command(self.model.read_again(self.source, earlier, self.tick()), "--redo", run_id)

    @precondition(lambda self: self.model.days and not self.shape.writes_files)
    @rule()
    def full_refresh(self):
        record = self.project.run("--full-refresh")
        assert record["status"] == PUBLISHED
        self.model.refresh(self.source, self.tick())
        for _, read in self.runs:
            read.is_committed = False  # its rows are gone, and are older than those that have taken their place
        self.shown = self.model.rows()
        day = record["window"]["start"][:10]
        # A cursor's refresh first merges each file that stood in, and the source then overwrites those rows.
        count = sum(it.published for it in self.state().days) if getattr(self.model, "from_files", None) else 0
        self.reloaded, self.changed = set(), Counter({day: max(count, len(self.shown))})

    @precondition(lambda self: self.shown and not self.shape.writes_files)
    @rule()
    def drop_the_tables_and_refresh(self):
        job = Project.find(self.project.root).job("p")
        with Workspace(job, Connections()).warehouse.opened(Access.WRITE) as link:
            link.execute("drop table t")
            link.execute("drop table total")
        state = State.read(job, Connections())
        assert "behind" in [it.word for it in state.findings]
        assert not any(day.published for day in state.days)
        self.full_refresh()

    @precondition(lambda self: self.comparisons_left and not self.not_in_place)
    @rule(day=DAYS, keys=KEYS)
    def run_after_a_dry_run(self, day, keys):
        self.comparisons_left -= 1
        self.deliver(day, keys)
        before, told = self.rows(day), self.project.run("--date", date_of(day), "--dry-run", code={0, 3})
        self.command(self.model.read(self.source, day, self.tick()), "--date", date_of(day))
        done = difference(before, self.rows(day), ["id"] if self.shape.output == MERGE else [])
        assert differences(told).get("t", (0, 0, 0, len(before))) == done

    @precondition(lambda self: self.comparisons_left)
    @rule(edit=st.sampled_from(sorted(EDITS)))
    def verify_after_good_runs(self, edit):
        self.comparisons_left -= 1
        if not self.catch_up():
            return
        assert verified(self.project)["t"] == (0, 0, 0, len(self.shown))
        if self.shape.writes_files:
            file = max(self.project.root.glob("out/*.csv"))
            file.write_text(file.read_text() + "by hand,2026-03-03,1\n")
            assert verified(self.project, "--repair")["t"] == (0, 1, 0, len(self.shown))
        elif self.shape.source == CURSOR:  # its next run reads the newest rows again, and not those of a stand-in
            source, stood_in = self.source["table"], "".join(it.read_text() for it in self.project.root.glob("fixed/*"))
            settled = (it for it, n in source.items() if n < max(source.values()) and f"\n{it}," not in stood_in)
            find_and_repair(self.project, edit, next(settled, None))
        else:
            given = {it for rows in self.source.values() for it in rows.items()}
            find_and_repair(self.project, edit, next((key for key, n in self.shown if (key, n) in given), None))

    @precondition(lambda self: self.comparisons_left)
    @rule(day=DAYS, keys=KEYS)
    def verify_on_schedule_after_a_delivery(self, day, keys):
        self.comparisons_left -= 1
        if self.catch_up():
            is_incremental = self.shape.model in (models.NewFiles, models.Changes)
            self.deliver(day if is_incremental else 4, keys)  # no run loads a loaded window again by itself
            assert not differing_on_schedule(self.project)

    @precondition(lambda self: self.comparisons_left and self.shape.output == MERGE and self.shown)
    @rule(day=DAYS, keys=KEYS, in_part=st.booleans())
    def lose_the_deliveries_and_repair(self, day, keys, in_part):
        """No row may go, but those of a corrected file. The model knows no such rows, so a refresh ends that state."""
        self.comparisons_left -= 1
        stored = [key for (key,) in self.project.rows("t", "id")]
        by_hand(self.project, f"update t set _delivery = null where id <> '{max(stored) if in_part else ''}'")
        self.deliver(day, keys | {min(stored)} if in_part else keys)
        read = self.model.read(self.source, day, self.tick())
        if self.project.run("--date", date_of(day), code={0, 3})["status"] == PUBLISHED:
            self.model.commit(read)
        before = self.project.rows("t", "id")
        if self.shape.source == DAILY:
            before = [it for it in before if any(it[0] in rows for at, rows in self.model.days.items() if at != day)]
        self.project.call("verify", "p", "--repair", code={0, 3})
        assert {*before} <= {*self.project.rows("t", "id")}
        self.full_refresh()
        verified(self.project)

    def catch_up(self):
        days = (1, 2, 3) if self.shape.source != CURSOR and "only_new" not in self.shape.source else (3,)
        return all(self.command(self.model.read(self.source, it, self.tick()), "--date", date_of(it)) for it in days)

    @precondition(lambda self: self.model.days and not self.not_in_place)
    @rule(loads=st.lists(st.tuples(DAYS, KEYS), min_size=1, max_size=2))
    def load_and_undo(self, loads):
        with taken_back(self, "source", "model", "shown", "ended", "reloaded", "changed"):
            for day, keys in loads:
                self.deliver(day, keys)
                self.command(self.model.read(self.source, day, self.tick()), "--date", date_of(day))
        self.runs = []  # what they have read is stale for some sources now, which `test_undo` covers
        if self.shape.model is models.NewFiles:  # a file that was waiting has been undone too, and is set aside
            for day, rows in self.model.read(self.source, 3, self.clock).deliveries.items():
                self.deliver(day, set(rows))

    def rows(self, day):
        """Those of the table, or of the file that a day writes."""
        if self.shape.writes_files:
            file = self.project.root / self.shape.output.removeprefix("file: ").strip("'").format(date=date_of(day))
            return [*csv.DictReader(file.read_text().splitlines())] if file.exists() else []
        return json.loads(self.project.call("sql", "select * from t", "--json").out) if self.shown else []

    def command(self, read, *arguments):
        record, expected = self.project.run(*arguments, code={0, 3}), self.model.outcome(read)
        if record["status"] == BLOCKED and self.model.may_block(read):
            return False
        assert record["status"] == expected
        self.settle(record["id"], read, expected)
        return True

    def load(self, run, read, crash):
        crashes = [*(CRASHES_IN_FILES if self.shape.writes_files else CRASHES_IN_TABLES).items()]
        expected = self.model.outcome(read)
        if self.shape.writes_files and read.is_committed:  # a path remembers only the run that wrote it last
            read.is_committed = self.model.read_at[read.day] == read.at
            is_due = self.not_in_place.get(read.day) is read and self.model.days[read.day].items() <= {
                *self.model.rows()
            }
            expected = PUBLISHED if is_due else self.model.outcome(read)
        if crash is None or expected != PUBLISHED or read.is_committed or self.model.may_block(read):
            try:
                outcome = load(run).outputs["t"].status
            except Refused:
                outcome = REFUSED
            except Blocked:
                assert self.model.may_block(read)
                return
            assert outcome.replace("skipped", UNCHANGED) == expected
            self.settle(run.id, read, expected)
            return
        moment, place = crashes[crash % len(crashes)]
        with crash_after(*place), pytest.raises(Crash):
            load(run)
        if moment == "before the copy":
            self.model.commit(read)
            self.not_in_place[read.day] = read
        elif moment not in BEFORE_COMMIT:
            self.settle(None, read, expected)

    def settle(self, run_id, read, outcome):
        if outcome == PUBLISHED:
            self.reloaded |= {read.day} & self.model.days.keys()
            self.model.commit(read)
            if run_id:  # one that died right after its commit has not told what it changed
                self.changed[date_of(read.day)] += len({*self.model.rows()} - {*self.shown})
            self.ended += [(run_id, read)] if run_id else []
        if outcome != REFUSED and self.model.days:
            self.shown, self.not_in_place = self.model.rows(), {}

    @invariant()
    def the_output_equals_the_model(self):
        if self.shape.writes_files:
            found = (csv.DictReader(file.read_text().splitlines()) for file in self.project.root.glob("out/*.csv"))
            assert sorted((row["id"], int(row["n"])) for rows in found for row in rows) == self.shown
        elif self.shown:
            total = sum(n for _, n in self.shown)
            found = self.project.rows("t", "id", "n", "(select n from total)")
            assert sorted((key, int(n), int(all_n)) for key, n, all_n in found) == [(*it, total) for it in self.shown]
        elif self.runs:
            states = self.runs[0][0].workspace.warehouse.survey(["t", "total"])
            assert not any(state.exists for state in states.values())

    def check_counts(self, job, published):
        flow = job.flows["t"]
        assert (count_name(job) == "published") == (self.shape.model in (models.EachDay, models.NewFiles))
        if not self.shown:
            return
        if count_name(job) == "published":
            assert sum(published.values()) == len(self.shown)
            if flow.reach.delivers_windows and not self.shape.writes_files:
                assert published == Counter(day for (day,) in self.project.rows("t", "day"))
        elif self.shape.source == CURSOR:
            assert published == +self.changed
        elif self.shape.model is models.NewestDay:
            assert published[date_of(max(self.model.days))] == len(self.shown)
        else:
            for day, rows in self.model.days.items():
                # A day that is picked from a snapshot keeps the keys that a later load of it lacks.
                is_exact = self.shape.source == DAILY or day not in self.reloaded
                assert published.get(date_of(day), 0) in ([len(rows)] if is_exact else range(len(rows) + 1))

    @invariant()
    def the_state_agrees_with_the_table(self):
        if self.not_in_place:
            return
        job = Project.find(self.project.root).job("p")
        state = State.read(job, Connections())
        flow, published = job.flows["t"], {day.window.id: day.published for day in state.days if day.published}
        assert not state.history.ledger_problem
        assert (state.newest is not None) == bool(self.shown) or self.shape.writes_files
        latest = {it.window.id: it for it in reversed(state.history.records) if it.status is not Status.RUNNING}
        if all(it.status.good for it in latest.values()):
            # A run that was told what to read has not looked at what is new, and so makes up for no plain one.
            was_told = flow.reach.feed.incremental and any(it.asked.redo or it.asked.files for it in latest.values())
            assert state.tone != "bad" or was_told, state.findings
        elif job.every_window_counts:
            failed = {window for window, it in latest.items() if not it.status.good}
            # A date that is apart from all data, and gave no rows, counts as typed by mistake.
            mistyped = {it for it in failed if it == date_of(1) and {*self.model.days} == {3} and not latest[it].read}
            assert failed - mistyped <= {it.run.window.id for it in state.findings if it.tone == "bad"} <= failed
        self.check_counts(job, published)
        read = {day.window.id: day.read for day in state.days if day.read and day.loads}
        if self.shape.source == DAILY and flow.keeps_each_window:
            assert read == {date_of(day): len(rows) for day, rows in self.model.days.items()}
        elif flow.reach.delivers_files:
            assert read == published
        if flow.keeps_each_window and flow.reach.delivers_windows and not self.shape.writes_files:
            held = set(map(date_of, self.model.days))
            gaps = {window.id for gap in state.history.gaps for window in job.calendar.within(gap)}
            assert gaps == ({date_of(2)} if held == {date_of(1), date_of(3)} else set())


@pytest.mark.parametrize(
    ("warehouse", "shape"),
    [
        (it, name)
        for name, shape in SHAPES.items()
        for it in (["files"] if shape.writes_files else ["duckdb", "postgres"])
    ],
)
def test_the_output_equals_the_model(request, warehouse, shape):
    server = request.getfixturevalue("postgres_server") if warehouse == "postgres" else None
    run_machine(lambda: Pipeline(SHAPES[shape], server), steps=14, quick_steps=5)


def test_a_window_that_has_lost_a_row_and_its_marks_keeps_the_row_in_a_repair():
    machine = Pipeline(SHAPES["picked_merge"], None)
    with machine.cleanup:
        machine.first_deliveries(2)
        machine.run_with_a_stand_in(3, {"c"})
        machine.lose_the_deliveries_and_repair(3, {"a", "b"}, in_part=False)


@pytest.mark.parametrize("shape", ["append", "window", "merge", "cursor", "picked_merge"])
def test_so_it_does_on_the_ways_for_large_tables(postgres_server, shape):
    """A few random examples may never load into a table that has rows."""
    machine = Pipeline(SHAPES[shape], postgres_server)
    with machine.cleanup, as_if_large():
        machine.first_deliveries(None)
        for day, keys in ((1, None), (2, {"a", "c"}), (2, {"b", "c"})):
            machine.run_through(day, keys, None)
        machine.the_output_equals_the_model()
        machine.load_and_undo([(3, {"a"})])
        machine.the_output_equals_the_model()


def test_a_failure_of_an_early_day_that_had_rows_outlasts_the_next_run():
    machine = Pipeline(SHAPES["window"], None)
    with machine.cleanup:
        machine.first_deliveries(loaded=3)
        machine.stage(day=1, crash_in=validate)
        machine.run_through(3, {"c"}, None)
        assert [it.run.window.id for it in machine.state().findings if it.tone == "bad"] == [date_of(1)]
