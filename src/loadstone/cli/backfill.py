"""`loadstone backfill`."""

from collections import Counter
from datetime import UTC, datetime
from typing import Annotated

import typer

from loadstone.cli.common import AsJson, PipelineName, console, print_json
from loadstone.cli.run import Adopt, AllowRepeats, AllowShrink, DryRun, Notify
from loadstone.errors import Failed, Invalid, counted

_PROBLEMS_IN_FULL = 3


def backfill(
    name: PipelineName,
    first: Annotated[
        str | None, typer.Option("--from", metavar="D", help="A day or a time in the first window.")
    ] = None,
    last: Annotated[str | None, typer.Option("--to", metavar="D", help="A day or a time in the last window.")] = None,
    missing: Annotated[bool, typer.Option("--missing", help="Run only the windows that were never published.")] = False,
    stale: Annotated[
        bool, typer.Option("--stale", help="Rebuild what an earlier version of the pipeline built. It needs no dates.")
    ] = False,
    full_refresh: Annotated[
        bool, typer.Option("--full-refresh", help="Rebuild the tables from these windows and those in the ledger.")
    ] = False,
    dry_run: DryRun = False,
    adopt: Adopt = False,
    allow_shrink: AllowShrink = False,
    allow_repeats: AllowRepeats = False,
    notify: Notify = False,
    as_json: AsJson = False,
) -> None:
    """Run each window of a range, oldest first. It goes on past a bad window, and exits with the worst code."""
    from loadstone import reloads
    from loadstone.cli.progress import progress
    from loadstone.records import RunRecord
    from loadstone.report.terminal import print_problems, print_windows
    from loadstone.runner import Runner
    from loadstone.spec.project import Project
    from loadstone.windows import parse_moment
    from loadstone.workspace.manifests import Request
    from loadstone.workspace.workspace import Workspace

    if missing + stale + full_refresh > 1:
        raise Invalid("--missing, --stale and --full-refresh each choose the windows.", hint="Use one of them.")
    if not (first and last) and (first or last or not stale):
        raise Invalid("A backfill needs --from and --to.", hint="Give both, or use --stale.")
    workspace = Workspace.open(Project.find(), name)
    job, connections, now = workspace.job, workspace.connections, datetime.now(UTC)
    named = job.calendar.between(parse_moment(first), parse_moment(last)) if first and last else ()
    windows = [job.calendar.pick(window.start, now) for window in named]
    if first and not windows:
        raise Invalid(f"--from {first} is after --to {last}.", hint="Swap them.")
    asked = Request(
        window=job.calendar.latest_closed(now),
        dry_run=dry_run,
        adopt=adopt,
        allow_shrink=allow_shrink,
        allow_repeats=allow_repeats,
    )
    if stale:
        requests = reloads.to_rebuild(workspace, asked, windows)
    elif full_refresh:
        requests = reloads.to_refresh(workspace, asked.model_copy(update={"has_range": True}), windows)
    elif missing:
        requests = reloads.to_fill(workspace, asked, windows)
    else:
        requests = [asked.model_copy(update={"window": window}) for window in windows]

    records: list[RunRecord] = []
    with progress(job.name, len(requests)) as (on_step, meter):
        runner = Runner(workspace, on_step, meter)
        for together in [requests] if full_refresh else [[request] for request in requests]:
            records += runner.run_together(together)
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
        print("Nothing is stale." if stale else "No window is missing.")
    code = max((record.exit_code for record in records), default=0)
    if stale and not (code or dry_run) and (left := reloads.still_stale(workspace, windows)):
        print_problems(console(errors=True), [left])
        code = Failed.exit_code
    if notify and records and not dry_run:
        from loadstone.alerts import alert_backfill

        print_problems(console(errors=True), alert_backfill(job, connections, records), warning=True)
    raise typer.Exit(code)
