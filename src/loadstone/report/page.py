"""The report: one self-contained page that says whether each pipeline's data is right and fresh."""

import re
from collections import Counter
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache, cached_property

from loadstone import commands
from loadstone.connections import Connections
from loadstone.errors import LoadstoneError, Problem, counted
from loadstone.frozen import frozen
from loadstone.records import RunRecord
from loadstone.report import terminal, words
from loadstone.report.calendar import MARKS, Grid, mark_of
from loadstone.report.chart import Chart
from loadstone.report.days import Day, count_name
from loadstone.report.graph import Graph
from loadstone.report.html import render_page
from loadstone.report.links import Links
from loadstone.report.state import TONES, State
from loadstone.spec.project import Job, Project
from loadstone.windows import Window
from loadstone.workspace.store import Store

_MOST_NEIGHBOURS = 12
"""On the page of one pipeline. The state of each must be read."""


@frozen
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
    job: Job | None
    records: list[RunRecord]
    """All that the store has, newest first."""
    links: Links | None
    grid: Grid | None = None
    chart: Chart | None = None
    shown: set[str] = field(default_factory=set)
    """The ids of the runs that there is room for."""
    chosen: RunRecord | None = None

    def fill(self, room: Room, asked_for: str | None) -> None:
        days, history = self.state.days, self.state.history
        self.grid = Grid.of(history, days, room.calendar_rows) if history else None
        self.chart = Chart.of(days, room.bars)
        # Each time that an Airflow run is cleared, it gets one more record.
        attempts = [it for it in self.records if asked_for and asked_for in (it.id, it.airflow_run_id)]
        counting = (it for it in attempts if (day := self.day_of(it)) and day.run.id == it.id)
        self.chosen = next(counting, attempts[0] if attempts else None)
        troubled = [day.run for day in reversed(days) if day.mark in ("bad", "warn")]
        found = (it.run for it in self.state.findings if it.run)
        self.shown = {it.id for it in (*self.records[: room.runs], *troubled[: room.runs // 3], *found, *attempts)}

    @property
    def count_name(self) -> str:
        return count_name(self.job) if self.job else "published"

    @property
    def runs(self) -> list[RunRecord]:
        return [it for it in self.records if it.id in self.shown]

    def is_kept(self, record: RunRecord) -> bool:
        """A failure is remembered for longer than its run."""
        return record.id in self._kept

    def address(self, record: RunRecord) -> str | None:
        if not self.is_kept(record):
            return None
        if record.id in self.shown:
            return f"#run-{record.id}"
        return self.links.run(record) if self.links else None

    def day_of(self, record: RunRecord) -> Day | None:
        return self._days.get(self.job.calendar.in_own_zone(record.window)) if self.job else None

    @cached_property
    def _kept(self) -> set[str]:
        return {record.id for record in self.records}

    @cached_property
    def _days(self) -> dict[Window, Day]:
        return {day.window: day for day in self.state.days}


def render_report(
    project: Project,
    connections: Connections,
    *,
    only: Collection[str] | None = None,
    may_see: Callable[[str], bool] = lambda name: True,
    airflow_url: str | None = None,
    run: str | None = None,
) -> str:
    """The page, with the anchors `#pipeline-NAME` and `#run-ID`.

    Names in `only` that are no pipelines are left out. Others appear only in the graph, and not even there unless
    `may_see` allows it. `run` is Loadstone's or Airflow's id of a run, which is then shown opened, however old it is.
    """
    now, may_see = datetime.now(UTC), cache(may_see)
    jobs, broken = project.lint()
    everyone = project.pipeline_files()
    names = [name for name in everyone if (only is None or name in only) and may_see(name)]
    links = Links(url.rstrip("/")) if (url := words.web_link(airflow_url)) else None
    unreachable: dict[str, Problem] = {}

    def state_of(name: str) -> State:
        if name in jobs:
            return State.read(jobs[name], connections, now, unreachable, may_see)
        return State.of_problems("broken", [_discreet(it, everyone, may_see) for it in broken.get(name, [])])

    sections = []
    for name in names:
        state = state_of(name)
        records = state.history.all_runs if state.history else _runs_of_broken(project, name, connections)
        sections.append(Section(name, state, jobs.get(name), records, links))
        sections[-1].fill(Room.for_each_of(len(names)), run)
    sections.sort(key=lambda section: TONES.index(section.state.tone))
    graph = Graph(jobs, may_see)
    neighbours = graph.neighbours(names[0]) if len(names) == 1 else []
    states = {it.name: it.state for it in sections} | {name: state_of(name) for name in neighbours[:_MOST_NEIGHBOURS]}
    waiting = {it.history.waiting.airflow_run_id for it in states.values() if it.history and it.history.waiting}

    def runs_after(job: Job) -> str:
        return ", ".join(name if may_see(name) else "another pipeline" for name in job.pipeline.upstreams)

    return render_page(
        "page.html",
        title=project.root.name,
        now=now,
        headline=_headline(sections),
        sections=sections,
        names=set(names),
        tally=Counter((section.state.word, section.state.tone) for section in sections),
        is_absent=bool(run) and run not in waiting and not any(it.chosen for it in sections),
        groups=graph.groups(states),
        more_neighbours=len(neighbours[_MOST_NEIGHBOURS:]),
        runs_after=runs_after,
        links=links,
        marks=MARKS,
        mark_of=mark_of,
        words=words,
        commands=commands,
        terminal=terminal,
    )


def _headline(sections: list[Section]) -> str:
    troubled = sum(it.state.tone in ("bad", "warn") for it in sections)
    if not sections:
        return "There are no pipelines to show"
    if sections[1:] and troubled:
        return f"{troubled:,} of {len(sections):,} pipelines {'needs' if troubled == 1 else 'need'} attention"
    if sections[1:]:
        return f"None of the {len(sections):,} pipelines needs attention"
    name, state = sections[0].name, sections[0].state
    if troubled:
        return f"{name} needs attention"
    if state.tone == "running":
        return f"{name} is {state.word}"
    if state.tone != "good" or not state.newest:
        return f"{name} has no data yet"
    if state.findings:
        return f"{name} is {state.word}, with {counted(len(state.findings), 'note')}"
    return f"{name} is in order"


def _discreet(problem: Problem, pipelines: Collection[str], may_see: Callable[[str], bool]) -> Problem:
    """An error of one file may name another pipeline, and quote from that one's file."""
    named = (word.rstrip(".") for word in re.findall(r"[\w.-]+", problem.message))
    if all(may_see(name) for name in named if name in pipelines):
        return problem
    return Problem("Its error concerns a pipeline that you may not see.", "`loadstone lint` tells it.", problem.where)


def _runs_of_broken(project: Project, name: str, connections: Connections) -> list[RunRecord]:
    with suppress(OSError, ValueError, LoadstoneError):
        return [record for record in Store.of(project, name, connections).all_records() if not record.dry_run]
    return []
