"""`loadstone status`."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.text import Text

from loadstone.cli.common import AsJson, connections_of, console, pipeline_names, print_json
from loadstone.errors import Failed, Invalid, Problem, counted

if TYPE_CHECKING:
    from loadstone.report.history import History
    from loadstone.windows import Window

_SHOWN_RUNS = 15
_SHOWN_GAPS = 5


def status(
    name: Annotated[
        str | None,
        typer.Argument(metavar="[NAME]", help="One pipeline, with its latest runs.", autocompletion=pipeline_names),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show each pipeline's last good run and its gaps.

    Exits 1 if one is overdue or its ledger cannot be read, and 2 if one is broken.
    """
    from loadstone.report.history import History
    from loadstone.report.terminal import print_problems, print_rows
    from loadstone.spec.project import Project
    from loadstone.workspace.workspace import Workspace

    project = Project.find()
    connections = connections_of(project)
    jobs, broken = ({name: project.job(name)}, {}) if name else project.lint()
    unreachable: dict[str, Problem] = {}
    histories = [History.of(Workspace(job, connections), unreachable=unreachable) for job in jobs.values()]
    print_problems(console(errors=True), [problem for each in broken.values() for problem in each])
    if as_json:
        problems = [{"pipeline": it, "state": "broken", "problems": [*map(asdict, broken[it])]} for it in broken]
        print_json([*map(_as_json, histories), *problems])
    else:
        rows = [*map(_cells, histories), *([each, Text("broken", "red"), "", "", ""] for each in broken)]
        print_rows(console(), ["pipeline", "state", "last good run", "its window", "gaps"], rows)
        for history in histories:
            _print_advice(history)
        if name:
            _print_runs(histories[0])
    is_unwell = any(history.is_overdue or history.ledger_problem for history in histories)
    raise typer.Exit(Invalid.exit_code if broken else Failed.exit_code if is_unwell else 0)


def _state(history: "History") -> str:
    if history.is_overdue:
        return "overdue"
    if history.set_aside and (not history.records or history.records[0].status.good):
        return "set aside"
    return history.records[0].status.value if history.records else "published" if history.covered else "never run"


def _missed(history: "History") -> "list[tuple[Window, Window, int]]":
    """The first window, the last window and the number of windows of each gap."""
    gaps = (list(history.job.calendar.within(gap)) for gap in history.gaps)
    return [(windows[0], windows[-1], len(windows)) for windows in gaps]


def _cells(history: "History") -> list[Any]:
    good, state = history.last_good, _state(history)
    finished = (good.finished or good.started).astimezone(good.window.local_end.tzinfo) if good else None
    missed = sum(count for _, _, count in _missed(history))
    return [
        history.job.name,
        Text(state, "red" if state in ("overdue", "blocked", "failed", "set aside") else "green" if good else ""),
        f"{finished:%Y-%m-%d %H:%M %Z}" if finished else "none",
        str(good.window) if good else "",
        counted(missed, "window") if missed else "unknown" if history.ledger_problem else "none",
    ]


def _print_advice(history: "History") -> None:
    name, missed = history.job.name, _missed(history)
    if history.is_overdue:
        print(f"{name}: the window {history.due} should be done by now. See that the scheduler is running.")
    if history.records and history.records[0].problems:
        print(f"{name}: {history.records[0].problems[0]}")
    for problem in filter(None, [history.ledger_problem, history.staleness, *history.set_aside]):
        print(f"{name}: {problem}")
    if missed:
        spans = [first.id if count == 1 else f"{first.id} to {last.id}" for first, last, count in missed]
        more = f" and {counted(len(spans) - _SHOWN_GAPS, 'more gap')}" if len(spans) > _SHOWN_GAPS else ""
        command = f"loadstone backfill {name} --from {missed[0][0].id} --to {missed[-1][1].id} --missing"
        print(f"{name} lacks {', '.join(spans[:_SHOWN_GAPS])}{more}. Load with `{command}`.")


def _print_runs(history: "History") -> None:
    from loadstone.report.terminal import print_rows, run_cells

    if rows := [[each.id, str(each.window), *run_cells(each)[:-1]] for each in history.records[:_SHOWN_RUNS]]:
        print()
        print_rows(console(), ["run", "window", "status", "read", "rejected", "published"], rows)


def _as_json(history: "History") -> dict[str, Any]:
    def brief(record: Any) -> Any:
        return record and record.model_dump(mode="json", include={"id", "status", "window", "finished", "problems"})

    return {
        "pipeline": history.job.name,
        "state": _state(history),
        "overdue": history.is_overdue,
        "last_run": brief(next(iter(history.records), None)),
        "last_good_run": brief(history.last_good),
        "gaps": [{"from": first.id, "to": last.id, "windows": count} for first, last, count in _missed(history)],
        "stale": history.stale,
        "set_aside": [*map(asdict, history.set_aside)],
        "ledger_problem": history.ledger_problem and asdict(history.ledger_problem),
    }
