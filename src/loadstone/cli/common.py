"""What the commands share."""

import json
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from functools import wraps
from typing import TYPE_CHECKING, Annotated, Any, ParamSpec

import typer
from rich.console import Console

from loadstone.errors import Blocked, Failed, LoadstoneError
from loadstone.masking import mask_problem

if TYPE_CHECKING:
    from loadstone.connections import Connections
    from loadstone.spec.project import Project
    from loadstone.windows import Window

P = ParamSpec("P")
PipelineName = Annotated[str, typer.Argument(metavar="NAME", help="The pipeline.", show_default=False)]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON value, also when the command fails.")]
_WIDTH_OF_A_LOG = 160


def console(*, errors: bool = False) -> Console:
    stream = sys.stderr if errors else sys.stdout
    width = None if stream.isatty() or "COLUMNS" in os.environ else _WIDTH_OF_A_LOG
    return Console(stderr=errors, markup=False, highlight=False, emoji=False, width=width)


def print_json(value: Any) -> None:
    print(json.dumps(value, ensure_ascii=False, indent=2))


def connections_of(project: "Project") -> "Connections":
    from loadstone.workspace import workspace

    return workspace.connections_of(project)


def told_plainly(command: Callable[P, None]) -> Callable[P, None]:
    """Turns our errors into a message and an exit code. A command with `--json` names that parameter `as_json`."""

    @wraps(command)
    def wrapper(*arguments: P.args, **options: P.kwargs) -> None:
        try:
            try:
                command(*arguments, **options)
            except OSError as error:
                if isinstance(error, BrokenPipeError):
                    raise
                raise Failed(f"{error.strerror or error}.", where=str(error.filename or "")) from error
        except LoadstoneError as error:
            from loadstone.report.terminal import print_problems

            print_problems(console(errors=True), error.problems)
            if options.get("as_json"):
                status = "blocked" if isinstance(error, Blocked) else "failed"
                problems = [mask_problem(asdict(each)) for each in error.problems]
                print_json({"status": status, "exit_code": error.exit_code, "sources": {}, "problems": problems})
            raise typer.Exit(error.exit_code) from None

    return wrapper


@contextmanager
def progress(title: "Callable[[Window], str]") -> "Iterator[Callable[[Window, str], None]]":
    """Shows on a terminal which step is running, and for how long. After Ctrl-C no further step starts."""
    from loadstone.cli.interrupts import heeding_ctrl_c

    with heeding_ctrl_c() as pressed, _spinner() as show:

        def on_step(window: "Window", step: str) -> None:
            if pressed.is_set():
                raise KeyboardInterrupt
            show(f"{title(window)}: {step}")

        yield on_step


@contextmanager
def _spinner() -> Iterator[Callable[[str], None]]:
    display = console(errors=True)
    if not display.is_terminal:
        yield lambda text: None
        return
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = (SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn())
    with Progress(*columns, console=display, transient=True) as bar:
        task = bar.add_task("starting")
        yield lambda text: bar.update(task, description=text)
