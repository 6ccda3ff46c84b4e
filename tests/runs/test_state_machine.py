"""Whatever the order of deliveries, reruns and crashes, the tables equal those of a plain model."""

import os
import tempfile
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from unittest.mock import patch

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from support.deliveries import APPEND, DAILY, MERGE, NEW_FILES, WINDOW, day, define
from support.project import ScratchProject
from support.staging import begun_run

from loadstone.destinations.sql.database import SqlDatabase
from loadstone.destinations.sql.ledger_table import LedgerTable
from loadstone.destinations.sql.publisher import Publisher
from loadstone.errors import Refused
from loadstone.steps.extract import extract
from loadstone.steps.load import load
from loadstone.steps.transform import transform
from loadstone.steps.validate import validate
from loadstone.workspace.run import Attempt, Run

SHAPES = {
    "append": (DAILY, APPEND),
    "window": (DAILY, WINDOW),
    "merge": (DAILY, MERGE),
    "replace": (DAILY, "mode: replace"),
    "only_new": (NEW_FILES + ", on_change: correction", APPEND),
}
CRASHES_IN_LOAD = {
    "after the first table": (Publisher, "apply"),
    "before the ledger": (LedgerTable, "amend"),
    "after the commit": (SqlDatabase, "publish"),
}
DAYS = st.integers(1, 3)
KEYS = st.sets(st.sampled_from("abc"), min_size=1)


class Crash(BaseException):
    pass


def crash_after(owner, method):
    real = getattr(owner, method)

    def crashing(*arguments, **options):
        real(*arguments, **options)
        raise Crash

    return patch.object(owner, method, crashing)


@dataclass
class Staged:
    run: Run
    number: int
    files: dict
    """What it read: the rows of each day."""
    read_at: int
    ledger: dict = field(default_factory=dict)
    """For `only_new`, what the table held of those days."""
    committed: bool = False


class Model:
    """A table that knows nothing of transactions."""

    def __init__(self, shape):
        self.shape, self.days, self.read_at, self.merged = shape, {}, {}, {}

    def load(self, staged):
        """Gives what `load` must say."""
        if staged.committed or (
            all(self.days.get(it) == rows for it, rows in staged.files.items()) and self.shape == "only_new"
        ):
            return "unchanged"
        if self.shape == "replace" and staged.number < max(self.days, default=0):
            return "unchanged"
        if self.shape == "only_new" and any(self.days.get(it) != staged.ledger.get(it) for it in staged.files):
            return "refused"
        if any(self.read_at.get(it, 0) > staged.read_at for it in staged.files):
            return "refused"
        return "published"

    def commit(self, staged):
        staged.committed = True
        for number, rows in staged.files.items():
            self.days[number], self.read_at[number] = rows, staged.read_at
            self.merged |= {key: (number, n) for key, n in rows.items() if number >= self.merged.get(key, (0,))[0]}

    def rows(self):
        if self.shape == "merge":
            return sorted((key, n) for key, (_, n) in self.merged.items())
        days = [max(self.days)] if self.shape == "replace" else self.days
        return sorted(row for number in days for row in self.days[number].items())


class Pipeline(RuleBasedStateMachine):
    def __init__(self, shape, server):
        super().__init__()
        self.cleanup = ExitStack()
        self.cleanup.enter_context(patch.dict("os.environ"))
        self.project = ScratchProject(Path(self.cleanup.enter_context(tempfile.TemporaryDirectory())))
        if server:
            self.project.connect("warehouse", self.cleanup.enter_context(server.database()))
        define(self.project, *SHAPES[shape], more="total: {warehouse_sql: select sum(n) as n from t}")
        self.model, self.files, self.runs, self.clock = Model(shape), {}, [], 0

    def teardown(self):
        self.cleanup.close()

    @initialize()
    def first_files(self):
        for number in (1, 2, 3):
            self.deliver(number, {"a", "b"})

    @rule(number=DAYS, keys=KEYS)
    def deliver(self, number, keys):
        self.clock += 1
        self.files[number] = dict.fromkeys(sorted(keys), self.clock)
        day(self.project, number, *(f"{key}={n}" for key, n in self.files[number].items()))

    @rule(number=DAYS, crash_in=st.sampled_from([None, extract, validate, transform]))
    def stage(self, number, crash_in):
        self.clock += 1
        run, held = begun_run(self.project, f"2026-03-0{number}"), dict(self.model.days)
        for step, *arguments in ((extract, "s"), (validate,), (transform,)):
            if step is crash_in:
                with crash_after(Attempt, "needs"), pytest.raises(Crash):
                    step(run, *arguments)
                with pytest.raises(Refused):
                    load(run)
            step(run, *arguments)
        new = {it: rows for it, rows in self.files.items() if held.get(it) != rows}
        files = new if self.model.shape == "only_new" else {number: self.files[number]}
        self.runs.append(Staged(run, number, files, self.clock, held))

    @precondition(lambda self: self.runs)
    @rule(data=st.data(), crash=st.sampled_from([None, None, *CRASHES_IN_LOAD]))
    def load_any_run(self, data, crash):
        self.load(data.draw(st.sampled_from(range(len(self.runs)))), crash)

    @rule(number=DAYS, keys=st.none() | KEYS, crash=st.sampled_from([None, None, *CRASHES_IN_LOAD]))
    def run_through(self, number, keys, crash):
        if keys:
            self.deliver(number, keys)
        self.stage(number, None)
        self.load(-1, crash)

    def load(self, index, crash):
        staged = self.runs[index]
        expected = self.model.load(staged)
        if crash and expected == "published":
            with crash_after(*CRASHES_IN_LOAD[crash]), pytest.raises(Crash):
                load(staged.run)
        else:
            outcome = "refused"
            with suppress(Refused):
                outcome = load(staged.run).outputs["t"].status
            assert outcome.replace("skipped", "unchanged") == expected
        if expected == "published" and crash in (None, "after the commit"):
            self.model.commit(staged)

    @invariant()
    def tables_equal_the_model(self):
        if not self.runs:
            return
        destination = self.runs[0].run.workspace.warehouse
        if not self.model.days:
            assert not any(state.exists for state in destination.survey(["t", "total"]).values())
            return
        with destination.query("select id, n, (select n from total) from t") as result:
            rows = sorted(result.rows)
        assert [row[:2] for row in rows] == self.model.rows()
        assert rows[0][2] == sum(n for _, n in self.model.rows())


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("warehouse", ["duckdb", "postgres"])
def test_the_tables_equal_the_model(request, warehouse, shape):
    server = request.getfixturevalue("postgres_server") if warehouse == "postgres" else None
    examples = int(os.environ.get("STATE_MACHINE_EXAMPLES", 3))
    limits = settings(
        max_examples=examples,
        stateful_step_count=14,
        derandomize=True,
        deadline=None,
        suppress_health_check=HealthCheck,
    )
    run_state_machine_as_test(lambda: Pipeline(shape, server), settings=limits)
