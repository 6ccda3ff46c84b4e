"""A destination in another distribution is found by its entry point, and passes the suite that Loadstone ships."""

import os
from pathlib import Path

import duckdb
import pytest

from loadstone.plugins import registered
from loadstone.testing import Conformance, ScratchProject, WarehouseUnderTest
from loadstone.testing.deliveries import define, deliver
from loadstone.testing.project import INVALID

DISTRIBUTION = Path(__file__).with_name("pond")


@pytest.fixture
def warehouse(tmp_path):
    def execute(sql):
        with duckdb.connect(tmp_path / "pond.db", config={"autoinstall_known_extensions": False}) as session:
            return session.execute(sql).fetchall()

    execute("select 1")  # makes the file
    project = ScratchProject(tmp_path)
    project.connect("warehouse", {"conn_type": "pond", "host": "pond.db"})
    return WarehouseUnderTest(project, execute)


class TestPond(Conformance):
    @pytest.fixture(autouse=True)
    def installed(self, monkeypatch):
        monkeypatch.syspath_prepend(DISTRIBUTION)
        registered.cache_clear()
        yield
        registered.cache_clear()


def test_the_command_loads_into_it_once_it_is_installed(warehouse, monkeypatch):
    project = warehouse.project
    define(project)
    deliver(project, "s.csv", "a,2026-03-01,1")
    project.spawn("run", "p", code=INVALID, says=["pond, which cannot take tables"])
    monkeypatch.setenv("PYTHONPATH", str(DISTRIBUTION), prepend=os.pathsep)
    project.spawn("run", "p")
    assert warehouse.execute("select id, n from t") == [("a", 1)]
