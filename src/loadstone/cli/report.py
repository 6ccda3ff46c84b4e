"""`loadstone report`."""

from pathlib import Path
from typing import Annotated

import typer

from loadstone.cli.common import connections_of, pipeline_names


def report(
    name: Annotated[
        str | None,
        typer.Argument(metavar="[NAME]", help="One pipeline, with more of its runs.", autocompletion=pipeline_names),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="FILE", help="Where to write it.", show_default=".loadstone/report.html"
        ),
    ] = None,
) -> None:
    """Write one self-contained HTML page that says whether the data is right and fresh."""
    from loadstone.errors import Invalid, suggest
    from loadstone.report.page import render_report
    from loadstone.spec.project import PIPELINES, Project

    project = Project.find()
    if name and name not in project.pipeline_files():
        raise Invalid(f"There is no pipeline `{name}` in {PIPELINES}/.", hint=suggest(name, project.pipeline_files()))
    page = render_report(project, connections_of(project), only=[name] if name else None)
    # It holds rejected rows, so by default it lies where git does not look, and is as private as the store.
    path = output or project.state_folder / "report.html"
    path.parent.mkdir(parents=True, exist_ok=True)
    if not output:
        path.touch()
        path.chmod(path.stat().st_mode & 0o770)
    path.write_text(page, encoding="utf-8", newline="\n")
    print(f"Wrote {path.resolve().as_uri()}")
