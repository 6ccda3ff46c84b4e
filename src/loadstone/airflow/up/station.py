"""Starts Airflow, keeps it running, and stops it. Airflow is imported only once its environment is set."""

import gc
import os
import signal
import socket
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from loadstone.airflow import database
from loadstone.airflow.home import Home
from loadstone.airflow.up import live_settings
from loadstone.airflow.up.logs import trim_logs
from loadstone.airflow.up.service import Service
from loadstone.airflow.up.warm import warm_up
from loadstone.airflow.up.watcher import Watcher
from loadstone.errors import Failed, LoadstoneError, Problem
from loadstone.spec.project import Project

if TYPE_CHECKING:
    from loadstone.airflow.up.metadata import Metadata

HOST = "127.0.0.1"
_TICK = 0.5
_TRIM_EVERY = 3600
_RARELY = 20_000
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Stopped(BaseException):
    """The user wants it to end."""


@dataclass
class Station:
    project: Project
    port: int
    on_ready: Callable[[str], None]
    """Is given the address, once every service is healthy."""
    on_problems: Callable[[list[Problem]], None]

    def run(self) -> None:
        """Returns after Ctrl-C or SIGTERM, with every process that it started gone."""
        home = Home(self.project)
        lock = home.claim()
        if lock is None:
            raise Failed("`loadstone up` is already running for this project.", hint="Use that one, or stop it.")
        with lock, suppress(Stopped), _stoppable():
            _check_free(self.port)
            tasks_port = self._set_up(home)
            watcher = Watcher(self.project, self.on_problems)
            watcher.look()
            warnings.filterwarnings("ignore", "Using `httpx` with")  # it is about Airflow's own imports
            gc.disable()  # collecting would slow the imports, and later unshare the pages that the services share
            from loadstone.airflow.up.metadata import Metadata

            metadata = Metadata()
            gc.freeze()
            gc.set_threshold(_RARELY)
            gc.enable()
            metadata.forget_earlier_services()
            metadata.fit_pool_to_workers()
            services = _services(home, self.port, tasks_port)
            try:
                self._start(services, metadata, tasks_port)
                self._watch(home, services, watcher, metadata)
            finally:
                for each in _STOP_SIGNALS:
                    signal.signal(each, signal.SIG_IGN)
                for service in reversed(services.values()):
                    service.stop()

    def _set_up(self, home: Home) -> int:
        """Tasks have an API server of their own. On SQLite, one that also serves the UI deadlocks now and then."""
        with socket.create_server((HOST, 0)) as probe:
            tasks_port: int = probe.getsockname()[1]
        live_settings.follow(self.project.root / ".env")
        os.environ.update(home.environment())
        os.environ.setdefault("AIRFLOW__API__BASE_URL", f"http://{HOST}:{self.port}")
        os.environ["AIRFLOW__CORE__EXECUTION_API_SERVER_URL"] = f"http://{HOST}:{tasks_port}/execution/"
        direct = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
        os.environ["no_proxy"] = os.environ["NO_PROXY"] = f"{direct},{HOST}" if direct else HOST
        os.chdir(self.project.root)
        database.migrate(home, dict(os.environ))
        home.logs.mkdir(exist_ok=True)
        return tasks_port

    def _start(self, services: dict[str, Service], metadata: "Metadata", tasks_port: int) -> None:
        def wait_for(is_ready: Callable[[], bool]) -> None:
            while not is_ready():
                for service in (each for each in services.values() if each.has_died):
                    raise Failed(f"Airflow's {service.name} stopped as it started.", hint=f"See why in {service.log}.")
                time.sleep(0.05)

        services["task-api"].start()
        services["api-server"].start()
        warm_up()
        services["dag-processor"].start()
        wait_for(lambda: _listens(tasks_port))
        services["scheduler"].start()
        wait_for(lambda: _listens(self.port) and metadata.is_healthy())
        self.on_ready(f"http://{HOST}:{self.port}")
        # It builds its routes at the first request, which would cost the first task seconds.
        with suppress(OSError), socket.create_connection((HOST, tasks_port)) as connection:
            connection.sendall(b"GET /execution/health HTTP/1.0\r\n\r\n")

    def _watch(self, home: Home, services: dict[str, Service], watcher: Watcher, metadata: "Metadata") -> None:
        trimmed = time.monotonic() - _TRIM_EVERY
        while True:
            time.sleep(_TICK)
            try:
                for service in (each for each in services.values() if each.has_died and each.may_restart):
                    message = f"Airflow's {service.name} stopped, and is started again."
                    self.on_problems([Problem(message, f"Its log is {service.log}.")])
                    service.stop()
                    metadata.forget_earlier_services(service.name)
                    service.start()
                metadata.parse_soon(watcher.look())
                if not services["triggerer"].is_started and metadata.has_deferred_tasks():
                    services["triggerer"].start()
                if time.monotonic() - trimmed > _TRIM_EVERY:
                    trimmed = time.monotonic()
                    trim_logs(home)
            except (LoadstoneError, OSError) as error:  # what runs must go on running
                self.on_problems([Problem(str(error))])
                time.sleep(10 * _TICK)


def _services(home: Home, port: int, tasks_port: int) -> dict[str, Service]:
    """In the order in which they need one another. The log servers would listen on every interface."""
    api = ["api-server", "--host", HOST, "--workers", "1"]
    commands = {
        "task-api": [*api, "--port", str(tasks_port), "--apps", "execution"],
        "api-server": [*api, "--port", str(port), "--apps", "core"],
        "dag-processor": ["dag-processor"],
        "triggerer": ["triggerer", "--skip-serve-logs"],
        "scheduler": ["scheduler", "--skip-serve-logs"],
    }
    return {name: Service(name, command, home.logs / f"{name}.log") for name, command in commands.items()}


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
