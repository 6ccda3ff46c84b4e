"""Notices what has gone silent, though its process may still be there."""

import time
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass, field
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException
from urllib.parse import urlsplit

from loadstone.local_airflow.up.metadata import Readings
from loadstone.local_airflow.up.service import SCHEDULER, Service

_LONGEST_ANSWER = 5


@dataclass
class Health:
    """It goes by how long it has watched a sign stay the same, so a machine's sleep or a reset clock is no silence."""

    patience: float
    _signs: dict[str, tuple[object, float]] = field(default_factory=dict)

    def silent(self, services: Iterable[Service], readings: Readings) -> dict[str, str]:
        """What each service that is unwell has failed to do."""
        found: dict[str, str] = {}
        for service in (each for each in services if each.is_started and not each.has_ended):
            if service.health_url:
                signs: dict[str, object] = {"has not answered": _answers(service.health_url) and time.monotonic()}
            else:
                signs = {"has had no heartbeat": readings.heartbeats.get(service.name)}
            if service.name == SCHEDULER:
                # A worker that is killed while it waits takes the lock of the workers' queue with it.
                signs["has started none of its queued tasks"] = readings.untaken_task or time.monotonic()
            for failure, sign in signs.items():
                if self._is_stuck(f"{service.name} {failure}", (service.started, sign)):
                    found.setdefault(service.name, f"{failure} for {self.patience:.0f} s")
        return found

    def start_afresh(self) -> None:
        self._signs.clear()

    def _is_stuck(self, name: str, sign: object) -> bool:
        if name not in self._signs or self._signs[name][0] != sign:
            self._signs[name] = sign, time.monotonic()
        return time.monotonic() - self._signs[name][1] > self.patience


def _answers(url: str) -> bool:
    address = urlsplit(url)
    try:
        with closing(HTTPConnection(address.netloc, timeout=_LONGEST_ANSWER)) as server:
            server.request("GET", address.path)
            return server.getresponse().status < HTTPStatus.INTERNAL_SERVER_ERROR
    except (OSError, HTTPException):
        return False
