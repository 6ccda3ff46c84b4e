"""The one way to open a pipeline's connections, store and destinations."""

from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any

from loadstone.connections import Connections
from loadstone.destinations import open_destination
from loadstone.errors import LoadstoneError
from loadstone.frozen import frozen
from loadstone.modes.targets import Target, targets_of
from loadstone.ports.publishing import Destination, TargetState, Warehouse
from loadstone.ports.reading import Reading, Source, open_source
from loadstone.records import Version
from loadstone.spec.marked_columns import Marks
from loadstone.spec.outputs import Kind, Output
from loadstone.spec.pipeline import Pipeline
from loadstone.spec.project import Job, Project
from loadstone.spec.source import BaseSource
from loadstone.storage import Location, locate
from loadstone.windows import Window
from loadstone.workspace.personal import personal_columns
from loadstone.workspace.store import Store
from loadstone.workspace.version import version_of

if TYPE_CHECKING:
    from loadstone.destinations.files import FileDestination
    from loadstone.sources.query.session import ReadSession

_BASE_TABLES = (
    "select lower(table_schema) as s, lower(table_name) as t, table_schema = current_schema() as is_first "
    "from information_schema.tables where table_type = 'BASE TABLE'"
)


def connections_of(project: Project) -> Connections:
    """Outside a task: those of the environment and .env, and then those that only Airflow has."""
    from loadstone.airflow_home.lookup import lookup

    return Connections(lookup(project))


@frozen
class Outlet:
    """A destination, with what a pipeline publishes there."""

    destination: Destination
    targets: dict[str, Target]
    """By the output's name."""
    copies: frozenset[str] = frozenset()
    """The names of the targets that are a mirror's. An adoption replaces their rows, wherever those came from."""

    @property
    def names(self) -> list[str]:
        return sorted({target.name for target in self.targets.values()})

    @property
    def leaders(self) -> dict[str, Output]:
        """By the targets' names."""
        return {target.name: target.leader.output for target in self.targets.values()}

    def survey(self, *, adopting: bool = False, heads_only: bool = False) -> dict[str, TargetState]:
        """By the targets' names. For an adoption, a table that has rows also shows where they came from."""
        states = self.destination.survey(self.names, heads_only=heads_only) if self.targets else {}
        adopted = [name for name, it in states.items() if adopting and it.has_rows and name not in self.copies]
        return states | {name: replace(states[name], provenance=self.destination.provenance(name)) for name in adopted}

    def survey_near(self, window: Window | None) -> dict[str, TargetState]:
        return self.destination.survey_near(self.names, window) if self.targets else {}


@frozen
class Workspace:
    """Nothing is opened until it is asked for."""

    job: Job
    connections: Connections

    @classmethod
    def open(cls, project: Project, pipeline: str | Pipeline) -> "Workspace":
        """Raises Invalid if the pipeline is wrong. A task, which has Airflow's own connections, makes one directly."""
        return cls(project.job(pipeline), connections_of(project))

    @cached_property
    def personal(self) -> Marks:
        base_tables = cache(self._base_tables)
        return personal_columns(self.job, lambda connection, table: table in base_tables(connection))

    def _base_tables(self, connection: str) -> set[str]:
        """A warehouse's tables that are no views, as a query may name them. Empty if its catalog does not answer."""
        with suppress(LoadstoneError):
            warehouse = open_destination(connection, self.connections, self.job.project.root, "UTC")
            with warehouse.query(_BASE_TABLES) as found:
                rows = list(found.rows)
            return {f"{schema}.{name}" for schema, name, _ in rows} | {name for _, name, is_first in rows if is_first}
        return set()

    @cached_property
    def version(self) -> Version:
        return version_of(self.job)

    @cached_property
    def store(self) -> Store:
        return Store.of(self.job.project, self.job.name, self.connections)

    @cached_property
    def warehouse(self) -> Warehouse:
        pipeline, project = self.job.pipeline, self.job.project
        warehouse = self.open_warehouse()
        tables = [it.table for it in self.job.flows_of(Kind.TABLE, Kind.WAREHOUSE_SQL)]
        warehouse.serve(pipeline.name, project.settings.project, tables)
        return warehouse

    @cached_property
    def tables(self) -> Outlet | None:
        """Without a mirror's copies, which only its snapshot or the ledger can name."""
        if not self.job.loads_tables:
            return None
        flows, name_of = self.job.flows_of(Kind.TABLE, Kind.WAREHOUSE_SQL), self.warehouse.name_of
        return Outlet(self.warehouse, targets_of(self.job, flows, [name_of(it.table) for it in flows], name_of))

    @cached_property
    def file_outputs(self) -> Outlet | None:
        if not (flows := self.job.flows_of(Kind.FILE)):
            return None
        return Outlet(self.file_destination, targets_of(self.job, flows, [flow.name for flow in flows]))

    @cached_property
    def file_destination(self) -> "FileDestination":
        from loadstone.destinations.files import FileDestination
        from loadstone.destinations.files.ledger import Versions
        from loadstone.destinations.files.place import Place

        flows, root = self.job.flows_of(Kind.FILE), self.job.project.root
        places = {it.name: Place(it.output.file or "", it.output.connection, root, self.locate) for it in flows}
        reaches = {it.name: it.reach for it in flows}
        return FileDestination(Versions(self.store.folder / "ledger"), self.store.runs, places, reaches)

    @property
    def outlets(self) -> list[Outlet]:
        """In the order of their commits."""
        return [each for each in (self.tables, self.file_outputs) if each]

    def open_warehouse(self) -> Warehouse:
        pipeline = self.job.pipeline
        return open_destination(pipeline.to, self.connections, self.job.project.root, pipeline.timezone)

    def open_source(self, spec: BaseSource, reading: Reading) -> Source[Any]:
        return open_source(spec, reading)

    def open_session(self, connection: str, reading: Reading) -> AbstractContextManager["ReadSession"]:
        """On a mirror's database."""
        from loadstone.sources.query.session import session_on

        return session_on(connection, reading)

    def locate(self, path: str, connection: str | None) -> Location:
        return locate(path, self.job.project.root, self.connections, connection)
