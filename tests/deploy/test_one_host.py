"""The services of a plain `deploy compose` as processes, for a project that was made on a laptop."""

import json

import pytest
from support.celery_stack import ComposeProcesses
from support.mail import Webhook
from support.postgres import execute
from support.programs import wait_until

from loadstone.testing.project import ScratchProject

PIPELINE = """
retries: {count: 2, delay: 1s}
sources:
  sales: {file: "${FOLDER}/*.csv", columns: {amount: integer}}
outputs:
  sales_table: {sql: from sales}
"""


@pytest.fixture(scope="module")
def collector():
    """Takes the events of Airflow's OpenLineage provider."""
    with Webhook() as server:
        yield server


@pytest.fixture(scope="module")
def project(tmp_path_factory, collector):
    project = ScratchProject(tmp_path_factory.mktemp("project"))
    for number in range(10):
        project.write(f"da$ta/{number}.csv", f"amount\n{number}\n")
    transport = json.dumps({"type": "http", "url": collector.url})
    project.write(".env", f"FOLDER=da$ta\nAIRFLOW__OPENLINEAGE__TRANSPORT='{transport}'\n")
    project.call("deploy", "compose")
    return project


@pytest.fixture(scope="module")
def services(project, tmp_path_factory):
    with ComposeProcesses(project.root, tmp_path_factory.mktemp("services")) as running:
        yield running


@pytest.fixture(scope="module")
def run(project, services):
    project.pipeline(PIPELINE)
    run = services.api.trigger("p")
    assert run.ended() == "success"
    return run


def test_a_project_moves_unchanged(project, services, run):
    assert set(run.states()) == {"begin", "extract_sales", "validate", "transform", "load", "notify", "verdict"}
    assert execute(services.warehouse, "select sum(amount) from sales_table") == [(45,)]
    assert not (project.root / "warehouse.duckdb").exists()

    services.api.call("PATCH", "/connections/smtp_default", {"connection_id": "smtp_default", "conn_type": "own"})
    services.run_init()
    assert services.api.get("/connections/smtp_default")["conn_type"] == "own"
    asked = services.execute("scheduler", "loadstone", "sql", "select count(*) as n from sales_table", "--json")
    assert json.loads(asked.stdout) == [{"n": 10}], asked.stderr


def test_openlineage_gets_what_the_run_read_and_wrote(services, run, collector):
    def with_datasets():
        return [it.json for it in collector.posts if it.json["inputs"] or it.json["outputs"]]

    [event] = wait_until(with_datasets, "the lineage", 30)
    assert (event["job"]["name"], event["eventType"]) == ("p.load", "COMPLETE")
    assert [(it["namespace"], it["name"]) for it in event["inputs"]] == [("${FOLDER}", "*.csv")]
    [table] = event["outputs"]
    assert table["namespace"] == f"postgres://127.0.0.1:{services.postgres.port}"
    assert table["name"] == "warehouse.public.sales_table"
    assert table["outputFacets"]["outputStatistics"]["rowCount"] == 10
    sent = json.dumps([it.json for it in collector.posts])
    assert [secret for secret in ("da$ta", *services.secrets.values()) if secret in sent] == []


def test_a_warehouse_that_airflow_cannot_decrypt_is_not_taken_for_none(project, services, run):
    """It comes last, since it leaves the connection spoilt."""
    execute(services.postgres.url("airflow"), "update connection set password = 'spoilt' where conn_id = 'warehouse'")
    project.pipeline(PIPELINE.replace("count: 2", "count: 0").replace("sales_table", "other"), "other")
    failing = services.api.trigger("other")
    assert failing.ended() == "failed"
    [log] = services.folder.glob("scheduler/logs/dag_id=other/*/task_id=begin/*.log")
    assert "could not be asked for the connection `warehouse`" in log.read_text()
    assert not (project.root / "warehouse.duckdb").exists()
