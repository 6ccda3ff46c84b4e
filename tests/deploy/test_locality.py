"""What cannot work when tasks run on several machines."""

from pathlib import Path

import pytest

from loadstone.connections import Connections
from loadstone.diagnostics.locality import on_one_disk
from loadstone.errors import Invalid
from loadstone.spec.project import Project
from loadstone.spec.workers import MAX_SHARES, max_shares

LOCAL = """
sources:
  sales: {file: "data/*.csv"}
  rates: {file: pipelines/rates.csv}
  lake: {file: s3://bucket/lake.csv}
  users: {query: select 1, connection: shop}
outputs:
  orders: {sql: "from sales, rates, lake, users"}
  export: {sql: from rates, file: out/rates.csv}
  remote: {sql: from rates, file: s3://bucket/rates.csv}
"""
ALL = ["store .loadstone/store", "file warehouse.duckdb", "data/*.csv", "file shop.db", "out/rates.csv"]


def found(project, store=".loadstone/store", shared=()):
    project.pipeline(LOCAL)
    project.connect("shop", {"conn_type": "sqlite", "host": "shop.db"})
    problems = list(on_one_disk(Project.find(project.root).job("p"), Connections(), store, shared))
    return [next(each for each in ALL if each in problem.message) for problem in problems]


def test_each_local_thing_is_named(project):
    assert found(project) == ALL


def test_a_bucket_and_a_server_are_fine(project):
    project.connect("warehouse", "postgresql://db.example.com/data")
    assert found(project, "s3://bucket/store") == ALL[2:]


@pytest.mark.parametrize(("folders", "left"), [(["."], []), (["data", "out", ".loadstone"], ALL[1::2]), (["dat"], ALL)])
def test_a_shared_folder_is_fine(project, folders, left):
    assert found(project, shared=[*map(Path, folders)]) == left


@pytest.mark.parametrize("given", ["0", "many", "-1", "1000"])
def test_a_wrong_number_of_shares_is_told(monkeypatch, given):
    monkeypatch.setenv(MAX_SHARES, given)
    with pytest.raises(Invalid, match="from 1 to 256"):
        max_shares()
