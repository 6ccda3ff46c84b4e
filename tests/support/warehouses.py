"""Every kind of destination, as the conformance suite meets it.

A kind is enrolled by its entry point, and needs a function under its module's name in `WAREHOUSES`.
"""

import duckdb

from loadstone.testing import WarehouseUnderTest
from support import postgres


def _duckdb(request):
    project = request.getfixturevalue("project")

    def execute(sql):
        with duckdb.connect(
            project.root / "warehouse.duckdb", config={"autoinstall_known_extensions": False}
        ) as session:
            return session.execute(sql).fetchall()

    return WarehouseUnderTest(project, execute)


def _postgres(request):
    url = request.getfixturevalue("postgres_url")
    return WarehouseUnderTest(request.getfixturevalue("postgres_project"), lambda sql: postgres.execute(url, sql))


def _bigquery(request):
    project, dataset = request.getfixturevalue("project"), request.getfixturevalue("bigquery_dataset")
    project.connect("warehouse", dataset.connection)
    sized = "test_a_users_column_never_rounds_or_cuts[bigquery-decimal(10,2)-1.500-1.005]"
    return WarehouseUnderTest(
        project, dataset.execute, {sized: "the emulator does not tell a column's precision and scale"}
    )


def _redshift(request):
    return WarehouseUnderTest(request.getfixturevalue("project"), request.getfixturevalue("redshift").execute)


WAREHOUSES = {"bigquery": _bigquery, "duckdb": _duckdb, "postgres": _postgres, "redshift": _redshift}
