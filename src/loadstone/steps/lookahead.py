"""Stages the next small windows of a backfill or a refresh in other threads, while the caller stages or loads one."""

import glob
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from itertools import islice

from loadstone.errors import LoadstoneError
from loadstone.frozen import frozen
from loadstone.records import RunRecord
from loadstone.sources.files.spec import FileSource
from loadstone.spec import templates
from loadstone.spec.lineage import Flow
from loadstone.spec.project import Job
from loadstone.spec.source import BaseSource
from loadstone.steps.begin import opening_record
from loadstone.workspace.manifests import Request
from loadstone.workspace.run import Run, Surveys
from loadstone.workspace.workspace import Workspace

_THREADS = 2
_MOST_AHEAD = 4
_MOST_BYTES = 1_000_000
"""A larger window keeps the cores busy by itself, and two at once would take twice the memory."""
_SECONDS_FOR_THE_NEXT = 0.2
"""How long the warehouse is held for a window that is being staged."""


@frozen
class Staging:
    """A run in another thread. It has no record until its turn, so a kill leaves nothing of it in the history."""

    run: Run
    opening: RunRecord
    result: Future[bool]

    def succeeds_within(self, seconds: float) -> bool:
        result = self.result
        return bool(wait([result], seconds).done and not result.exception() and result.result())

    def take_over(self) -> bool:
        """Waits for it, and raises what its steps raised. If false, nothing was done."""
        self.run.store.save(self.opening)
        if self.result.exception():
            self.run.update_record()
        return self.result.result()


@frozen
class Turn:
    request: Request
    staging: Staging | None = None


class Lookahead:
    """Gives the requests in their order. At its end, it removes the runs that it has staged and nobody took over."""

    def __init__(self, workspace: Workspace, requests: Iterable[Request], stage: Callable[[Run, Request], object]):
        self._workspace, self._requests, self._stage = workspace, iter(requests), stage
        # A generator may choose each request by what the runs before it have loaded.
        is_foreseeable = isinstance(requests, Sequence) and len(requests) > 1 and all(map(_is_plain, requests))
        self._is_possible = is_foreseeable and _has_independent_windows(workspace.job)
        self._surveys: Surveys | None = None
        self._pool, self._connection = ThreadPoolExecutor(_THREADS), ExitStack()
        self._ahead = deque[tuple[Request, Staging]]()

    def start(self, surveys: Surveys) -> None:
        """Once a run has been staged. What it has read of the ledger spares the threads the warehouse."""
        self._surveys = surveys if self._is_possible else None

    def __iter__(self) -> Iterator[Turn]:
        while True:
            for request in islice(self._requests, _MOST_AHEAD - len(self._ahead)) if self._surveys else ():
                run = Run(self._workspace, surveys=self._surveys, is_ahead=True)
                opening = opening_record(run, request)
                result = self._pool.submit(self._stage_if_small, run, request)
                self._ahead.append((request, Staging(run, opening, result)))
            if self._ahead:
                yield Turn(*self._ahead[0])
                self._ahead.popleft()
            elif following := next(self._requests, None):
                yield Turn(following)
            else:
                return

    def staying_connected(self) -> Iterator[Turn]:
        """For a caller that loads each turn: the warehouse is held for as long as they follow closely."""
        is_held = False
        for turn in self:
            was_held, is_held = is_held, bool(turn.staging and turn.staging.succeeds_within(_SECONDS_FOR_THE_NEXT))
            if is_held and not was_held:
                self._connection.enter_context(self._workspace.warehouse.for_many_loads())
            elif not is_held:
                self._connection.close()
            yield turn

    def close(self) -> None:
        with self._connection:
            self._pool.shutdown(cancel_futures=True)
        for _, staging in self._ahead:
            with suppress(OSError, LoadstoneError):
                if not staging.run.store.find(staging.run.id):
                    staging.run.store.runs.remove(staging.run.id)

    def _stage_if_small(self, run: Run, request: Request) -> bool:
        places = (
            self._workspace.locate(path, None)
            for source in run.job.pipeline.sources.values()
            for path in templates.render_each_day(source.path or "", request.window, escape=glob.escape)
        )
        try:
            if sum(file.size for it in places for file in it.file_system.find(it.path)) > _MOST_BYTES:
                return False
        except (OSError, LoadstoneError):  # its `extract` will tell
            return False
        try:
            self._stage(run, request)
        finally:
            run.store_steps_ahead()
        return True


def _is_plain(request: Request) -> bool:
    return not (request.files or request.adopt or request.dry_run or request.redo)


def _has_independent_windows(job: Job) -> bool:
    """Whether a window stages the same rows whatever was loaded before it, and runs no code of the user's."""
    pipeline = job.pipeline
    has_plain_files = all(map(_is_plain_file, pipeline.sources.values()))
    is_alone = not (pipeline.mirror or pipeline.then or pipeline.upstreams)
    return job.loads_tables and has_plain_files and is_alone and all(map(_is_independent, job.flows.values()))


def _is_plain_file(source: BaseSource) -> bool:
    """Without `columns`, a file is judged by the headers of earlier ones. A server may allow only one login."""
    is_local = isinstance(source, FileSource) and not (source.connection or "://" in source.path)
    return is_local and bool(source.columns) and not source.feed.incremental


def _is_independent(flow: Flow) -> bool:
    output = flow.output
    if output.python or output.file or flow.parent or any(it.max_change is not None for it in output.checks.values()):
        return False
    # Other tables refuse rows that were read before those that they hold, and threads keep no order.
    return not output.publish or bool(output.warehouse_sql) or flow.keeps_each_window
