"""`loadstone backfill`."""

from collections import Counter
from datetime import UTC, datetime
from typing import Annotated

import typer

from loadstone.cli.common import AsJson, PipelineName, console, print_json, progress
from loadstone.cli.run import Adopt, DryRun, Notify
from loadstone.errors import Invalid, counted

_PROBLEMS_IN_FULL = 3


def backfill(
    name: PipelineName,
    first: Annotated[str, typer.Option("--from", metavar="D", help="A day or a time in the first window.")],
    last: Annotated[str, typer.Option("--to", metavar="D", help="A day or a time in the last window.")],
    missing: Annotated[bool, typer.Option("--missing", help="Run only the windows that were never published.")] = False,
    dry_run: DryRun = False,
    adopt: Adopt = False,
    notify: Notify = False,
    as_json: AsJson = False,
) -> None:
    """Run each window of a range, oldest first. It goes on past a bad window, and exits with the worst code."""
    from loadstone.records import RunRecord
    from loadstone.report.terminal import print_problems, print_windows
    from loadstone.runner import Runner
    from loadstone.spec.project import Project
    from loadstone.windows import parse_moment
    from loadstone.workspace.manifests import Request
    from loadstone.workspace.workspace import Workspace

    workspace = Workspace.open(Project.find(), name)
    job, connections = workspace.job, workspace.connections
    windows = []
    for window in job.calendar.between(parse_moment(first), parse_moment(last)):
        windows.append(job.calendar.pick(window.start, datetime.now(UTC)))
    if not windows:
        raise Invalid(f"--from {first} is after --to {last}.", hint="Swap them.")
    if missing:
        windows = list(Runner(workspace).missing(windows))

    records: list[RunRecord] = []
    with progress(lambda window: f"{job.name}, {window} ({len(records) + 1} of {len(windows)})") as on_step:
        runner = Runner(workspace, on_step)
        for window in windows:
            records.append(runner.run(Request(window=window, dry_run=dry_run, adopt=adopt)))
            if records[-1].exit_code == Invalid.exit_code:
                break  # the pipeline is as wrong for every other window

    problems = [problem for record in records for problem in record.problems]
    print_problems(console(errors=True), list({str(it): it for it in problems}.values())[:_PROBLEMS_IN_FULL])
    if as_json:
        print_json([record.model_dump(mode="json") for record in records])
    elif records:
        print_windows(console(), records)
        warnings = {str(warning): warning for record in records for warning in record.warnings}
        print_problems(console(), list(warnings.values())[:_PROBLEMS_IN_FULL], warning=True)
        tally = ", ".join(f"{count:,} {status}" for status, count in Counter(each.status for each in records).items())
        print(f"{counted(len(records), 'window')}: {tally}.{' Dry run: nothing was changed.' if dry_run else ''}")
    else:
        print("No window is missing.")
    if notify and records and not dry_run:
        from loadstone.alerts import alert_backfill

        print_problems(console(errors=True), alert_backfill(job, connections, records), warning=True)
    raise typer.Exit(max((record.exit_code for record in records), default=0))
