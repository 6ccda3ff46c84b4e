"""Every kind of destination, as the conformance suite meets it.

A kind is enrolled by being in `loadstone.destinations.MODULES`, and needs a function of its name in `WAREHOUSES`.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import duckdb

from support import postgres
from support.project import ScratchProject


@dataclass
class Warehouse:
    project: ScratchProject
    """Its `warehouse` connection points at an empty destination."""
    execute: Callable[[str], object]
    """Runs one statement, as the database's owner would."""
    gaps: dict[str, str] = field(default_factory=dict)
    """The tests that it cannot pass, each with the reason. They run as strict expected failures."""


def _duckdb(request):
    project = request.getfixturevalue("project")

    def execute(sql):
        with duckdb.connect(
            project.root / "warehouse.duckdb", config={"autoinstall_known_extensions": False}
        ) as session:
            return session.execute(sql).fetchall()

    return Warehouse(project, execute)


def _postgres(request):
    url = request.getfixturevalue("postgres_url")
    return Warehouse(request.getfixturevalue("postgres_project"), lambda sql: postgres.execute(url, sql))


def _bigquery(request):
    project, dataset = request.getfixturevalue("project"), request.getfixturevalue("bigquery_dataset")
    project.connect("warehouse", dataset.connection)
    sized = "test_a_users_column_never_rounds_or_cuts[bigquery-decimal(10,2)-1.500-1.005]"
    return Warehouse(project, dataset.execute, {sized: "the emulator does not tell a column's precision and scale"})


def _redshift(request):
    return Warehouse(request.getfixturevalue("project"), request.getfixturevalue("redshift").execute)


WAREHOUSES = {"bigquery": _bigquery, "duckdb": _duckdb, "postgres": _postgres, "redshift": _redshift}
