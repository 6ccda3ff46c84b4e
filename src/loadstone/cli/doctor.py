"""`loadstone doctor`."""

from collections import Counter
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer
from rich.console import Console
from rich.text import Text

from loadstone.cli.common import AsJson, connections_of, console, pipeline_names, print_json
from loadstone.errors import Failed, counted
from loadstone.masking import mask, mask_credentials, mask_problem

if TYPE_CHECKING:
    from loadstone.diagnostics.doctor import Diagnosis

_STYLES = {"ok": "green", "warning": "yellow", "fault": "bold red"}
_INDENT = 9
_NAMED_PIPELINES = 5


def doctor(
    name: Annotated[
        str | None,
        typer.Argument(metavar="[NAME]", help="Only what this pipeline needs.", autocompletion=pipeline_names),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Try the store, the settings and every connection that the pipelines name. Exits 1 if one has a fault."""
    from loadstone.diagnostics.doctor import examine
    from loadstone.spec.project import Project

    project, display = Project.find(), console()
    diagnoses = []
    for diagnosis in examine(project, connections_of(project), name):
        diagnoses.append(diagnosis)
        if not as_json:
            _print(display, diagnosis)
    tally = Counter(diagnosis.outcome for diagnosis in diagnoses)
    if as_json:
        checks = [asdict(each) | {"problems": [mask_problem(asdict(it)) for it in each.problems]} for each in diagnoses]
        print_json({"status": "failed" if tally["fault"] else "ok", "checks": checks})
    else:
        found = f"{counted(tally['fault'], 'fault')} and {counted(tally['warning'], 'warning')}"
        print(f"{counted(len(diagnoses), 'check')}: {found if tally['fault'] or tally['warning'] else 'all is well'}.")
    raise typer.Exit(Failed.exit_code if tally["fault"] else 0)


def _print(display: Console, diagnosis: "Diagnosis") -> None:
    from loadstone.report.terminal import plain

    head = Text(diagnosis.outcome.ljust(_INDENT), _STYLES[diagnosis.outcome])
    head = Text.assemble(head, plain(diagnosis.subject, "bold"))
    if diagnosis.outcome == "ok":
        display.print(head + plain(f"  {mask(diagnosis.problems[0].message)}", "dim"), soft_wrap=True)
        return
    names, left_out = diagnosis.pipelines[:_NAMED_PIPELINES], len(diagnosis.pipelines) - _NAMED_PIPELINES
    users = f"  in {', '.join(names)}{f' and {left_out:,} more' if left_out > 0 else ''}" if names else ""
    display.print(head + plain(users, "dim"), soft_wrap=True)
    for problem in diagnosis.problems:
        told = mask(": ".join(filter(None, (problem.where, problem.message))))
        for line in filter(None, (told, mask_credentials(problem.hint))):
            display.print(plain(" " * _INDENT + line), soft_wrap=True)
