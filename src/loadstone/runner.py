"""Runs a pipeline's steps one after another in this process."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from dataclasses import field
from datetime import UTC, date, datetime
from functools import cached_property
from pathlib import Path

from loadstone.errors import Invalid, LoadstoneError
from loadstone.frozen import frozen
from loadstone.meter import Meter
from loadstone.records import RunRecord, Status
from loadstone.report.chain import Chain
from loadstone.spec.pipeline import Pipeline
from loadstone.spec.project import Job, Project
from loadstone.steps.begin import Gate, begin, opening_record
from loadstone.steps.extract import extract
from loadstone.steps.load import load_together
from loadstone.steps.lookahead import Lookahead, Turn
from loadstone.steps.then import run_then
from loadstone.steps.transform import transform
from loadstone.steps.validate import validate
from loadstone.windows import Window
from loadstone.workspace.manifests import LOAD, Manifest, Request, Transformed
from loadstone.workspace.processes import pulsing
from loadstone.workspace.retention import clean_store
from loadstone.workspace.run import Run, Surveys, plainly
from loadstone.workspace.store import new_run_id
from loadstone.workspace.workspace import Workspace


def run(
    pipeline: str | Pipeline, *, project: Path | str = ".", date: date | None = None, dry_run: bool = False
) -> RunRecord:
    """Run a pipeline, given by its name or built in Python, with the same connections as `loadstone run`.

    A wrong pipeline raises `loadstone.errors.Invalid`. How the run ended is in the record's `status`.
    """
    workspace = Workspace.open(Project.find(project), pipeline)
    request = Request(window=workspace.job.calendar.pick(date, datetime.now(UTC)), dry_run=dry_run)
    return Runner(workspace).run(request)


@frozen
class Runner:
    workspace: Workspace
    on_step: Callable[[Window, str], None] = lambda window, step: None
    """Is told what is about to happen."""
    meter: Meter = field(default_factory=Meter)
    admit: Gate | None = None
    """Takes the place of a look at the upstreams."""

    @property
    def job(self) -> Job:
        return self.workspace.job

    @cached_property
    def _chain(self) -> Chain:
        """One look at the upstreams serves all windows of a backfill."""
        return Chain.for_a_run(self.workspace)

    def run(self, request: Request) -> RunRecord:
        [record] = self.run_together([request])
        return record

    def run_each(self, requests: Iterable[Request]) -> list[RunRecord]:
        """It goes on past a bad window."""
        records, runs = [], list[Run]()
        with closing(self._lookahead(requests)) as turns, _pulsing(runs):
            for turn in turns.staying_connected():
                records += self._run([turn], turns, runs)
                runs.clear()
                if records[-1].exit_code == Invalid.exit_code:
                    break  # the pipeline is as wrong for every other window
        return records

    def run_together(self, requests: Iterable[Request]) -> list[RunRecord]:
        """Stage each window, and publish them all or none. If none, the last record has the cause."""
        runs: list[Run] = []
        with closing(self._lookahead(requests)) as turns, _pulsing(runs):
            return self._run(turns, turns, runs)

    def _lookahead(self, requests: Iterable[Request]) -> Lookahead:
        return Lookahead(self.workspace, requests, Runner(self.workspace, admit=self.admit)._stage)

    def _run(self, turns: Iterable[Turn], lookahead: Lookahead, runs: list[Run]) -> list[RunRecord]:
        """It adds each run to `runs` as it begins."""
        refreshed: dict[tuple[str, str], list[str]] = {}
        surveys: Surveys = {}
        try:
            with ExitStack() as until_loaded:
                with _removed_if_interrupted(runs, lookahead):
                    for turn in turns:
                        request, ahead = turn.request, turn.staging
                        run_id = ahead.run.id if ahead else new_run_id()
                        runs.append(Run(self.workspace, run_id, self.meter, refreshed, surveys, until_loaded))
                        if ahead:
                            self.on_step(request.window, "reading")
                        if not (ahead and ahead.take_over()):
                            _note_files(refreshed, self._stage(runs[-1], request))
                            lookahead.start(surveys)
                    self.on_step(request.window, "loading")
                records = load_together(runs)
                until_loaded.close()
                for index in range(0 if request.dry_run else len(self.job.pipeline.then)):
                    self.on_step(request.window, f"running `then` step {index + 1}")
                    records[-1] = run_then(runs[-1], index)
        except (LoadstoneError, OSError) as error:
            return [self._failure(runs, request, plainly(error))]
        return records

    def _stage(self, run: Run, request: Request) -> Transformed:
        self.on_step(request.window, "reading the ledger")
        begin(run, request, self.admit or self._chain.admit)
        for name in self.job.pipeline.readings:
            self.on_step(request.window, f"reading {name}")
            extract(run, name)
        self.on_step(request.window, "validating")
        validate(run)
        self.on_step(request.window, "transforming")
        return transform(run)

    def _failure(self, runs: list[Run], request: Request, error: LoadstoneError) -> RunRecord:
        """The record of the run that failed, also when the store cannot give one."""
        for earlier in runs[:-1]:
            if earlier.manifest(LOAD, Manifest) is None:
                earlier.fail(LOAD, error)
        record = opening_record(runs[-1], request)
        with suppress(OSError, LoadstoneError):
            record = runs[-1].store.record(runs[-1].id)
            clean_store(runs[-1].store, self.job)
        return record if record.exit_code else record.ended_by(error)


def _note_files(refreshed: dict[tuple[str, str], list[str]], transformed: Transformed) -> None:
    for output, staged in transformed.staged.items():
        for arrival in staged.intake.arrivals if staged.intake else ():
            for mark in arrival.marks:
                refreshed.setdefault((output, mark), []).append(arrival.path)


def _pulsing(runs: list[Run]) -> AbstractContextManager[None]:
    """In the newest of them. The list may be emptied at any time."""
    return pulsing(lambda: next((it.folder for it in runs[-1:]), None))


@contextmanager
def _removed_if_interrupted(runs: list[Run], lookahead: Lookahead) -> Iterator[None]:
    """Until the load, so that none of them passes for killed. A run that was stopped in a step has recorded that."""
    try:
        yield
    except KeyboardInterrupt:
        lookahead.close()  # a thread may still be writing to the last
        for run in runs:
            with suppress(OSError, LoadstoneError):
                if (record := run.store.find(run.id)) and record.status is Status.RUNNING:
                    run.store.runs.remove(run.id)
        raise
