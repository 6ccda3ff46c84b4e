"""Stands between Airflow's forms and its API, where no other hook can refuse a run or add a connection type."""

import json
import re
from typing import Any

from fastapi import Request
from fastapi.responses import JSONResponse
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from loadstone.airflow import internals
from loadstone.airflow.forms.connection_form import tidy_extras, with_missing_types
from loadstone.airflow.forms.trigger_request import labels_for
from loadstone.errors import Invalid

_TRIGGER = re.compile(r"/api/v2/dags/([^/]+)/dagRuns$")
_CONNECTION = re.compile(r"/api/v2/connections(/[^/]+)?$")


class FormMiddleware:
    """Whatever it does not understand goes on unchanged, for Airflow to answer."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        method, path = scope.get("method"), scope.get("path", "")
        if method == "POST" and (found := _TRIGGER.search(path)):
            await self._trigger(Request(scope, receive), found[1], send)
        elif method in ("POST", "PATCH") and _CONNECTION.search(path):
            request = Request(scope, receive)
            await self._pass_on(request, tidy_extras(await _json_object(request)), send)
        elif method == "GET" and path.endswith(internals.CONNECTION_TYPES_PATH):
            await self.app(scope, receive, _adding_connection_types(send))
        else:
            await self.app(scope, receive, send)

    async def _trigger(self, request: Request, dag_id: str, send: Send) -> None:
        asked = internals.read_trigger_request(await _json_object(request))
        dag = await internals.dag_to_trigger(request, dag_id) if asked else None
        try:
            labels = labels_for(dag, asked) if dag else {}
        except Invalid as error:
            await JSONResponse({"detail": str(error)}, 400)(request.scope, request.receive, send)
        else:
            await self._pass_on(request, labels, send)

    async def _pass_on(self, request: Request, changes: dict[str, str], send: Send) -> None:
        body = await request.body()
        if changes:
            body = json.dumps(await _json_object(request) | changes).encode()
            MutableHeaders(scope=request.scope)["content-length"] = str(len(body))
        unread: list[Message] = [{"type": "http.request", "body": body}]

        async def receive() -> Message:
            return unread.pop() if unread else await request.receive()

        await self.app(request.scope, receive, send)


async def _json_object(request: Request) -> dict[str, Any]:
    try:
        found = await request.json()
    except ValueError:
        return {}
    return found if isinstance(found, dict) else {}


def _adding_connection_types(send: Send) -> Send:
    held: list[Message] = []

    async def send_with_types(message: Message) -> None:
        held.append(message)
        if message["type"] != "http.response.body" or message.get("more_body"):
            return
        start, *parts = held
        body = b"".join(part.get("body", b"") for part in parts)
        if start["status"] == 200:
            body = json.dumps(with_missing_types(json.loads(body))).encode()
            MutableHeaders(scope=start)["content-length"] = str(len(body))
        await send(start)
        await send({"type": "http.response.body", "body": body})

    return send_with_types
