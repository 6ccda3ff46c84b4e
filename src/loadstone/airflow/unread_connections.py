"""Keeps the API server from telling a task that a connection is missing when it only failed to read it."""

import logging
import re
from http import HTTPStatus

from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from loadstone.airflow import ask

_ASKED_BY_A_TASK = re.compile(r"/execution/connections/([^/]+)$")
_log = logging.getLogger(__name__)


class UnreadConnections:
    """Airflow answers 404 also after a wrong Fernet key, or an error of its database or secrets backend."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        asked = _ASKED_BY_A_TASK.search(scope.get("path", "")) if scope.get("method") == "GET" else None
        if not asked:
            return await self.app(scope, receive, send)
        answer: list[Message] = []

        async def hold(message: Message) -> None:
            answer.append(message)

        await self.app(scope, receive, hold)
        if answer[0]["status"] == HTTPStatus.NOT_FOUND and not await run_in_threadpool(_is_missing, asked[1]):
            # Not a 5xx, which every task of this Airflow would retry for a long time.
            detail = {"reason": "unreadable", "message": "The connection cannot be read."}
            return await JSONResponse({"detail": detail}, HTTPStatus.FAILED_DEPENDENCY)(scope, receive, send)
        for message in answer:
            await send(message)
        return None


def _is_missing(name: str) -> bool:
    try:
        return ask.as_json(name) is None
    except Exception as error:  # each backend has errors of its own, whose text may quote the secret
        _log.error("The connection %r cannot be read: %s", name, type(error).__name__)
        return False
