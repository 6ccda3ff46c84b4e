"""A project: a folder with pipelines/ in it."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from loadstone import settings, sql_settings
from loadstone.errors import Invalid, Problem, suggest
from loadstone.frozen import frozen
from loadstone.hash_key import HASH_KEY
from loadstone.masking import remember_own_names
from loadstone.spec import key_lineage
from loadstone.spec.document import Document, read_document
from loadstone.spec.lineage import Flow, trace
from loadstone.spec.marked_columns import Marks
from loadstone.spec.outputs import Kind
from loadstone.spec.pipeline import Pipeline, Settings
from loadstone.spec.reach import Feed
from loadstone.spec.recipe import recipes_of
from loadstone.spec.references import resolve
from loadstone.spec.rules import Rules
from loadstone.spec.upstreams import Upstreams
from loadstone.spec.validation import validate
from loadstone.windows import Calendar

PIPELINES = "pipelines"
SETTINGS = "loadstone.yaml"
STATE = ".loadstone"


@frozen
class Job:
    """A pipeline that has passed `lint`, in its project."""

    project: "Project"
    pipeline: Pipeline
    flows: dict[str, Flow]
    calendar: Calendar
    document: Document
    ancestor_names: list[str]
    """The pipelines that it runs after, and those that they run after in turn, each before its followers."""

    @property
    def name(self) -> str:
        return self.pipeline.name

    @property
    def loads_tables(self) -> bool:
        return bool(self.pipeline.mirror) or any(flow.output.loads_table for flow in self.flows.values())

    @property
    def every_window_counts(self) -> bool:
        """Whether a window that is missed must be caught up."""
        return any(flow.keeps_each_window for flow in self.flows.values())

    @cached_property
    def ancestors(self) -> dict[str, "Job"]:
        """Raises Invalid if one of them is wrong."""
        return {name: self.project.job(name) for name in self.ancestor_names}

    def writers_of(self, target: str) -> list[Flow]:
        """The published outputs that have this `Flow.target`."""
        return self._writers.get(target, [])

    @cached_property
    def _writers(self) -> dict[str, list[Flow]]:
        found: dict[str, list[Flow]] = {}
        for flow in (it for it in self.flows.values() if it.output.publish):
            found.setdefault(flow.target, []).append(flow)
        return found

    def key_trace(self, flow: Flow, key: Sequence[str]) -> key_lineage.KeyTrace:
        return key_lineage.key_trace(key, flow, self.pipeline, self.flows, self.project.pipelines_folder)

    def builders_of(self, flow: Flow) -> list[Flow]:
        return key_lineage.builders_of(flow, self.flows)

    def listed_key(self, flow: Flow) -> tuple[str, list[str]] | None:
        """For `delete_missing` on a cursor: the source that lists its keys, and its column for each of the key's."""
        if not (flow.output.delete_missing and flow.reach.feed is Feed.CURSOR):
            return None
        sources = self.pipeline.sources
        source = next(it for it in map(self.pipeline.outermost, flow.sources) if sources[it].feed is Feed.CURSOR)
        columns = self.copied_columns(flow, flow.output.key, source)
        return (source, columns) if columns else None

    def copied_columns(self, flow: Flow, names: Iterable[str], source: str) -> list[str]:
        """A source's lower-case column for each of these of an output. Empty unless all are plain copies."""
        origins = [key_lineage.copied_from(name, flow.name, self.pipeline, self.flows) for name in names]
        columns = [it[1] for it in origins if it and it[0] == source]
        return columns if len(columns) == len(origins) else []

    def recipes(self) -> dict[str, str]:
        """For each published output, a digest of all that decides its rows, as the files are now."""
        return recipes_of(self.pipeline, self.flows, self.project.pipelines_folder)

    @property
    def hashes(self) -> bool:
        mirror = self.pipeline.mirror
        return mirror.hashes if mirror else any(source.hashed_columns for source in self.pipeline.sources.values())

    @cached_property
    def hashed(self) -> dict[str, Marks]:
        """The columns that derive from `hash` ones, by what those are hashed as."""

        def marks(kind: str) -> Marks:
            return Marks(self.pipeline, self.flows, lambda column: column.hashed_as == kind)

        kinds = {column.hashed_as for source in self.pipeline.sources.values() for column in source.columns.values()}
        return {kind: marks(kind) for kind in sorted(filter(None, kinds))}

    @property
    def unset_in_sql(self) -> list[str]:
        """The settings that its SQL and its `hash` columns need, and that have no value here."""
        queries = [sql for source in self.pipeline.sources.values() for sql in source.all_sql]
        queries += [it.where for it in self.pipeline.mirror.rules.values() if it.where] if self.pipeline.mirror else []
        for it in self.pipeline.outputs.values():
            queries += filter(None, [it.sql, it.warehouse_sql, it.when, it.delete_when])
            queries += filter(None, (check.sql for check in it.checks.values()))
        unset = [name for sql in queries for name, value in sql_settings.values_in(sql).items() if value is None]
        return unset + ([HASH_KEY] if self.hashes and not settings.find(HASH_KEY) else [])

    def flows_of(self, *kinds: Kind) -> list[Flow]:
        return [flow for flow in self.flows.values() if flow.output.kind in kinds]

    def where(self, *path: str | int) -> str:
        """The file and line of a key."""
        return self.document.problem(path, "").where


@frozen
class Project:
    root: Path

    @classmethod
    def find(cls, start: Path | str = ".") -> "Project":
        """The project that holds a file or folder. Its .env fills in what the environment lacks."""
        start = Path(start).resolve()
        for folder in (start, *start.parents):
            if (folder / PIPELINES).is_dir():
                settings.load(folder / ".env")
                return cls(folder)
        hint = "Go to a project's folder, or make one with `loadstone init`."
        raise Invalid(f"There is no {PIPELINES}/ folder in or above {start}.", hint=hint)

    @property
    def pipelines_folder(self) -> Path:
        return self.root / PIPELINES

    @property
    def state_folder(self) -> Path:
        return self.root / STATE

    @cached_property
    def settings(self) -> Settings:
        if not (self.root / SETTINGS).is_file():
            return Settings()
        document = read_document(self.root / SETTINGS, SETTINGS)
        return validate(Settings, document, document.data)

    def pipeline_files(self) -> dict[str, Path]:
        """The pipeline files, by name."""
        found = sorted(each for each in self.pipelines_folder.iterdir() if each.suffix.lower() in (".yaml", ".yml"))
        return {path.stem: path for path in found if not path.name.startswith((".", "~"))}

    def job(self, pipeline: str | Pipeline) -> Job:
        """Read and check one pipeline, given by its name or built in Python. Raises Invalid with all its problems."""
        model, document = self._read(pipeline) if isinstance(pipeline, str) else (pipeline, Document(pipeline.name))
        model = resolve(self._with_defaults(model), self.pipelines_folder, document)
        remember_own_names([model.name, *model.sources, *model.outputs])
        settings.remember_those_in(repr(model))
        upstreams = self._upstreams(model, document)
        calendar = upstreams.calendar
        job = Job(self, model, trace(model, self.pipelines_folder, calendar), calendar, document, upstreams.names)
        if problems := Rules(job).problems():
            raise Invalid(*problems)
        return job

    def texts_that_say(self, *words: str) -> dict[str, str]:
        """The text of each pipeline's file that has one of the words, which is found without parsing any."""
        found = {}
        for name, file in self.pipeline_files().items():
            with suppress(OSError):
                found[name] = file.read_text("utf-8", errors="replace")
        return {name: text for name, text in found.items() if any(it in text for it in words)}

    def jobs_that_say(self, *words: str) -> list[Job]:
        """Those of them that are right."""
        found = []
        for name in self.texts_that_say(*words):
            with suppress(Invalid):
                found.append(self.job(name))
        return found

    def followers(self, name: str) -> list[Job]:
        """All that come after a pipeline, each after its upstreams. Raises Invalid if one is wrong, or may be."""
        jobs, problems = self.lint()
        found = [job for job in jobs.values() if name in job.ancestor_names]
        names = "|".join(re.escape(each) for each in [name, *(job.name for job in found)])
        for broken, file in self.pipeline_files().items():
            if broken in problems and re.search(rf"(?s)\bafter\W*:.*\b({names})\b", file.read_text(errors="replace")):
                raise Invalid(*problems[broken])
        return sorted(found, key=lambda job: len(job.ancestor_names))

    def lint(self) -> tuple[dict[str, Job], dict[str, list[Problem]]]:
        """The pipelines that are right, and the problems of the others."""
        jobs: dict[str, Job] = {}
        problems: dict[str, list[Problem]] = {}
        for name in self.pipeline_files():
            try:
                jobs[name] = self.job(name)
            except Invalid as error:
                problems[name] = error.problems
        problems |= contested_targets(jobs.values())
        return {name: job for name, job in jobs.items() if name not in problems}, problems

    def _read(self, name: str) -> tuple[Pipeline, Document]:
        files = self.pipeline_files()
        path = files.get(name) or files.get(Path(name).stem if name.endswith((".yaml", ".yml")) else name)
        if path is None:
            hint = suggest(name, files) or "Make one with `loadstone add FILE`."
            raise Invalid(f"There is no pipeline `{name}` in {PIPELINES}/.", hint=hint)
        document = read_document(path, f"{PIPELINES}/{path.name}")
        if path.suffix == ".yml" and path.with_suffix(".yaml").exists():
            raise Invalid(document.problem((), f"{path.stem}.yaml has the same name.", "Remove or rename one."))
        if not isinstance(document.data, dict):
            raise Invalid(document.problem((), "This is no pipeline.", "Give it the keys `sources` and `outputs`."))
        if "name" in document.data:
            raise Invalid(document.problem(["name"], "A pipeline is named by its file.", "Remove `name`."))
        return validate(Pipeline, document, {**document.data, "name": path.stem}), document

    def _with_defaults(self, pipeline: Pipeline) -> Pipeline:
        defaults = self.settings.defaults
        inherited = defaults.model_fields_set - pipeline.model_fields_set
        return pipeline.model_copy(update={key: getattr(defaults, key) for key in inherited})

    def _upstreams(self, pipeline: Pipeline, document: Document) -> Upstreams:
        return Upstreams(pipeline, document, lambda name: self._with_defaults(self._read(name)[0]))


def contested_targets(jobs: Iterable[Job]) -> dict[str, list[Problem]]:
    """The problem of each pipeline that writes what an earlier one writes."""
    owners: dict[tuple[str, str], str] = {}
    problems: dict[str, list[Problem]] = {}
    for job in jobs:
        for flow in (each for each in job.flows.values() if each.output.publish):
            connection = "" if flow.output.file else job.pipeline.to
            owner = owners.setdefault((connection, flow.target), job.name)
            if owner != job.name:
                message = f"The pipelines `{owner}` and `{job.name}` both write {flow.target}."
                hint = "Give each its own `table`, and join them in a third with `warehouse_sql`."
                problems.setdefault(job.name, []).append(job.document.problem(("outputs", flow.name), message, hint))
    return problems
