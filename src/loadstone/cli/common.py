"""What the commands share."""

import json
import os
import sys
from collections.abc import Callable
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


def pipeline_names(incomplete: str) -> list[str]:
    """For the shell's completion, which shows nothing outside a project."""
    from loadstone.spec.project import Project

    try:
        return [name for name in Project.find().pipeline_files() if name.startswith(incomplete)]
    except (LoadstoneError, OSError):
        return []


P = ParamSpec("P")
PipelineName = Annotated[
    str, typer.Argument(metavar="NAME", help="The pipeline.", show_default=False, autocompletion=pipeline_names)
]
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
