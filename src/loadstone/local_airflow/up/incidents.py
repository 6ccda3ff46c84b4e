"""What `up` has found wrong, and who has been told of it. Each is told once, until it has ended."""

import json
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from loadstone.airflow_home.home import Home
from loadstone.alerts import alert_trouble
from loadstone.connections import Connection, Connections
from loadstone.errors import LoadstoneError, Problem
from loadstone.local_airflow.up import metadata
from loadstone.local_airflow.up.errand import Errand
from loadstone.spec.notify import Recipient
from loadstone.storage.local import LocalFiles

Key = tuple[str, str]
"""The kind of trouble, and what has it."""
Sent = dict[Key, tuple[set[str], list[Problem]]]
"""For each incident, its receipts, and what could not be sent."""
_FILE = "told.json"


@dataclass
class Incident:
    subject: str
    problems: list[Problem]
    recipients: list[Recipient]
    send_at: float | None = 0
    """None once everyone has been told."""
    unsent: list[Problem] = field(default_factory=list)


class Incidents:
    """All is held in memory, so that a full disk or a lost database can be told of too."""

    def __init__(self, home: Home, url: str, retry_after: float, say: Callable[[list[Problem]], None]) -> None:
        self._home, self._url, self._retry_after, self._say = home, url, retry_after, say
        self._open: dict[Key, Incident] = {}
        self._told: dict[Key, set[str]] = {}
        self._connections: dict[str, Connection | None] = {}
        self.errand: Errand[Sent] = Errand("Sending alerts", home.logs / "alerts.log")
        with suppress(OSError, ValueError):
            self._told = {(kind, name): set(told) for kind, name, told in json.loads((home.folder / _FILE).read_text())}

    def note(self, key: Key, incident: Incident) -> bool:
        """Whether it is news. One that is open already gets the latest words, if it has yet to be sent."""
        if known := self._open.get(key):
            incident.send_at, incident.unsent = known.send_at, known.unsent
        self._open[key] = incident
        return known is None

    def names(self, kind: str) -> set[str]:
        """Also of those that were told of before `up` was started again."""
        return {name for each, name in (*self._open, *self._told) if each == kind}

    def end(self, kind: str, names: Collection[str]) -> None:
        for name in names:
            self._open.pop((kind, name), None)
            if self._told.pop((kind, name), None):
                self._save()

    def remember_connections(self, recipients: list[Recipient]) -> None:
        """They may be in Airflow's database, and so be out of reach when it is the one in trouble."""
        names = {it.connection for it in recipients if it.email} | {name for it in recipients for _, name in it.chats}
        for name in names:
            with suppress(Exception):
                self._connections[name] = metadata.find_connection(name)

    def send(self) -> None:
        """Starts sending what is due, and takes in how the last sending went."""
        with suppress(LoadstoneError):  # it is tried again
            for key, (told, unsent) in (self.errand.result() or {}).items():
                self._settle(key, told, unsent)
        now = time.monotonic()
        due = {key: it for key, it in self._open.items() if it.send_at is not None and it.send_at <= now}
        if due and not self.errand.is_running:
            for incident in due.values():
                incident.send_at = now + self._retry_after
            self.errand.start(partial(_send, due, self._told, self._connections, self._url))

    def _settle(self, key: Key, told: set[str], unsent: list[Problem]) -> None:
        if incident := self._open.get(key):
            if unsent != incident.unsent:
                self._say(unsent)
            incident.send_at, incident.unsent = incident.send_at if unsent else None, unsent
            self._told[key] = told
            self._save()

    def _save(self) -> None:
        with suppress(OSError):
            text = json.dumps([[*key, sorted(told)] for key, told in self._told.items()])
            LocalFiles(self._home.folder).write(_FILE, text.encode())


def _send(due: dict[Key, Incident], told: dict[Key, set[str]], known: dict[str, Connection | None], url: str) -> Sent:
    def find(name: str) -> Connection | None:
        try:
            return metadata.find_connection(name)
        except metadata.Unusable:
            if name in known:
                return known[name]
            raise

    connections, sent = Connections(find, airflow_first=True), {}
    for key, it in due.items():
        receipts = told.get(key, set())
        sent[key] = receipts, alert_trouble(it.subject, it.problems, it.recipients, connections, receipts, url)
    return sent
