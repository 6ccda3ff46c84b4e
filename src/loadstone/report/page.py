"""The report: one self-contained page that says whether each pipeline's data is right and fresh."""

import base64
import hashlib
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import UTC, datetime
from urllib.parse import quote

from markupsafe import Markup

from loadstone.connections import Connections
from loadstone.errors import Invalid, LoadstoneError, Problem
from loadstone.records import RunRecord
from loadstone.report import terminal, words
from loadstone.report.calendar import MARKS, Grid, mark_of, standing_runs
from loadstone.report.chart import Chart
from loadstone.report.history import History
from loadstone.report.html import render, source_of
from loadstone.report.state import TONES, State
from loadstone.spec.pipeline import After
from loadstone.spec.project import Job, Project
from loadstone.workspace.run import plainly
from loadstone.workspace.store import Store
from loadstone.workspace.workspace import Workspace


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
    freshest: RunRecord | None = None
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
    try:
        store = Store.of(project, name, connections)
        history = History.of(Workspace(job, connections), now, unreachable) if job else None
        records = history.records if history else [record for record in store.all_records() if not record.dry_run]
    except (OSError, ValueError, LoadstoneError) as error:
        if problems or isinstance(error, Invalid):
            return Section(name, State.of_problems("broken", problems or plainly(error).problems), job)
        told = [Problem(f"Its runs cannot be read. {it.message}", it.hint, it.where) for it in plainly(error).problems]
        return Section(name, State.of_problems("unknown", told), job)
    standing = standing_runs(records)
    if history:
        gaps = history.gaps
        section = Section(name, State.of(history, standing, gaps), job)
        section.grid = Grid.of(history, standing, gaps, room.calendar_rows)
    else:
        section = Section(name, State.of_problems("broken", problems))
    good = [record for record in standing if record.status.good]
    section.freshest = history.freshest if history else good[-1] if good else None
    section.chart = Chart.of(standing, room.bars)
    troubled = [record for record in reversed(standing) if mark_of(record) in ("bad", "warn")]
    wanted = [*records[: room.runs], *troubled[: room.runs // 3], *(it.run for it in section.state.findings if it.run)]
    shown = {record.id for record in wanted}
    section.runs = [it for it in records if it.id in shown or (chosen_run and chosen_run in (it.id, it.airflow_run_id))]
    section.runs_kept = len(records)
    return section
