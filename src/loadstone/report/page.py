"""The report: one self-contained page that says whether each pipeline's data is right and fresh."""

import base64
import hashlib
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from urllib.parse import quote

from markupsafe import Markup

from loadstone import commands
from loadstone.connections import Connections
from loadstone.errors import LoadstoneError, Problem
from loadstone.records import RunRecord
from loadstone.report import terminal, words
from loadstone.report.calendar import MARKS, Grid, mark_of
from loadstone.report.chart import Chart
from loadstone.report.html import render, source_of
from loadstone.report.state import TONES, State
from loadstone.spec.pipeline import After
from loadstone.spec.project import Job, Project
from loadstone.workspace.store import Store


@dataclass(frozen=True)
class Room:
    """How much of each pipeline is shown. The page has a budget, which its pipelines share."""

    runs: int
    bars: int
    calendar_rows: int

    @classmethod
    def for_each_of(cls, pipelines: int) -> "Room":
        def share(budget: int, least: int, most: int) -> int:
            return max(least, min(most, budget // max(pipelines, 1)))

        return cls(runs=share(500, 3, 200), bars=share(2000, 14, 90), calendar_rows=share(200, 2, 14))


@dataclass
class Section:
    """One pipeline on the page."""

    name: str
    state: State
    job: Job | None = None
    grid: Grid | None = None
    chart: Chart | None = None
    runs: list[RunRecord] = field(default_factory=list)
    """Those that are shown, newest first."""
    runs_kept: int = 0

    @property
    def schedule(self) -> str:
        schedule = self.job.pipeline.schedule if self.job else None
        return f"after {schedule.after}" if isinstance(schedule, After) else schedule or "by hand"


def render_report(
    project: Project,
    connections: Connections,
    *,
    only: Collection[str] | None = None,
    airflow_url: str | None = None,
    run: str | None = None,
) -> str:
    """The page, with the anchors `#pipeline-NAME` and `#run-ID`.

    Names in `only` that are no pipelines are left out. `run` is Loadstone's or Airflow's id of a run, which is
    then shown opened, however old it is.
    """
    now = datetime.now(UTC)
    jobs, broken = project.lint()
    names = [name for name in project.pipeline_files() if only is None or name in only]
    room = Room.for_each_of(len(names))
    unreachable: dict[str, Problem] = {}
    sections = [
        _section(project, connections, name, jobs.get(name), broken.get(name, []), room, run, now, unreachable)
        for name in names
    ]
    sections.sort(key=lambda section: TONES.index(section.state.tone))
    airflow, script = words.web_link(airflow_url), source_of("page.js")

    def in_airflow(name: str, record: RunRecord | None = None) -> str | None:
        if airflow is None or (record and not record.airflow_run_id):
            return None
        path = f"/runs/{quote(record.airflow_run_id or '', safe='')}" if record else ""
        return f"{airflow.rstrip('/')}/dags/{quote(name)}{path}"

    return render(
        "page.html",
        title=project.root.name,
        now=now,
        sections=sections,
        tally=Counter((section.state.word, section.state.tone) for section in sections),
        chosen_run=run,
        in_airflow=in_airflow,
        style=Markup(source_of("page.css")),
        script=Markup(script),
        script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        marks=MARKS,
        mark_of=mark_of,
        words=words,
        commands=commands,
        terminal=terminal,
    )


def _section(
    project: Project,
    connections: Connections,
    name: str,
    job: Job | None,
    problems: list[Problem],
    room: Room,
    chosen_run: str | None,
    now: datetime,
    unreachable: dict[str, Problem],
) -> Section:
    state = State.read(job, connections, now, unreachable) if job else State.of_problems("broken", problems)
    section, history = Section(name, state, job), state.history
    records = history.records if history else _runs_of_broken(project, name, connections)
    section.grid = Grid.of(history, state.days, room.calendar_rows) if history else None
    section.chart = Chart.of(state.days, room.bars)
    troubled = [day.run for day in reversed(state.days) if day.mark in ("bad", "warn")]
    wanted = [*records[: room.runs], *troubled[: room.runs // 3], *(it.run for it in state.findings if it.run)]
    shown = {record.id for record in wanted}
    section.runs = [it for it in records if it.id in shown or (chosen_run and chosen_run in (it.id, it.airflow_run_id))]
    section.runs_kept = len(records)
    return section


def _runs_of_broken(project: Project, name: str, connections: Connections) -> list[RunRecord]:
    with suppress(OSError, ValueError, LoadstoneError):
        return [record for record in Store.of(project, name, connections).all_records() if not record.dry_run]
    return []
