"""One run of a pipeline, as each of its steps sees it."""

import secrets
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar, cast

from loadstone.connections import Connections
from loadstone.errors import Blocked, Failed, LoadstoneError, Problem, Refused
from loadstone.frozen import frozen
from loadstone.hiding import hiding
from loadstone.ledger import Entry
from loadstone.masking import mask_all, mask_problem
from loadstone.meter import Meter
from loadstone.ports.publishing import TargetState
from loadstone.records import RunRecord
from loadstone.rows import engine
from loadstone.spec.outputs import Kind
from loadstone.spec.project import Job
from loadstone.spec.workers import is_many_files
from loadstone.storage.folder import Folder
from loadstone.user_code import RunContext
from loadstone.workspace import manifests
from loadstone.workspace.assembly import assembled
from loadstone.workspace.manifests import Begun, Manifest, Request, StagedAhead
from loadstone.workspace.personal import shown_difference, shown_problem, shown_rows, why_no_rows
from loadstone.workspace.store import Store, new_run_id
from loadstone.workspace.workspace import Workspace

M = TypeVar("M", bound=Manifest)
Earlier = TypeVar("Earlier", bound=Manifest)


class Survey(NamedTuple):
    states: Mapping[str, TargetState]
    is_whole: bool
    """Whether all deliveries were read."""
    admitted: dict[str, Entry]
    """By table, for the runs of a refresh: what the first has made of its state."""


Surveys = dict[Kind, Survey]
"""That of the tables, and that of the files."""


@frozen
class Run:
    workspace: Workspace
    id: str = field(default_factory=new_run_id)
    meter: Meter = field(default_factory=Meter, compare=False)
    refreshed: Mapping[tuple[str, str], list[str]] = field(default_factory=dict, compare=False)
    """In a full refresh, by output and mark: the paths of the `only_new` files that its earlier runs have staged."""
    surveys: Surveys | None = field(default=None, compare=False)
    """For runs that are staged together: what the first has read of the ledger serves them all."""
    until_loaded: ExitStack | None = field(default=None, compare=False)
    """If `load` follows in this process: keeps open what an earlier step has begun for it."""
    is_ahead: bool = field(default=False, compare=False)
    """Whether it is staged before its turn, and gets its record only then. It must end with `store_steps_ahead`."""

    @property
    def job(self) -> Job:
        return self.workspace.job

    @property
    def connections(self) -> Connections:
        return self.workspace.connections

    @property
    def store(self) -> Store:
        return self.workspace.store

    @cached_property
    def folder(self) -> Folder:
        return self.store.runs / self.id

    @cached_property
    def _ahead(self) -> dict[str, str]:
        """The manifests of the steps that it has taken before its turn."""
        found = None if self.is_ahead else self.folder.read(manifests.AHEAD, StagedAhead)
        return found.manifests if found else {}

    def store_steps_ahead(self) -> None:
        try:
            self.folder.write(manifests.AHEAD, StagedAhead(manifests=self._ahead))
        except (OSError, LoadstoneError) as error:
            raise self.fail(manifests.TRANSFORM, error) from error

    def manifest(self, step: str, kind: type[M]) -> M | None:
        text: bytes | str | None = None if self.is_ahead else self.folder.read_bytes(_manifest_name(step))
        text = self._ahead.get(step) if text is None else text
        if text is None:
            return None
        return cast(M, _parse_begun(text)) if kind is Begun else kind.model_validate_json(text)

    def stand_ins(self) -> dict[str, str]:
        """The files that it read in place of sources."""
        begun = self.manifest(manifests.BEGIN, Begun)
        return begun.request.files if begun and begun.request else {}

    @contextmanager
    def step(self, name: str, manifest: M) -> Iterator["Attempt[M]"]:
        """One try of a step. Its manifest is stored when the block ends, also when it ends in an error."""
        manifest.attempt = f"{name}-{secrets.token_hex(8)}"
        with hiding(self._has_personal_values(name)), self._stored(name, manifest) as attempt:
            yield attempt

    def _has_personal_values(self, step: str) -> bool:
        """Those of a `hash` column are gone once the sources are read."""
        is_reading = step.startswith((manifests.extract_step(""), manifests.split_step(""), manifests.SHARE))
        return bool(self.workspace.personal.anywhere) or (is_reading and self.job.hashes)

    @contextmanager
    def _stored(self, name: str, manifest: M) -> Iterator["Attempt[M]"]:
        attempt = Attempt(self, manifest, until_it_ends := ExitStack())
        try:
            # What an earlier try vouched for must not outlive a try that is killed.
            if not self.is_ahead:
                self.folder.remove(_manifest_name(name))
            with until_it_ends:
                yield attempt
            self._store(name, manifest)
        except Exception as error:
            raise self.fail(name, error, manifest) from error
        except BaseException as error:
            if attempt.is_done and isinstance(error, KeyboardInterrupt):
                with suppress(OSError, LoadstoneError):
                    self._store(name, manifest)
            else:
                self.fail(name, Failed(f"The step was stopped: {str(error) or type(error).__name__}"), manifest)
            raise

    def fail(self, step: str, error: Exception, manifest: Manifest | None = None) -> LoadstoneError:
        """Record that a step has failed, and give the error as it may be shown."""
        told = plainly(error)
        told = type(told)(*(shown_problem(each, self.workspace.personal) for each in told.problems))
        failure = (manifest or Manifest()).model_copy(update={"problems": told.problems, "exit_code": told.exit_code})
        with suppress(OSError, LoadstoneError):  # the store itself may be what failed
            self._store(step, failure)
            if not self.is_ahead:
                self.update_record()
        return told

    def update_record(self) -> RunRecord:
        """Put the record together from the manifests, and store it."""
        opening = self.store.record(self.id)
        found = {step: each for step in self._steps() if (each := self.manifest(step, Manifest))}
        record = assembled(opening, found, datetime.now(UTC))
        self.store.save(record)
        return record

    def _steps(self) -> list[str]:
        pipeline = self.job.pipeline
        return [
            manifests.WAIT,
            manifests.BEGIN,
            *(manifests.split_step(name) for name, source in pipeline.sources.items() if is_many_files(source)),
            *map(manifests.extract_step, pipeline.sources or pipeline.readings),
            manifests.VALIDATE,
            manifests.TRANSFORM,
            manifests.LOAD,
            *map(manifests.then_step, range(len(pipeline.then))),
        ]

    def _store(self, step: str, manifest: Manifest) -> None:
        personal = self.workspace.personal
        manifest.warnings = [masked(shown_problem(each, personal)) for each in manifest.warnings]
        manifest.problems = [masked(shown_problem(each, personal)) for each in manifest.problems]
        for name, report in manifest.outputs.items():
            report.preview = shown_rows(report.preview, personal.of(name))
            report.why_no_preview = why_no_rows(personal.of(name))
            report.preview, report.target, report.note = mask_all([report.preview, report.target, report.note])
            report.diff = report.diff and shown_difference(
                report.diff, self.job, personal, name, is_undo=report.mode == "undo"
            )
        if self.is_ahead:
            self._ahead[step] = manifest.model_dump_json()
        else:
            self.folder.write(_manifest_name(step), manifest)


@dataclass
class Attempt(Generic[M]):
    run: Run
    manifest: M
    _until_it_ends: ExitStack
    _fetched: dict[str, Path] = field(default_factory=dict)
    is_done: bool = False
    """Whether its work is done for good, so that Ctrl-C no longer makes it fail."""

    @cached_property
    def scratch(self) -> Path:
        return self._until_it_ends.enter_context(engine.scratch_folder(self.run.folder.made_locally()))

    def needs(self, step: str, kind: type[Earlier]) -> Earlier:
        """The manifest of an earlier step, which must have ended well and built on what this attempt builds on."""
        found = self.run.manifest(step, kind)
        again = "Run that step first, or start a new run."
        if found is None:
            raise Refused(f"`{step}` has not run, or what it staged is no longer in the store.", hint=again)
        if found.exit_code == Blocked.exit_code:
            raise Blocked(*found.problems)
        if found.exit_code:
            raise Refused(f"`{step}` has not succeeded.", hint=again)
        for earlier, attempt in (found.inputs | {step: found.attempt}).items():
            if self.manifest.inputs.setdefault(earlier, attempt) != attempt:
                message = f"`{step}` worked on rows that `{earlier}` has since replaced."
                raise Refused(message, hint=again)
        return found

    def begun(self) -> tuple[Begun, Request]:
        begun = self.needs(manifests.BEGIN, Begun)
        assert begun.request
        return begun, begun.request

    def context(self, request: Request) -> RunContext:
        run = self.run
        return RunContext(run.job.name, run.id, request.window, run.connections, run.job.project.root, self.warn)

    def warn(self, message: str, where: str = "") -> None:
        self.manifest.warnings.append(Problem(message, where=where))

    def keep(self, local: Path) -> str:
        """Move a file into the store, under this attempt's own prefix, and give its name in the run's folder."""
        return self.run.folder.put(local, f"{self.manifest.attempt}/{secrets.token_hex(4)}-{local.name}")

    def fetch(self, name: str) -> Path:
        if name not in self._fetched:
            self._fetched[name] = self._get(self.run.folder, name)
        return self._fetched[name]

    def fetch_from(self, run_id: str) -> Callable[[str], Path]:
        """For the files of another run."""
        return partial(self._get, self.run.store.runs / run_id)

    def _get(self, folder: Folder, name: str) -> Path:
        """A local file is read where it is, so no scratch folder is made for it."""
        return folder.get(name, folder.local_path or self.scratch)


def plainly(error: Exception) -> LoadstoneError:
    """Any error as one of ours, with its secrets masked."""
    if isinstance(error, LoadstoneError):
        return type(error)(*map(masked, error.problems))
    if engine.is_interruption(error):
        return Failed("The step was stopped.")
    if isinstance(error, OSError) and error.strerror:
        return plainly(Failed(f"{error.strerror}.", where=str(error.filename or "")))
    return plainly(Failed(f"{type(error).__name__}: {engine.cause(error)}"))


@lru_cache(maxsize=8)
def _parse_begun(text: bytes | str) -> Begun:
    """Every step reads it and none changes it. A few runs may be staged at once."""
    return Begun.model_validate_json(text)


def masked(problem: Problem) -> Problem:
    return Problem(**mask_problem(asdict(problem)))


def _manifest_name(step: str) -> str:
    return f"steps/{step}.json"
