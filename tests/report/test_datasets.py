"""How a run's inputs and outputs are named for OpenLineage."""

import json
from dataclasses import astuple
from datetime import UTC, datetime

import pytest

from loadstone.records import RunRecord, SourceReport
from loadstone.report.datasets import datasets_of
from loadstone.spec.project import Project
from loadstone.workspace.run import Run
from loadstone.workspace.workspace import Workspace

PIPELINE = """
sources:
  sales: {file: sales.csv}
  extra: {file: "extra/*.csv", if_missing: skip}
outputs:
  step: {sql: from sales, publish: false}
  Orders: {sql: from step}
  never: {sql: from sales, when: select false}
  copy: {sql: from sales, file: out/copy.csv}
  totals: {warehouse_sql: "with o as (from orders) select count(*) as n from o, rates", table: marts.totals}
"""
CONNECTIONS = {
    "pg": "postgresql://me:a-password@db.example.com/shop",
    "my": "mysql://me:a-password@db.example.com:3307/shop",
    "red": "redshift://me:a-password@team.c1x2.eu-west-1.redshift.amazonaws.com/shop",
    "bq": {"conn_type": "google_cloud_platform", "schema": "shop", "extra": {"project": "team"}},
    "api": "http://https://api.example.com/a-key",
    "sftp_default": "sftp://me:a-password@files.example.com",
}
PG = "postgres://db.example.com:5432"


def named(project, record):
    run = Run(Workspace.open(Project.find(project.root), "p"), record["id"])
    return [[*map(astuple, each)] for each in datasets_of(run, RunRecord.model_validate(record))]


def test_a_run_names_what_it_read_and_wrote_but_not_what_it_skipped(project):
    project.write("sales.csv", "amount\n1\n2\n")
    project.pipeline("sources:\n  s: {file: sales.csv}\noutputs:\n  rates: {sql: from s limit 1}\n", "rates")
    project.run(name="rates")
    project.pipeline(PIPELINE)
    warehouse = f"duckdb://{project.root}/warehouse.duckdb"
    assert named(project, project.run()) == [
        [("file", f"{project.root}/sales.csv", None), (warehouse, "main.rates", None)],
        [(warehouse, "main.orders", 2), ("file", f"{project.root}/out/copy.csv", 2), (warehouse, "marts.totals", 1)],
    ]
    project.write("other.csv", "amount\n3\n")
    inputs, _ = named(project, project.run("--source", "sales=other.csv"))
    assert inputs[0] == ("file", f"{project.root}/other.csv", None)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ({"file": "s3a://lake/in/{date}/*.csv"}, [("s3://lake", "in/{date}/*.csv")]),
        ({"file": "gs://lake/${FOLDER:-in}/a.csv"}, [("gs://lake", "${FOLDER}/a.csv")]),
        ({"file": "${FOLDER}/a.csv"}, [("${FOLDER}", "a.csv")]),
        ({"file": "sftp:///in/a.csv"}, [("file://files.example.com", "/in/a.csv")]),
        ({"file": "sftp://me@other.example.com/a.csv"}, [("file://other.example.com", "/a.csv")]),
        ({"http": "https://me:word@example.com/v1/${FOLDER}?key=word"}, [("https://example.com", "/v1/${FOLDER}")]),
        ({"http": "orders?key=word", "connection": "api"}, [("loadstone://api", "orders")]),
        (
            {"query": 'select * from Orders join crm."People" using (id) where k = ${FOLDER}', "connection": "pg"},
            [(PG, "shop.public.orders"), (PG, "shop.crm.People")],
        ),
        ({"query": "select * from t, unnest(a) where d >= $start", "connection": "pg"}, [(PG, "shop.public.t")]),
        ({"query": "select 1 as one", "connection": "pg"}, [("loadstone", "p.rows")]),
        ({"query": "select * from `crm`.t", "connection": "my"}, [("mysql://db.example.com:3307", "crm.t")]),
        ({"query": "select * from t", "connection": "red"}, [("redshift://team.eu-west-1:5439", "shop.public.t")]),
        ({"query": "select * from t", "connection": "bq"}, [("bigquery", "team.shop.t")]),
    ],
)
def test_a_source_is_named_without_a_secret(project, source, expected):
    project.write(".env", "FOLDER=private\n")
    for name, connection in CONNECTIONS.items():
        project.connect(name, connection)
    project.pipeline(
        f"sources:\n  rows: {json.dumps(source)}\noutputs:\n  t: {{sql: from rows, mode: merge, key: id}}\n"
    )
    now = datetime.now(UTC)
    window = Project.find(project.root).job("p").calendar.latest_closed(now)
    record = {"pipeline": "p", "id": "run", "window": window, "started": now, "sources": {"rows": SourceReport()}}
    assert named(project, record) == [[(*each, None) for each in expected], []]
