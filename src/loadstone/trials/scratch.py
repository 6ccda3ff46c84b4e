"""A test's project and workspace, which lead to its scratch folder wherever the real ones lead outside."""

import os
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from loadstone import settings, sql_settings
from loadstone.connections import Connection, Connections
from loadstone.errors import Invalid
from loadstone.frozen import frozen
from loadstone.hash_key import HASH_KEY
from loadstone.ports.publishing import Warehouse
from loadstone.ports.reading import Reading, Source
from loadstone.sources.query.session import ReadSession
from loadstone.spec.marked_columns import Marks
from loadstone.spec.pipeline import Settings
from loadstone.spec.project import Job, Project
from loadstone.spec.source import BaseSource
from loadstone.storage import Location
from loadstone.storage.folder import Folder
from loadstone.storage.local import LocalFiles
from loadstone.trials.given import Given
from loadstone.trials.mirror import GivenDatabase
from loadstone.workspace.personal import personal_columns
from loadstone.workspace.store import Store
from loadstone.workspace.workspace import Workspace

_WAYS_OUT = re.compile(r"^[/~]|:|\.\.|\\")


@frozen
class ProjectOnTrial(Project):
    real: Project
    folder: Path

    @cached_property
    def settings(self) -> Settings:
        return self.real.settings.model_copy(update={"store": str(self.folder / "store"), "store_connection": None})


@frozen
class OnlyConnections(Connections):
    """None of the real ones."""

    own: tuple[Connection, ...] = ()

    def find(self, name: str) -> Connection | None:
        if found := next((it for it in self.own if it.id == name), None):
            return found
        raise Invalid(f"A test cannot use the connection `{name}`.", hint="Read it in a source, which a test can give.")


@frozen
class WorkspaceOnTrial(Workspace):
    given: Given
    scratch_warehouse: Warehouse
    database: GivenDatabase | None

    @cached_property
    def store(self) -> Store:
        root = Location(LocalFiles(self.given.folder, is_scratch=True), "store")
        return Store(self.job.name, Folder(root / self.job.name))

    @cached_property
    def personal(self) -> Marks:
        """The scratch warehouse has no views."""
        return personal_columns(self.job, lambda connection, table: True)

    def open_warehouse(self) -> Warehouse:
        return self.scratch_warehouse

    def open_source(self, spec: BaseSource, reading: Reading) -> Source[Any]:
        return self.given.open(spec, reading)

    def open_session(self, connection: str, reading: Reading) -> AbstractContextManager[ReadSession]:
        return self.database.open_session(reading) if self.database else super().open_session(connection, reading)

    def locate(self, path: str, connection: str | None) -> Location:
        files = LocalFiles(self.given.folder / "files", is_scratch=True)
        return Location(files, os.path.normpath(_WAYS_OUT.sub("_", path)).replace(os.sep, "/"))


def stand_in_settings(job: Job) -> dict[str, str]:
    """For those that have no value and only say where something is. So a test needs no .env."""
    outputs = job.pipeline.outputs.values()
    paths = [it.own_path for it in job.pipeline.sources.values()] + [it.table or it.file for it in outputs]
    paths += [job.pipeline.mirror.into] if job.pipeline.mirror else []
    names = {it["setting"] for path in paths for it in re.finditer(settings.SETTING, path or "") if not it["fallback"]}
    contracts = (sql for source in job.pipeline.sources.values() for sql in _in_contract(source))
    of_values = {use.name for sql in contracts for use in sql_settings.uses(sql)}
    for output in outputs:
        queries = filter(None, [output.sql, output.warehouse_sql, output.when, output.delete_when])
        for sql in [*queries, *(check.sql or "" for check in output.checks.values())]:
            for use in (it for it in sql_settings.uses(sql) if it.fallback is None):
                (names if use.is_in_a_name and output.warehouse_sql else of_values).add(use.name)
    values = {name: f"test_{name.lower()}" for name in names - of_values} | {HASH_KEY: "the hash key of tests"}
    return {name: value for name, value in values.items() if not os.environ.get(name)}


def _in_contract(source: BaseSource) -> list[str]:
    return [it for it in (source.where, *(column.parse for column in source.columns.values())) if it]


@contextmanager
def in_environment(values: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value
