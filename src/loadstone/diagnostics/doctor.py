"""Tries everything outside the project that its pipelines need. It loads no data and sends no alert."""

import re
import secrets
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from threading import Thread
from typing import Literal

from loadstone.alerts.mail import MailServer, bare_address, split_addresses
from loadstone.connections import Connections
from loadstone.errors import Failed, Invalid, LoadstoneError, Problem, counted
from loadstone.frozen import frozen
from loadstone.hiding import hiding
from loadstone.modes.base import Consent
from loadstone.ports.publishing import Publication
from loadstone.ports.reading import Reading, open_source
from loadstone.rows import engine
from loadstone.spec import templates
from loadstone.spec.mirror import MIRROR, Mirror
from loadstone.spec.project import Job, Project
from loadstone.spec.source import BaseSource
from loadstone.storage import Location, locate
from loadstone.storage.local import LocalFiles
from loadstone.user_code import RunContext, try_import
from loadstone.workspace.run import plainly
from loadstone.workspace.vault import StoreVault
from loadstone.workspace.workspace import Workspace

PATIENCE_SECONDS = 90
_SETTING = re.compile(r"\$\{\w+\}")


@frozen
class Diagnosis:
    subject: str
    outcome: Literal["ok", "warning", "fault"]
    problems: list[Problem]
    """If all is well, one that says what was seen."""
    pipelines: list[str]
    """Those that need it."""


@dataclass
class _Need:
    subject: str
    attempt: Callable[[], str | Problem]
    """Gives what it saw, or a Problem for a warning. A fault is raised."""
    texts: list[str]
    """Its templates. It cannot be tried while a setting in them has no value."""
    after: str = ""
    """The subject of a need that must be met first."""
    pipelines: list[str] = field(default_factory=list)


def examine(project: Project, connections: Connections, name: str | None = None) -> Iterator[Diagnosis]:
    """What several pipelines share is tried once. No fault stops the rest."""
    settings = project.settings
    jobs, broken = ({name: project.job(name)}, {}) if name else project.lint()
    for each, problems in broken.items():
        yield Diagnosis(f"pipeline {each}", "fault", problems, [each])
    store = partial(_try_folder, project, connections, f"{settings.store.rstrip('/')}/", settings.store_connection)
    needs = {"store": _Need("store", store, [settings.store])}
    for job in jobs.values():
        for need in _needs_of(job, connections):
            users = needs.setdefault(need.subject, need).pipelines
            users += [] if job.name in users else [job.name]
    unset = _unset_settings(list(needs.values()))
    yield from unset.values()
    faulty: set[str] = set()
    for need in needs.values():
        if need.after not in faulty and not any(setting in text for setting in unset for text in need.texts):
            yield (diagnosis := _diagnose_in_time(need))
            if diagnosis.outcome == "fault":
                faulty.add(need.subject)
    if silent := [job.name for job in jobs.values() if job.pipeline.schedule and not job.pipeline.notify.failure]:
        hint = "Add `notify: {failure: [{email: you@example.com}]}` to it, or under `defaults` in loadstone.yaml."
        yield Diagnosis("alerts", "warning", [Problem("Nobody is told when a scheduled run fails.", hint)], silent)


def _diagnose_in_time(need: _Need) -> Diagnosis:
    """Some clients try again for ten minutes, and cannot be stopped. Such a one is left behind."""
    answers: list[Diagnosis] = []
    thread = Thread(target=lambda: answers.append(_diagnose(need)), daemon=True)
    thread.start()
    thread.join(PATIENCE_SECONDS)
    hint = "Check its address and the network. A destination also keeps one waiting while a load is running."
    silence = Problem(f"It gave no answer in {PATIENCE_SECONDS} seconds.", hint)
    return answers[0] if answers else Diagnosis(need.subject, "fault", [silence], need.pipelines)


def _diagnose(need: _Need) -> Diagnosis:
    try:
        seen = need.attempt()
    except Exception as error:
        return Diagnosis(need.subject, "fault", plainly(error).problems, need.pipelines)
    if isinstance(seen, Problem):
        return Diagnosis(need.subject, "warning", [seen], need.pipelines)
    return Diagnosis(need.subject, "ok", [Problem(seen)], need.pipelines)


def _unset_settings(needs: list[_Need]) -> dict[str, Diagnosis]:
    unset: dict[str, Diagnosis] = {}
    for need in needs:
        for setting in _SETTING.findall(" ".join(need.texts)):
            try:
                templates.render(setting)
            except Invalid as error:
                known = unset.setdefault(setting, Diagnosis(f"setting {setting[2:-1]}", "fault", error.problems, []))
                known.pipelines.extend(name for name in need.pipelines if name not in known.pipelines)
    return unset


def _needs_of(job: Job, connections: Connections) -> Iterator[_Need]:
    pipeline, project = job.pipeline, job.project
    if unset := job.unset_in_sql:
        yield _Need(f"SQL of {job.name}", str, [f"${{{name}}}" for name in unset])
    if job.loads_tables:
        yield _Need(f"destination {pipeline.to}", partial(_try_destination, job, connections), [])
    if mirror := pipeline.mirror:
        attempt = partial(_try_mirror, job, connections, mirror)
        yield _Need(f"mirror {job.name}", attempt, [mirror.into], f"destination {pipeline.to}")
    if tables := [flow.output.table or "" for flow in job.flows.values() if flow.output.loads_table]:
        yield _Need(
            f"tables of {job.name}", partial(_try_tables, job, connections), tables, f"destination {pipeline.to}"
        )
    for name, source in pipeline.sources.items():
        reading = partial(_try_source, job, connections, name, source)
        yield _Need(f"source {job.name}.{name}", reading, [source.address])
    for name, output in pipeline.outputs.items():
        if output.file:
            writing = partial(_try_folder, project, connections, output.file, output.connection)
            yield _Need(f"output {job.name}.{name}", writing, [output.file])
    functions = [output.python for output in pipeline.outputs.values()] + [step.python for step in pipeline.then]
    for reference in filter(None, functions):
        yield _Need(f"function {reference}", partial(try_import, project, reference), [])
    for recipient in (*pipeline.notify.failure, *pipeline.notify.warning, *pipeline.notify.success):
        if recipient.email:
            yield _Need(f"smtp {recipient.connection}", partial(_try_smtp, connections, recipient.connection), [])
        for written in recipient.email:
            yield _Need(f"email {written}", partial(_try_addresses, written), [written])
        for service, reference in recipient.chats:
            yield _Need(f"{service} {reference}", partial(_try_chat, connections, service, reference), [reference])


def _try_destination(job: Job, connections: Connections) -> str:
    """A dry run of nothing takes the lock that loads share, and makes the ledger if there is none."""
    destination = Workspace(job, connections).warehouse
    states = destination.survey([destination.name_of("loadstone_doctor")])
    destination.publish(Publication(states, [], {}), dry_run=True)
    return f"{connections[job.pipeline.to].kind}: connected, and an empty load was tried and undone"


def _try_tables(job: Job, connections: Connections) -> str:
    tables = Workspace(job, connections).tables
    assert tables
    states = tables.destination.survey(tables.names)
    for target in tables.targets.values():
        target.admit(states[target.name], Consent())
    return f"{', '.join(tables.names)}: new, or this pipeline's own"


def _try_mirror(job: Job, connections: Connections, mirror: Mirror) -> str:
    from loadstone.mirror.probing import probe

    run = RunContext(job.name, "doctor", job.calendar.latest_closed(datetime.now(UTC)), connections, job.project.root)
    with engine.scratch_folder() as scratch:
        return probe(Workspace(job, connections), mirror, Reading(MIRROR, job.project, run, scratch))


def _try_source(job: Job, connections: Connections, name: str, spec: BaseSource) -> str | Problem:
    def placed(problem: Problem) -> Problem:
        return replace(problem, where=problem.where or job.where("sources", name))

    window = job.calendar.latest_closed(datetime.now(UTC))
    # A query is only planned, and so its errors quote no value.
    with engine.scratch_folder() as scratch, hiding(spec.reads_personal_values and not spec.sql_keys):
        run = RunContext(job.name, "doctor", window, connections, job.project.root, warn=lambda message: None)
        try:
            reading = Reading(name, job.project, run, scratch, vault=StoreVault(job.project, connections))
            seen = open_source(spec, reading).probe()
        except LoadstoneError as error:
            raise type(error)(*map(placed, error.problems)) from None
    return placed(seen) if isinstance(seen, Problem) else seen


def _try_folder(project: Project, connections: Connections, path: str, connection: str | None) -> str:
    """Tries the folder that holds `path` whatever the window."""
    above, slash, _ = templates.render(path).partition("{")[0].rpartition("/")
    name = f".loadstone-doctor-{secrets.token_hex(8)}"
    place = _nearest_existing(locate(f"{above}{slash}{name}", project.root, connections, connection))
    try:
        place.file_system.write(place.path, name.encode(), only_if_absent=True)
        try:
            is_intact = place.file_system.read(place.path) == name.encode() and bool(place.file_system.find(place.path))
        finally:
            place.file_system.remove(place.path)
    except OSError as error:
        hint = "Make it a folder that this user may write to, or name another."
        raise Failed(f"{above or '.'} cannot be written to: {error.strerror or error}.", hint=hint) from None
    if not is_intact:
        raise Failed(f"A file written to {above} did not come back as it was.", hint="Use another place.")
    return f"{above or '.'}: a file was written, read and deleted"


def _nearest_existing(place: Location) -> Location:
    """A run makes the local folders that it needs. A check should leave none behind."""
    if not isinstance(place.file_system, LocalFiles):
        return place
    file = place.file_system.root / place.path
    return replace(place, path=(next(it for it in file.parents if it.exists()) / file.name).as_posix())


def _try_smtp(connections: Connections, name: str) -> str:
    connection = connections[name]
    MailServer(connection).probe()
    logs_in = (connection.login and connection.password) or connection.extra.get("auth_type") == "oauth2"
    return f"{connection.host}: connected{' and logged in' if logs_in else ''}; no mail was sent"


def _try_addresses(written: str) -> str:
    addresses = [bare_address(each) for each in split_addresses(templates.render(written))]
    if not addresses:
        raise Invalid(f"{written} holds no address.", hint="Write it as name@example.com.")
    return f"{counted(len(addresses), 'address', 'addresses')}, well formed"


def _try_chat(connections: Connections, service: str, reference: str) -> str:
    from loadstone.alerts.chat import Chat

    return Chat.find(service, reference, connections).probe()
