"""All that Loadstone's forms use of Airflow's private names. Check it whenever the supported Airflow changes.

Airflow is imported only inside the functions, since most callers need just one of them.
"""

import sys
import traceback
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fastapi import Request

CONNECTION_TYPES_PATH = "/ui/connections/hook_meta"
"""Where the connection form gets its types."""


def import_without_traceback(kind: type[Exception]) -> None:
    """Have such an error in a DAG file shown as its message alone. Airflow's setting would do so for every error."""

    def format_exc(*arguments: Any, **options: Any) -> str:
        error = sys.exception()
        return str(error) if isinstance(error, kind) else traceback.format_exc(*arguments, **options)

    if importer := sys.modules.get("airflow.dag_processing.importers.python_importer"):
        vars(importer)["traceback"] = SimpleNamespace(**vars(traceback) | {"format_exc": format_exc})


def read_trigger_request(body: dict[str, Any]) -> Any:
    """The request as Airflow reads it, or None if Airflow will refuse it."""
    from airflow.api_fastapi.core_api.datamodels.dag_run import TriggerDAGRunPostBody

    try:
        return TriggerDAGRunPostBody.model_validate(body)
    except ValueError:
        return None


async def dag_to_trigger(request: "Request", dag_id: str) -> Any:
    """The latest stored version of a DAG, or None if there is none that the request's user may trigger."""
    from airflow.api_fastapi.auth.managers.models.resource_details import DagAccessEntity
    from airflow.api_fastapi.common.dagbag import dag_bag_from_app
    from airflow.api_fastapi.core_api.security import bearer_scheme, get_user, requires_access_dag
    from airflow.utils.session import create_session
    from fastapi import HTTPException
    from fastapi.concurrency import run_in_threadpool

    def find(user: Any) -> Any:
        requires_access_dag("POST", DagAccessEntity.RUN, dag_id)(request, user)
        with create_session(scoped=False) as session:
            return dag_bag_from_app(request).get_latest_version_of_dag(dag_id, session=session)

    try:
        return await run_in_threadpool(find, await get_user(request, None, await bearer_scheme(request)))
    except HTTPException:
        return None
