import sqlite3
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass

import duckdb
import pytest
from support.postgres import execute


@dataclass
class Shop:
    """The database behind the connection `shop`, and its names for a clock's time and for an instant."""

    execute: Callable
    clock: str = "timestamp"
    instant: str = "timestamptz"
    url: str = ""


@pytest.fixture
def postgres(project, postgres_server):
    with postgres_server.database() as url:
        project.connect("shop", url)
        yield Shop(lambda sql: execute(url, f"set timezone = 'UTC'; {sql}"), url=url)


@pytest.fixture
def mariadb(project, mariadb_server):
    name, connection = mariadb_server.database()
    project.connect("shop", connection)
    lenient = "set time_zone = '+00:00', sql_mode = ''"
    return Shop(lambda sql: mariadb_server.execute(f"{lenient}; {sql}", name), "datetime(6)", "timestamp(6) null")


@pytest.fixture
def sqlite(project):
    def run(sql):
        with closing(sqlite3.connect(project.root / "shop.db")) as session:
            session.executescript(sql)

    project.connect("shop", {"conn_type": "sqlite", "host": "shop.db"})
    return Shop(run)


@pytest.fixture
def duck(project):
    def run(sql):
        with duckdb.connect(project.root / "shop.duckdb", config={"autoinstall_known_extensions": False}) as session:
            session.execute(f"set timezone = 'UTC'; {sql}")

    project.connect("shop", {"conn_type": "duckdb", "host": "shop.duckdb"})
    return Shop(run)


@pytest.fixture(params=["postgres", "mariadb", "sqlite", "duck"])
def shop(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def load(project):
    """Runs a pipeline that loads a query into `t`, and gives the source's report with the run's warnings."""

    def run(keys="", *arguments, query="select * from u", top="", **expected):
        project.write("pipelines/q.sql", query)
        mode = "merge, key: [id]" if "cursor" in keys else "replace"
        source = f"{{query: q.sql, connection: shop, {keys}}}"
        project.pipeline(f"{top}\nsources:\n  s: {source}\noutputs:\n  t: {{sql: select * from s, mode: {mode}}}\n")
        record = project.run(*arguments, **expected)
        return record["sources"].get("s", {}) | {"warnings": [each["message"] for each in record.get("warnings", [])]}

    return run


@pytest.fixture
def ids(project):
    return lambda: sorted(int(value) for (value,) in project.rows("t", "id"))
