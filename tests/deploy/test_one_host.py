"""The services of a plain `deploy compose` as processes, for a project that was made on a laptop."""

import json

from support.celery_stack import ComposeProcesses
from support.postgres import execute

PIPELINE = """
retries: {count: 2, delay: 1s}
sources:
  sales: {file: "${FOLDER}/*.csv", columns: {amount: integer}}
outputs:
  sales_table: {sql: from sales}
"""


def test_a_project_moves_unchanged(project, tmp_path):
    for number in range(10):
        project.write(f"da$ta/{number}.csv", f"amount\n{number}\n")
    project.write(".env", "FOLDER=da$ta\n")
    project.call("deploy", "compose")
    with ComposeProcesses(project.root, tmp_path) as services:
        project.pipeline(PIPELINE)
        run = services.api.trigger("p")
        assert run.ended() == "success"
        assert set(run.states()) == {"begin", "extract_sales", "validate", "transform", "load", "notify", "verdict"}
        assert execute(services.warehouse, "select sum(amount) from sales_table") == [(45,)]
        assert not (project.root / "warehouse.duckdb").exists()

        services.api.call("PATCH", "/connections/smtp_default", {"connection_id": "smtp_default", "conn_type": "own"})
        services.run_init()
        assert services.api.get("/connections/smtp_default")["conn_type"] == "own"
        asked = services.execute("scheduler", "loadstone", "sql", "select count(*) as n from sales_table", "--json")
        assert json.loads(asked.stdout) == [{"n": 10}], asked.stderr
