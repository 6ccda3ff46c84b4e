"""Airflow's services, each as a child process that can be started again."""

import multiprocessing
import sys
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from loadstone.local_airflow.command import become
from loadstone.local_airflow.up.child import Child

HOST = "127.0.0.1"
TASK_API, API_SERVER, DAG_PROCESSOR = "task-api", "api-server", "dag-processor"
TRIGGERER, SCHEDULER = "triggerer", "scheduler"
_LONGEST_PAUSE = 60
"""The seconds between two starts double up to this, so that a service that cannot run does not spin."""


@dataclass
class Service:
    name: str
    command: list[str]
    log: Path
    health_url: str | None = None
    """Where a server answers. The other services write heartbeats into the database."""
    started: float = 0
    is_stopped: bool = False
    """Whether `up` has ended it, or has cleared up after it."""
    _child: Child | None = None
    _pause: float = 0

    @property
    def is_started(self) -> bool:
        return self._child is not None

    @property
    def has_ended(self) -> bool:
        return self._child is not None and self._child.has_ended

    @property
    def may_restart(self) -> bool:
        return self.is_stopped and time.monotonic() - self.started > self._pause

    def start(self) -> None:
        ran_well = not self._pause or time.monotonic() - self.started > 2 * _LONGEST_PAUSE
        self.started, self._pause = time.monotonic(), 2 if ran_well else min(2 * self._pause, _LONGEST_PAUSE)
        self._child, self.is_stopped = Child(partial(_serve, self.command), self.log), False

    def stop(self) -> None:
        if self._child:
            self._child.stop()
            self.is_stopped = True


def all_services(logs: Path, port: int, tasks_port: int) -> dict[str, Service]:
    """In the order in which they need one another. The log servers would listen on every interface."""
    api = ["api-server", "--host", HOST, "--workers", "1"]
    commands = {
        TASK_API: [*api, "--port", str(tasks_port), "--apps", "execution"],
        API_SERVER: [*api, "--port", str(port), "--apps", "core"],
        DAG_PROCESSOR: ["dag-processor"],
        TRIGGERER: ["triggerer", "--skip-serve-logs"],
        SCHEDULER: ["scheduler", "--skip-serve-logs"],
    }
    urls = {
        TASK_API: f"http://{HOST}:{tasks_port}/execution/health",
        API_SERVER: f"http://{HOST}:{port}/api/v2/monitor/health",
    }
    return {name: Service(name, command, logs / f"{name}.log", urls.get(name)) for name, command in commands.items()}


def _serve(command: list[str]) -> None:
    if sys.platform == "linux":
        multiprocessing.set_start_method("fork", force=True)
    become(*command)
