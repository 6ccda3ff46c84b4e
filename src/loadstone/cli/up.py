"""`loadstone up`."""

from contextlib import suppress
from typing import Annotated

import typer

from loadstone.cli.common import console
from loadstone.errors import Problem


def up(
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port of the UI, on this machine only.")] = 8080,
) -> None:
    """Start Airflow and its UI for this project, and run the schedules until Ctrl-C."""
    from loadstone.airflow_home.home import USER, Home, require_posix
    from loadstone.report.terminal import print_problems
    from loadstone.spec.project import Project

    require_posix("up")
    from loadstone.local_airflow.up.launcher import Launcher

    project, out, errors = Project.find(), console(), console(errors=True)

    def on_ready(address: str) -> None:
        home = Home(project)
        lines = [
            f"Airflow is up at {address}",
            f"  user      {USER}",
            f"  password  {home.password()}",
            f"  logs      {home.logs.relative_to(project.root)}",
            "Pipelines run on their schedules, and edits show by themselves. Ctrl-C stops it.",
        ]
        out.print("\n".join(lines), soft_wrap=True)

    # Where the output goes to a file, a full disk must not end the command.
    def on_problems(problems: list[Problem]) -> None:
        with suppress(OSError):
            print_problems(errors, problems, warning=True)

    def on_news(text: str) -> None:
        with suppress(OSError):
            errors.print(text, soft_wrap=True)

    errors.print("Starting Airflow...")
    Launcher(project, port, on_ready, on_problems, on_news).run()
    errors.print("Airflow has stopped.")
