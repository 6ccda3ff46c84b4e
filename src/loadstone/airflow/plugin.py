"""What Loadstone adds to Airflow. Every Airflow process imports this, so the web parts are loaded late."""

from typing import Any
from urllib.parse import urlsplit

from airflow.configuration import conf
from airflow.plugins_manager import AirflowPlugin

from loadstone.airflow import run_listener
from loadstone.airflow.priority import BackfillsLast
from loadstone.airflow.timetable import WindowTimetable
from loadstone.airflow_home import settings
from loadstone.report.links import PREFIX

_PAGE = urlsplit(conf.get("api", "base_url", fallback="")).path.rstrip("/") + PREFIX


class _Report:
    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        from loadstone.airflow.report_app import app

        await app(scope, receive, send)


def _form_middleware(app: Any) -> Any:
    from loadstone.airflow.forms.middleware import FormMiddleware

    return FormMiddleware(app)


def _connection_middleware(app: Any) -> Any:
    from loadstone.airflow.unread_connections import UnreadConnections

    return UnreadConnections(app)


def _for_sqlite() -> list[dict[str, Any]]:
    """Sets up what its one writer needs, and gives the middleware for it."""
    if settings.SQLITE_OPTION not in conf.get("database", "sql_alchemy_conn"):
        return []
    from loadstone.airflow.sqlite.backfills import limit_backfills
    from loadstone.airflow.sqlite.middleware import OneChangeAtATime

    limit_backfills()
    return [{"name": "SQLite's one writer", "middleware": OneChangeAtATime}]


class LoadstonePlugin(AirflowPlugin):
    name = "loadstone"
    timetables = [WindowTimetable]
    priority_weight_strategies = [BackfillsLast]
    listeners = [run_listener]
    fastapi_root_middlewares = [
        {"name": "Loadstone forms", "middleware": _form_middleware},
        {"name": "Loadstone connections", "middleware": _connection_middleware},
        *_for_sqlite(),
    ]
    fastapi_apps = [{"name": "Loadstone report", "app": _Report(), "url_prefix": PREFIX}]
    external_views = [
        {"name": "Data", "destination": "nav", "url_route": "loadstone", "href": f"{_PAGE}/", "nav_top_level": True},
        {"name": "Data", "destination": "dag", "url_route": "loadstone_dag", "href": f"{_PAGE}/?dag={{DAG_ID}}"},
        {
            "name": "Data",
            "destination": "dag_run",
            "url_route": "loadstone_run",
            "href": f"{_PAGE}/?dag={{DAG_ID}}&run={{RUN_ID}}",
        },
    ]
