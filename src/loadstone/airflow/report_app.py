"""Serves the report inside Airflow's API server, behind its login."""

import os
from functools import partial
from itertools import chain
from urllib.parse import quote, urlsplit

from airflow.api_fastapi.app import get_auth_manager
from airflow.api_fastapi.auth.managers.models.base_user import BaseUser
from airflow.api_fastapi.auth.managers.models.resource_details import DagAccessEntity, DagDetails
from airflow.api_fastapi.core_api.security import GetUserDep
from airflow.configuration import conf
from airflow.models.dag import DagModel
from fastapi import FastAPI, HTTPException, Request
from fastapi.exception_handlers import http_exception_handler
from fastapi.responses import HTMLResponse, RedirectResponse, Response, StreamingResponse

from loadstone.airflow.ask import find
from loadstone.airflow_home import settings
from loadstone.connections import Connections
from loadstone.errors import Invalid, LoadstoneError
from loadstone.report.html import render_page
from loadstone.report.links import PREFIX, Links
from loadstone.report.page import render_report
from loadstone.report.reject_pages import RejectPages
from loadstone.spec.project import Project
from loadstone.workspace.run import plainly

app = FastAPI(openapi_url=None)
_LINKS = Links(urlsplit(conf.get("api", "base_url", fallback="")).path.rstrip("/"))
_PRIVATE = {"Cache-Control": "no-store"}


class _Forbidden(Invalid):
    pass


@app.get("/")
def report(user: GetUserDep, dag: str | None = None, run: str | None = None) -> Response:
    page = render_report(
        _project(user, dag),
        Connections(find, airflow_first=True),
        only=[dag] if dag else None,
        may_see=partial(_may_read, user),
        airflow_url=f"{_LINKS.airflow}/",
        run=run and run.replace(" ", "+"),
    )
    return HTMLResponse(page, headers=_PRIVATE)


@app.get("/rejects")
def rejects(user: GetUserDep, dag: str, run: str, page: int = 1) -> Response:
    return HTMLResponse(_rejects(user, dag, run).render(page, _LINKS), headers=_PRIVATE)


@app.get("/rejects.csv")
def rejects_as_csv(user: GetUserDep, dag: str, run: str) -> Response:
    found = _rejects(user, dag, run)
    pieces = found.download()
    first = next(pieces)  # so that a store that fails gives an error, and not an empty file
    saved_as = {"Content-Disposition": f"attachment; filename*=UTF-8''{quote(f'{dag}-{found.record.id}-rejects.csv')}"}
    return StreamingResponse(chain([first], pieces), media_type="text/csv", headers=_PRIVATE | saved_as)


@app.exception_handler(HTTPException)
async def _lead_through_the_login(request: Request, error: HTTPException) -> Response:
    """Airflow raises these for a token that is missing, old or not its own. A program gets them as they are."""
    if error.status_code not in (401, 403) or "text/html" not in request.headers.get("accept", ""):
        return await http_exception_handler(request, error)
    # The way back is built from our own address, so it cannot lead to another site.
    back = f"{_LINKS.report}{request.url.path.rpartition(f'{PREFIX}/')[2]}?{request.url.query}"
    return RedirectResponse(_LINKS.login(back), headers=_PRIVATE)


@app.exception_handler(LoadstoneError)
@app.exception_handler(OSError)
def _explain(request: Request, error: Exception) -> Response:
    status = 403 if isinstance(error, _Forbidden) else 404 if isinstance(error, Invalid) else 503
    page = render_page("refusal.html", problem=plainly(error).problems[0], links=_LINKS)
    return HTMLResponse(page, status, headers=_PRIVATE)


def _may_read(user: BaseUser, name: str) -> bool:
    """Rejected rows are data, so a user sees only the pipelines whose task logs they may read."""
    details = DagDetails(id=name, team_name=DagModel.get_team_name(name))
    return get_auth_manager().is_authorized_dag(
        method="GET", access_entity=DagAccessEntity.TASK_LOGS, details=details, user=user
    )


def _project(user: BaseUser, dag: str | None) -> Project:
    if dag is not None and not _may_read(user, dag):
        raise _Forbidden("You may not read this DAG's logs.", hint="Its data is behind the same right.")
    try:
        project = Project.find(os.environ.get(settings.PROJECT) or conf.get("core", "dags_folder"))
    except Invalid:
        raise Invalid("No Loadstone project was found.", hint=f"Name its folder in {settings.PROJECT}.") from None
    if dag is not None and dag not in project.pipeline_files():
        raise Invalid(f"{dag} is not a pipeline of its own.")
    return project


def _rejects(user: BaseUser, dag: str, run: str) -> RejectPages:
    return RejectPages.of(_project(user, dag), Connections(find, airflow_first=True), dag, run)
