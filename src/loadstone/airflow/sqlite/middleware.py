"""Keeps Airflow's API server from waiting for itself on SQLite."""

import asyncio
from typing import Any


class OneChangeAtATime:
    """Lets requests that change something in one by one.

    Each writes its audit entry on the server's event loop. If that waited for the write lock, the request that holds
    the lock could not get to its commit, which needs the same loop.
    """

    def __init__(self, app: Any) -> None:
        self._app, self._lock = app, asyncio.Lock()

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if scope.get("method", "GET") in ("GET", "HEAD", "OPTIONS"):
            await self._app(scope, receive, send)
        else:
            async with self._lock:
                await self._app(scope, receive, send)
