"""Starts Airflow, hands it to the supervisor, and stops it. Airflow is imported only once its environment is set."""

import gc
import os
import signal
import socket
import time
import warnings
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from loadstone.airflow_home.home import Home
from loadstone.errors import Failed, Problem
from loadstone.local_airflow import database
from loadstone.local_airflow.up import live_settings
from loadstone.local_airflow.up.service import (
    API_SERVER,
    DAG_PROCESSOR,
    HOST,
    SCHEDULER,
    TASK_API,
    Service,
    all_services,
)
from loadstone.local_airflow.up.warm import warm_up
from loadstone.local_airflow.up.watcher import Watcher
from loadstone.spec.project import Project

_RARELY = 20_000
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Stopped(BaseException):
    """The user wants it to end."""


@dataclass
class Launcher:
    project: Project
    port: int
    on_ready: Callable[[str], None]
    """Is given the address, once every service is healthy."""
    on_problems: Callable[[list[Problem]], None]
    on_news: Callable[[str], None]

    def run(self) -> None:
        """Returns after Ctrl-C or SIGTERM, with every process that it started gone."""
        home = Home(self.project)
        lock = home.claim()
        if lock is None:
            raise Failed("`loadstone up` is already running for this project.", hint="Use that one, or stop it.")
        with lock, suppress(Stopped), _stoppable():
            _check_free(self.port)
            tasks_port = self._set_up(home)
            if damage := database.prepare(home, dict(os.environ)):
                self.on_problems([damage])
            watcher = Watcher(self.project, self.on_problems)
            watcher.look()
            warnings.filterwarnings("ignore", "Using `httpx` with")  # it is about Airflow's own imports
            gc.disable()  # collecting would slow the imports, and later unshare the pages that the services share
            from loadstone.local_airflow.up import metadata
            from loadstone.local_airflow.up.supervisor import Supervisor

            metadata.load_airflow()
            gc.freeze()
            gc.set_threshold(_RARELY)
            gc.enable()
            services = all_services(home.logs, self.port, tasks_port)
            supervisor = Supervisor(home, services, watcher, self.on_problems, self.on_news)
            metadata.make_way_for(services)
            try:
                self._start(services, tasks_port, lambda: metadata.read().heartbeats)
                supervisor.watch(damage)
            finally:
                for each in _STOP_SIGNALS:
                    signal.signal(each, signal.SIG_IGN)
                supervisor.stop()

    def _set_up(self, home: Home) -> int:
        """Gives the port of the tasks' API server. They have their own, so that a busy UI cannot hold them up."""
        with socket.create_server((HOST, 0)) as probe:
            tasks_port: int = probe.getsockname()[1]
        live_settings.follow(self.project.root / ".env")
        os.environ.update(home.environment())
        os.environ.setdefault("AIRFLOW__API__BASE_URL", f"http://{HOST}:{self.port}")
        os.environ["AIRFLOW__CORE__EXECUTION_API_SERVER_URL"] = f"http://{HOST}:{tasks_port}/execution/"
        direct = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
        os.environ["no_proxy"] = os.environ["NO_PROXY"] = f"{direct},{HOST}" if direct else HOST
        os.chdir(self.project.root)
        home.logs.mkdir(exist_ok=True)
        return tasks_port

    def _start(self, services: dict[str, Service], tasks_port: int, heartbeats: Callable[[], Collection[str]]) -> None:
        def wait_for(is_ready: Callable[[], bool]) -> None:
            while not is_ready():
                for service in (each for each in services.values() if each.has_ended):
                    raise Failed(f"Airflow's {service.name} stopped as it started.", hint=f"See why in {service.log}.")
                time.sleep(0.1)

        services[TASK_API].start()
        services[API_SERVER].start()
        warm_up()
        services[DAG_PROCESSOR].start()
        wait_for(lambda: _listens(tasks_port))
        services[SCHEDULER].start()
        wait_for(lambda: _listens(self.port) and {SCHEDULER, DAG_PROCESSOR} <= set(heartbeats()))
        self.on_ready(f"http://{HOST}:{self.port}")
        # It builds its routes at the first request, which would cost the first task seconds.
        with suppress(OSError), socket.create_connection((HOST, tasks_port)) as connection:
            connection.sendall(b"GET /execution/health HTTP/1.0\r\n\r\n")


@contextmanager
def _stoppable() -> Iterator[None]:
    def stop(*_: object) -> None:
        raise Stopped

    before = {each: signal.getsignal(each) for each in _STOP_SIGNALS}
    for each in _STOP_SIGNALS:
        if each is not signal.SIGHUP or before[each] is not signal.SIG_IGN:  # under nohup, it is to stay
            signal.signal(each, stop)
    try:
        yield
    finally:
        for each, handler in before.items():
            signal.signal(each, handler)


def _check_free(port: int) -> None:
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        why = "is in use" if _listens(port) else f"cannot be opened ({os.strerror(error.errno or 0)})"
        raise Failed(f"Port {port} {why}.", hint=f"Choose another, as in `loadstone up --port {port + 1}`.") from None


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0
