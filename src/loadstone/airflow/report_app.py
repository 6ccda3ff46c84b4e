"""Serves the report inside Airflow's API server, behind its login."""

import os

from airflow.api_fastapi.app import get_auth_manager
from airflow.api_fastapi.auth.managers.models.resource_details import DagAccessEntity, DagDetails
from airflow.api_fastapi.core_api.security import GetUserDep
from airflow.configuration import conf
from airflow.models.dag import DagModel
from fastapi import FastAPI, HTTPException, Request
from fastapi.responses import HTMLResponse, PlainTextResponse, Response

from loadstone.airflow.ask import find
from loadstone.airflow_home import settings
from loadstone.connections import Connections
from loadstone.errors import Invalid
from loadstone.report.page import render_report
from loadstone.spec.project import Project

app = FastAPI(openapi_url=None)


@app.get("/")
def report(request: Request, user: GetUserDep, dag: str | None = None, run: str | None = None) -> Response:
    """Rejected rows are data, so a user sees only the pipelines whose task logs they may read."""

    def may_read(name: str) -> bool:
        details = DagDetails(id=name, team_name=DagModel.get_team_name(name))
        return get_auth_manager().is_authorized_dag(
            method="GET", access_entity=DagAccessEntity.TASK_LOGS, details=details, user=user
        )

    if dag and not may_read(dag):
        raise HTTPException(403, "You may not read this DAG's logs.")
    try:
        project = Project.find(os.environ.get(settings.PROJECT) or conf.get("core", "dags_folder"))
    except Invalid:
        return PlainTextResponse(f"No Loadstone project was found. Name its folder in {settings.PROJECT}.", 404)
    names = project.pipeline_files()
    if dag and dag not in names:
        return PlainTextResponse(f"{dag} is not a pipeline of its own. The Data page in the menu shows them all.", 404)
    airflow_url = str(request.url.replace(query="")).rpartition("/loadstone")[0]
    only = [dag] if dag else [name for name in names if may_read(name)]
    connections = Connections(find, airflow_first=True)
    page = render_report(project, connections, only=only, airflow_url=airflow_url, run=run and run.replace(" ", "+"))
    return HTMLResponse(page, headers={"Cache-Control": "no-store"})
