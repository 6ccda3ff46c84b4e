"""One test under way: its runs share a scratch warehouse and store."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from loadstone.destinations.files.formats import read_as_text
from loadstone.errors import Failed, Invalid, LoadstoneError, suggest
from loadstone.records import RunRecord
from loadstone.rows import engine
from loadstone.rows.staged import DELIVERY
from loadstone.runner import Runner
from loadstone.spec import templates
from loadstone.spec.document import Document
from loadstone.spec.project import Job
from loadstone.trials.expecting import wrong_ending, wrong_rows
from loadstone.trials.given import Given
from loadstone.trials.mirror import GivenDatabase, given_database
from loadstone.trials.scratch import (
    OnlyConnections,
    ProjectOnTrial,
    WorkspaceOnTrial,
    in_environment,
    stand_in_settings,
)
from loadstone.trials.script import Script, WrittenRun, checked, flow_named
from loadstone.trials.tables import Tables
from loadstone.trials.values import Row, as_time, from_text
from loadstone.trials.warehouse import Confined, scratch_warehouse
from loadstone.windows import Window
from loadstone.workspace.manifests import Request
from loadstone.workspace.workspace import connections_of


class Mismatch(Failed, AssertionError):
    """A run did not do what its test expects."""

    def __str__(self) -> str:
        return "\n".join(line for it in self.problems for line in (str(it), *(f"  {row}" for row in it.rows)))


class Trial:
    def __init__(self, job: Job, folder: Path, warehouse: Confined, database: GivenDatabase | None) -> None:
        pipeline = job.pipeline.model_copy(update={"then": []})
        self._job = replace(job, project=ProjectOnTrial(job.project.root, job.project, folder), pipeline=pipeline)
        self._given, self._warehouse = Given(self._job, folder), warehouse
        self._settings = stand_in_settings(job)
        self._tables = Tables(warehouse, job.project.root, folder)
        self._database = database
        self._window: Window | None = None

    def run(self, **keys: Any) -> RunRecord:
        """One run, with the keys that it would have in a test file. Raises an AssertionError if it differs."""
        return self.play(checked(self._job, Document(f"a run of {self._job.name}", keys)))

    def rows(self, output: str) -> list[Row]:
        """All rows of an output's table, or of its file for the last run's window."""
        with in_environment(self._settings):
            columns, rows = self._stored(output)
        return [{name: it for name, it in zip(columns, row, strict=True) if name != DELIVERY} for row in rows]

    def play(self, written: WrittenRun) -> RunRecord:
        run, job = written.run, self._job
        self._settings |= run.settings
        self._window = run.window(job)
        with in_environment(self._settings), engine.single_threaded():
            for name, table in run.tables.items():
                with _placed(written.document, "tables", name):
                    self._tables.fill(templates.render(name), table)
            self._give(written, self._window)
            record = Runner(self._workspace(), admit=lambda window: None).run(Request(window=self._window))
            if record.exit_code == Invalid.exit_code:
                raise Invalid(written.document.problem((), "This run cannot be made."), *record.problems)
            problems = [*wrong_ending(written, record)]
            for name in run.expect if record.status.good or not problems else ():
                with _placed(written.document, "expect", name):
                    problems += wrong_rows(job, written, name, *self._stored(name))
        if problems:
            raise Mismatch(*problems)
        return record

    def _give(self, written: WrittenRun, window: Window) -> None:
        if not self._database:
            self._given.take(written.run.given, window)
            return
        for name, table in written.run.given.items():
            with _placed(written.document, "given", name):
                self._database.fill(name, table)
        with _placed(written.document):
            pipeline = self._job.pipeline.model_copy(update={"mirror": self._database.mirror()})
        self._job = replace(self._job, pipeline=pipeline)

    def _workspace(self) -> WorkspaceOnTrial:
        """A new one each time, since a setting may have changed."""
        connections = OnlyConnections(own=(self._database.connection,) if self._database else ())
        return WorkspaceOnTrial(self._job, connections, self._given, self._warehouse, self._database)

    def _stored(self, name: str) -> tuple[list[str], Sequence[Sequence[Any]]]:
        if not (flow := flow_named(self._job, name)):
            if self._database:
                return self._warehouse.read(self._database.copy_of(name))
            raise Invalid(f"`{self._job.name}` has no output `{name}`.", hint=suggest(name, self._job.flows))
        if not flow.output.file:
            return self._warehouse.read(flow.table)
        place = self._workspace().file_destination.places[flow.name]
        if not (self._window and place.has_file(self._window)):
            return [], []
        file = place.location(self._window)
        with engine.session(self._job.pipeline.timezone) as session:
            sql, columns = read_as_text(session, flow.output, file.file_system.get(file.path, self._given.folder))
            texts = session.execute(sql).fetchall() if columns else []
        return columns, [*zip(*map(_typed, zip(*texts, strict=True)), strict=True)]


@contextmanager
def on_trial(job: Job, on: str | None = None) -> Iterator[Trial]:
    """`on` is the connection in whose database the tables are to be."""
    with (
        engine.scratch_folder() as folder,
        scratch_warehouse(job, connections_of(job.project), on) as tables,
        given_database(job, folder) as database,
    ):
        yield Trial(job, folder, tables, database)


def play(script: Script, on: str | None = None) -> None:
    """Raises Mismatch at the first run that differs."""
    with on_trial(script.job, on) as trial:
        for written in script.runs:
            trial.play(written)


def _typed(texts: Sequence[str | None]) -> Sequence[Any]:
    """A file's column, as numbers or times if all of it is."""
    if all(it is None or type(from_text(it)) not in (str, bool, type(None)) for it in texts):
        return [*map(from_text, texts)]
    return [*map(as_time, texts)] if all(it is None or as_time(it) for it in texts) else texts


@contextmanager
def _placed(document: Document, *path: str) -> Iterator[None]:
    try:
        yield
    except LoadstoneError as error:
        raise Invalid(*(document.problem(path, str(it)) for it in error.problems)) from None
