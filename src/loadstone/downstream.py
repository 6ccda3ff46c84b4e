"""`--downstream`: after a pipeline's runs, runs those that come after it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime

from loadstone.connections import Connections
from loadstone.frozen import frozen
from loadstone.records import RunRecord, Status
from loadstone.report.chain import Chain, Wait
from loadstone.report.history import History
from loadstone.spec.project import Job
from loadstone.windows import Window, joined
from loadstone.workspace.store import new_run_id
from loadstone.workspace.workspace import Workspace


@frozen
class Turn:
    """What became of one follower."""

    job: Job
    windows: list[Window]
    """Those that it ran, or after a dry run would have run."""
    records: list[RunRecord]
    waits: list[Wait]


def follow(
    followers: Sequence[Job],
    connections: Connections,
    first: Sequence[RunRecord],
    run: Callable[[Workspace, list[Window]], list[RunRecord]],
) -> Iterator[Turn]:
    """`first` has the runs of the pipeline that was named. If they were dry, the followers would find none of their
    rows, so they are not run."""
    is_dry = any(it.dry_run for it in first)
    done = [it for it in first if it.covers_its_window or it.status.good]

    def amend(history: History) -> History:
        return _as_if(history, done) if is_dry else history

    for job in followers if done else ():
        workspace = Workspace(job, connections)
        chain = Chain.for_a_run(workspace, amend)
        asked = {it.window for it in done if it.pipeline in job.pipeline.upstreams}
        waits = chain.waits(it.window for it in done if it.pipeline in job.ancestors)
        windows = chain.to_run(asked)
        records = run(workspace, windows) if windows and not is_dry else []
        done += [_imagined(job, it) for it in windows] if is_dry else [it for it in records if it.covers_its_window]
        yield Turn(job, windows, records, waits)


def _imagined(job: Job, window: Window) -> RunRecord:
    started = datetime.now(UTC)
    return RunRecord(pipeline=job.name, id=new_run_id(), window=window, started=started, status=Status.PUBLISHED)


def _as_if(history: History, dry_runs: Sequence[RunRecord]) -> History:
    """With those that are its own, as though they had published."""
    own = [it for it in dry_runs if it.pipeline == history.job.name]
    real = [it.model_copy(update={"dry_run": False, "committed": it.status is Status.PUBLISHED}) for it in own]
    covered = joined([*history.covered, *(it.window for it in own)])
    return replace(history, records=[*reversed(real), *history.records], covered=covered)
