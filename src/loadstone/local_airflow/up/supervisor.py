"""Keeps Airflow well once it has started: says what is wrong, repairs what it can, and has the recipients told."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from loadstone.airflow_home import backups, settings
from loadstone.airflow_home.home import Home
from loadstone.errors import Invalid, Problem
from loadstone.local_airflow import database
from loadstone.local_airflow.up import metadata
from loadstone.local_airflow.up.errand import Errand
from loadstone.local_airflow.up.health import Health
from loadstone.local_airflow.up.incidents import Incident, Incidents
from loadstone.local_airflow.up.lookout import Lookout
from loadstone.local_airflow.up.recipients import Recipients
from loadstone.local_airflow.up.service import TRIGGERER, Service
from loadstone.local_airflow.up.upkeep import do_chores
from loadstone.local_airflow.up.watcher import Watcher
from loadstone.workspace.run import plainly

_TICK = 0.5
_LOOK_EVERY = 3
_CHECKING_SHARE = 0.01
"""Of the time, how much goes on checking the whole database for damage."""
_DATABASE, _UPKEEP = "database", "upkeep"
_OUTAGE = "outage"


class Supervisor:
    def __init__(
        self,
        home: Home,
        services: dict[str, Service],
        watcher: Watcher,
        on_problems: Callable[[list[Problem]], None],
        on_news: Callable[[str], None],
    ) -> None:
        self._home, self._services, self._watcher = home, services, watcher
        self._say, self._on_news = on_problems, on_news
        self._patience, self._upkeep_every = _seconds(settings.PATIENCE), _seconds(settings.UPKEEP_EVERY)
        self._health, self._recipients = Health(self._patience), Recipients(home)
        self._incidents = Incidents(home, os.environ["AIRFLOW__API__BASE_URL"], self._patience, on_problems)
        judging: Errand[dict[str, Problem | None]] = Errand("Looking for overdue runs", home.logs / "alerts.log")
        self._lookout = Lookout(watcher, self._incidents, self._recipients, judging, self._patience, on_problems)
        self._upkeep: Errand[list[Problem]] = Errand("Airflow's backup and clean-up", home.logs / "upkeep.log")
        self._next_look = self._next_upkeep = 0.0
        self._next_check = time.monotonic() + self._patience
        self._saved_by_users: int | None = None
        self._files: list[int | None] | None = None
        self._unusable_since: float | None = None
        self._outages: dict[str, float] = {}
        """When each was last seen."""
        self._said: dict[str, float] = {}

    def watch(self, damage: Problem | None) -> None:
        """Goes on until it is interrupted. `damage` is what was repaired at the start."""
        self._incidents.end(_OUTAGE, self._incidents.names(_OUTAGE))
        self._recipients.learn(self._watcher.jobs)
        if damage:
            self._alert(damage.message, "database was damaged", damage)
        while True:
            time.sleep(_TICK)
            for duty in (self._follow_edits, self._look, self._restart, self._keep_up, self._incidents.send):
                with self._carrying_on():
                    duty()

    def stop(self) -> None:
        for errand in (self._incidents.errand, self._lookout.errand):
            errand.stop()
        self._stop_services()
        if self._home.uses_own_database:
            with self._carrying_on():
                backups.back_up(self._home)

    def _follow_edits(self) -> None:
        files = self._watcher.look()
        if self._unusable_since is None:
            metadata.parse_soon(files)

    def _look(self) -> None:
        ended = [each for each in self._services.values() if each.has_ended and not each.is_stopped]
        if not ended and time.monotonic() < self._next_look:
            return None
        self._next_look = time.monotonic() + _LOOK_EVERY
        for service in ended:
            service.stop()
        if (ended or time.monotonic() > self._next_check) and self._is_damaged():
            return self._start_anew()
        if self._files_were_swapped():
            message = "The files of Airflow's database were replaced or deleted, so every service is started again."
            return self._start_anew(Problem(message, f"Let no other program change {self._home.folder}."))
        try:
            readings = metadata.read()
        except metadata.Unusable as error:
            return self._bear_without_database(error.problems[0])
        if self._unusable_since is not None:
            self._unusable_since = None
            self._health.start_afresh()
            self._on_news("Airflow's database answers again.")
        unwell = {each.name: "stopped" for each in ended} | self._health.silent(self._services.values(), readings)
        for name, failure in unwell.items():
            self._services[name].stop()
            problem = Problem(
                f"Airflow's {name} {failure}, and is started again.", f"Its log is {self._services[name].log}."
            )
            self._say([problem])
            self._alert(name, f"{name} is unwell", problem)
        return self._act_on(readings)

    def _act_on(self, readings: metadata.Readings) -> None:
        if readings.has_deferred_tasks and not self._services[TRIGGERER].is_started:
            self._services[TRIGGERER].start()
        has_new_entries = readings.saved_by_users != self._saved_by_users
        if self._recipients.learn(self._watcher.jobs) or has_new_entries:
            self._incidents.remember_connections(self._recipients.everyone())
        if has_new_entries:  # they could not be made again from anything else
            self._saved_by_users, self._next_upkeep = readings.saved_by_users, 0
        # One that comes and goes is told of once, until it has stayed away for two rounds of upkeep.
        over = [name for name, seen in self._outages.items() if time.monotonic() - seen > 2 * self._upkeep_every]
        self._incidents.end(_OUTAGE, over)
        self._outages = {name: seen for name, seen in self._outages.items() if name not in over}
        self._lookout.look(readings.import_errors)

    def _bear_without_database(self, problem: Problem) -> None:
        """The services would only fail again meanwhile, so the database alone is told of."""
        now = time.monotonic()
        if self._unusable_since is None:
            self._unusable_since, self._next_check = now, now
            self._say([problem])
        elif now - self._unusable_since > self._patience:
            self._unusable_since = now
            hint = "No pipeline runs until it is back. Then they catch up by themselves."
            self._alert(_DATABASE, "database cannot be used", Problem(problem.message, hint))
            if self._home.uses_own_database:
                self._start_anew()

    def _is_damaged(self) -> bool:
        began, self._next_check = time.monotonic(), time.monotonic() + self._patience
        with self._carrying_on():
            if self._home.uses_own_database and backups.damage(self._home):
                return True
        self._next_check = max(self._next_check, began + (time.monotonic() - began) / _CHECKING_SHARE)
        return False

    def _files_were_swapped(self) -> bool:
        """The services would go on with the old ones, and each new connection would see another database."""
        before, self._files = self._files, None
        # SQLite itself removes its log when the last connection closes.
        if self._home.uses_own_database and not any(each.is_stopped for each in self._services.values()):
            files = (self._home.database, Path(f"{self._home.database}-wal"))
            self._files = [file.stat().st_ino if file.exists() else None for file in files]
        return bool(before and self._files and None not in before and before != self._files)

    def _start_anew(self, cause: Problem | None = None) -> None:
        """With every service stopped, the database can be replaced if need be. `_restart` then starts them."""
        self._stop_services()
        if damage := database.prepare(self._home, dict(os.environ)):
            self._say([damage])
            self._alert(damage.message, "database was damaged", damage)
        elif cause:
            self._say([cause])
            self._alert(_DATABASE, "database lost its files", cause)

    def _restart(self) -> None:
        waiting = [name for name, each in self._services.items() if each.may_restart]
        if waiting and self._unusable_since is None:
            try:
                metadata.make_way_for(waiting)
            except metadata.Unusable as error:  # it can be read, but not written
                self._alert(_DATABASE, "database cannot be used", error.problems[0])
                raise
            self._files = None
            for name in waiting:
                self._services[name].start()

    def _keep_up(self) -> None:
        if problems := self._upkeep.result():
            self._say(problems)
            self._alert(_UPKEEP, "upkeep has failed", *problems)
        if time.monotonic() > self._next_upkeep and not self._upkeep.is_running and self._unusable_since is None:
            self._next_upkeep = time.monotonic() + self._upkeep_every
            self._upkeep.start(partial(do_chores, self._home))

    def _stop_services(self) -> None:
        self._upkeep.stop()
        for service in reversed(self._services.values()):
            service.stop()

    def _alert(self, name: str, headline: str, *problems: Problem) -> None:
        self._outages[name] = time.monotonic()
        subject = f"{self._home.project.root.name}: Airflow's {headline}"
        self._incidents.note((_OUTAGE, name), Incident(subject, [*problems], self._recipients.everyone()))

    @contextmanager
    def _carrying_on(self) -> Iterator[None]:
        """Whatever fails here, what runs must go on running. An error that stays is said again only now and then."""
        try:
            yield
        except Exception as error:
            now, failure = time.monotonic(), plainly(error)
            self._said = {text: when for text, when in self._said.items() if now - when < self._upkeep_every}
            if self._said.setdefault(str(failure), now) == now:
                self._say(failure.problems)


def _seconds(setting: str) -> float:
    text = os.environ[setting]
    if not text.isdecimal() or not int(text):
        raise Invalid(f"{setting} is `{text}`.", hint="Give it a whole number of seconds.")
    return int(text)
