"""A test file, tests/NAME.yaml, and what `lint` refuses in it."""

import os
from collections.abc import Container, Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, NonNegativeInt

from loadstone.errors import Invalid, Problem, suggest
from loadstone.frozen import frozen
from loadstone.spec import templates
from loadstone.spec.columns import ColumnType
from loadstone.spec.document import Document, Finding, KeyPath, read_document
from loadstone.spec.lineage import Flow
from loadstone.spec.project import Job, Project
from loadstone.spec.source import BaseSource
from loadstone.spec.validation import validate
from loadstone.spec.values import Model, Names
from loadstone.spec.within import PARENT, header_for
from loadstone.trials.values import Row, as_text
from loadstone.windows import Window, parse_moment

TESTS = "tests"
Text = Annotated[str, BeforeValidator(as_text)]


class TypedRows(Model):
    """A table whose rows alone would not show its columns, their types or its key."""

    columns: dict[str, ColumnType] = {}
    key: Names | None = None
    rows: Any = []


class TrialRun(Model):
    """One run of a test in tests/NAME.yaml."""

    date: Text | None = None
    """A day or a time in the run's window. The default is the latest closed one."""
    given: dict[str, Any] = {}
    """What each source, or each table of a mirror, holds: rows or the path of a file."""
    tables: dict[str, Any] = {}
    """The other tables that `warehouse_sql` reads: rows, the path of a file, or `{columns, rows}`."""
    settings: dict[str, Text] = {}
    """Values for `${NAME}`, from this run on."""
    expect: dict[str, list[Row]] = {}
    """All rows of an output or a table after the run, in any order, in the columns named."""
    status: Literal["published", "unchanged", "blocked", "failed"] | None = None
    """How the run ends. The default is either of the first two."""
    rejected: NonNegativeInt | dict[str, NonNegativeInt] | None = None
    """How many rows the run rejects: in all, or by source."""
    says: Text | None = None
    """Words that one of the run's errors or warnings must have."""

    @property
    def asserts_something(self) -> bool:
        return bool(self.expect or self.status or self.says) or self.rejected not in (None, {})

    def window(self, job: Job) -> Window:
        return job.calendar.pick(parse_moment(self.date) if self.date else None, datetime.now(UTC))


@frozen
class WrittenRun:
    run: TrialRun
    document: Document


@frozen
class Script:
    """One test."""

    job: Job
    name: str
    runs: list[WrittenRun]


class _Section(Document):
    """A part of a document, where its paths start."""

    def __init__(self, whole: Document, start: KeyPath, data: Any) -> None:
        super().__init__(whole.name, data, whole.lines)
        self._whole, self._start = whole, start

    def problem(self, path: Sequence[str | int], message: str, hint: str = "") -> Problem:
        return self._whole.problem((*self._start, *path), message, hint)


def _files(project: Project) -> list[Path]:
    found = sorted((project.root / TESTS).glob("[!.~]*"))
    return [path for path in found if path.suffix.lower() in (".yaml", ".yml")]


def scripts_of(project: Project, name: str | None = None) -> list[Script]:
    """The tests of one pipeline, or of all. Raises Invalid with the problems of all their files."""
    files = _files(project)
    if name:
        name = project.job(name).name
        if not (files := [it for it in files if it.stem == name]):
            raise Invalid(f"`{name}` has no tests.", hint=f"Write them in {TESTS}/{name}.yaml.")
    scripts, problems = _read_all(project, files)
    if problems:
        raise Invalid(*problems)
    return scripts


def problems_in_tests(project: Project, broken: Container[str]) -> list[Problem]:
    """The tests of a `broken` pipeline cannot be checked."""
    return _read_all(project, [it for it in _files(project) if it.stem not in broken])[1]


def _read_all(project: Project, files: list[Path]) -> tuple[list[Script], list[Problem]]:
    scripts, problems = [], []
    for file in files:
        try:
            scripts += _read(project, file)
        except Invalid as error:
            problems += error.problems
    return scripts, problems


def _read(project: Project, file: Path) -> list[Script]:
    document, pipelines = read_document(file, f"{TESTS}/{file.name}"), project.pipeline_files()
    if file.stem not in pipelines:
        hint = f"{suggest(file.stem, pipelines)} Move a file that holds no tests into a folder below {TESTS}/."
        raise Invalid(document.problem((), f"There is no pipeline `{file.stem}` to test.", hint.strip()))
    if not (document.data and isinstance(document.data, dict)):
        raise Invalid(document.problem((), "This file has no tests.", "Give each a name, and under it a list of runs."))
    job, scripts, problems = project.job(file.stem), [], []
    for name, runs in document.data.items():
        if not (runs and isinstance(runs, list) and all(isinstance(it, dict) for it in runs)):
            problems.append(document.problem([name], f"`{name}` is no list of runs.", "Start each with `- given:`."))
            continue
        written = []
        for index, run in enumerate(runs):
            try:
                written.append(checked(job, _Section(document, (name, index), run)))
            except Invalid as error:
                problems += error.problems
        if len(written) == len(runs) and not any(it.run.asserts_something for it in written):
            hint = "Give one of its runs `expect`, `status` or `rejected`."
            problems.append(document.problem([name], f"`{name}` asserts nothing.", hint))
        scripts.append(Script(job, name, written))
    if problems:
        raise Invalid(*problems)
    return scripts


def checked(job: Job, document: Document) -> WrittenRun:
    """The run that a document's data describes. Raises Invalid."""
    run = validate(TrialRun, document, document.data)
    problems = [document.problem(*finding) for finding in _objections(job, run)]
    tables: dict[KeyPath, Any] = {("tables", name): it for name, it in run.tables.items()}
    tables |= {("given", name): it for name, it in run.given.items() if job.pipeline.mirror}
    for path, table in tables.items():
        if isinstance(table, dict):
            table, path = validate(TypedRows, _Section(document, path, table), table).rows, (*path, "rows")
        problems += (document.problem(*finding) for finding in _of_rows(job, path, table))
    if problems:
        raise Invalid(*problems)
    return WrittenRun(run, document)


def flow_named(job: Job, name: str) -> Flow | None:
    """By the output's name, or else by its table's as the pipeline writes it."""
    return job.flows.get(name) or next((it for it in job.flows.values() if it.target == name.lower()), None)


def parent_fields(source: BaseSource, row: Row) -> dict[str, str]:
    """The keys of a row `within` another source that tell its parent, each with the header of that field."""
    columns = {name: column.from_ or "" for name, column in source.columns.items()}
    headers = {key: header_for(key) if key.startswith(PARENT) else columns.get(key, "") for key in row}
    return {key: header for key, header in headers.items() if header in source.nesting.taken}


def _objections(job: Job, run: TrialRun) -> Iterator[Finding]:
    try:
        run.window(job)
    except Invalid as error:
        yield from ((("date",), it.message, it.hint) for it in error.problems)
    sources, mirror = job.pipeline.sources, job.pipeline.mirror
    for key, names in (
        ("given", {} if mirror else run.given),
        ("rejected", run.rejected if isinstance(run.rejected, dict) else {}),
    ):
        for name in (it for it in names if it not in sources):
            hint = suggest(name, sources) or "What `warehouse_sql` reads goes under `tables`."
            yield (key, name), f"`{job.name}` has no source `{name}`.", hint
    for name, given in run.given.items():
        yield from _of_given(job, name, given) if name in sources else ()
    for name in run.expect:
        if not ((flow := flow_named(job, name)) or mirror):  # only a run knows a mirror's tables
            yield ("expect", name), f"`{job.name}` has no output `{name}`.", suggest(name, job.flows)
        elif flow and not flow.output.publish:
            yield ("expect", name), f"`{name}` is not published.", "Expect the rows of an output that reads it."
    for name in run.tables:
        if any(it.output.loads_table and it.target == name.lower() for it in job.flows.values()):
            yield ("tables", name), f"`{job.name}` loads {name} itself.", "Fill it by an earlier run, with `given`."


def _of_given(job: Job, name: str, given: Any) -> Iterator[Finding]:
    source, path = job.pipeline.sources[name], ("given", name)
    if isinstance(given, dict) and source.path:
        for file, content in given.items():
            yield from _of_rows(job, (*path, file), content)
        return
    if findings := list(_of_rows(job, path, given)):
        yield from findings
    elif source.parent_name and not isinstance(given, list):
        yield path, f"`{name}` is read within `{source.parent_name}`, so no file can take its place.", "Give rows."
    elif isinstance(given, list):
        in_path = templates.column_names(source.own_path or "")
        for index, row in enumerate(given):
            if source.parent_name and not parent_fields(source, row):
                fields = [PARENT + it.removesuffix(header_for(PARENT)) for it in source.nesting.taken]
                hint = f"Add `{fields[0]}`." if fields else f"Put it in its record of `{source.parent_name}`."
                yield (*path, index), "This row does not say which parent it belongs to.", hint
            for column in (it for it in in_path if row.get(it) is None):
                hint = "Add it, or give the rows under their file's path."
                yield (*path, index), f"This row has no `{column}`, which is part of its file's path.", hint


def _of_rows(job: Job, path: KeyPath, rows: Any) -> Iterator[Finding]:
    if isinstance(rows, str | os.PathLike):
        if not (job.project.root / rows).is_file():
            yield path, f"There is no file {rows}.", "Write its path from the project's folder, or give rows."
    elif not isinstance(rows, list):
        yield path, f"`{path[-1]}` needs rows or the path of a file.", "Write rows as [{id: 1}, {id: 2}], or as []."
    else:
        for index in (at for at, row in enumerate(rows) if not isinstance(row, dict)):
            yield (*path, index), "This is no row.", "Write it as {id: 1, name: Ada}."
