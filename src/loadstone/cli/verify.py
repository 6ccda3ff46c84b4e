"""`loadstone verify`."""

from typing import Annotated

import typer

from loadstone.cli.common import AsJson, PipelineName, console, print_json
from loadstone.cli.run import AllowShrink


def verify(
    name: PipelineName,
    repair: Annotated[bool, typer.Option("--repair", help="Write the differences, and nothing else.")] = False,
    allow_shrink: AllowShrink = False,
    adopt: Annotated[
        bool, typer.Option("--adopt", help="With --repair: keep the rows that were added by hand with a `_delivery`.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Compare a pipeline's tables and files, row by row, with what its sources hold now. Exits 3 if they differ."""
    from loadstone.cli.progress import progress
    from loadstone.report.terminal import print_verification
    from loadstone.spec.project import Project
    from loadstone.verify import Verifier
    from loadstone.workspace.workspace import Workspace

    workspace = Workspace.open(Project.find(), name)
    with progress(workspace.job.name, 1) as (on_step, meter):
        found = Verifier(workspace, repair, allow_shrink, on_step, meter, adopts=adopt).verify()
    if as_json:
        print_json(found.model_dump(mode="json"))
    else:
        print_verification(console(), found)
    raise typer.Exit(found.exit_code)
