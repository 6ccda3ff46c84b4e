"""Which failed runs still need someone: a failure stands until a later run has made up for it. For `days`."""

from collections.abc import Callable

from loadstone.records import RunRecord, Status
from loadstone.report.history import History
from loadstone.windows import Window, joined, without
from loadstone.workspace.manifests import LOAD, TRANSFORM
from loadstone.workspace.processes import as_killed


def unfixed(history: History) -> list[RunRecord]:
    """The latest failure of each window that no later run has made up for, the latest run first."""
    job = history.job
    remembered = [as_killed(it) if it.status is Status.RUNNING else it for it in history.removed.failures]
    ended = [it for it in history.records if it.status is not Status.RUNNING and not it.is_idle_refresh]
    reads_only_news = any(it.feed.incremental for it in job.pipeline.sources.values())
    selective: list[RunRecord] = []
    by_window = any(flow.reach.by_window for flow in job.flows.values())
    fixed: list[Window] = []
    failures: dict[Window, RunRecord] = {}
    for record in sorted([*ended, *remembered], key=lambda it: it.id, reverse=True):
        window = job.calendar.in_own_zone(record.window)
        if record.status.good:
            if reads_only_news and _is_selective(record):
                selective.append(record)
            else:
                fixed.append(window)
            continue
        if _is_needless_rebuild(record, history) or any(_repeats(it, record) for it in selective):
            continue
        fixed = joined(fixed)
        if job.every_window_counts:
            is_fixed = not without([window], fixed)
        else:  # a good run of an old window, as in a backfill, does not make up for the newest one
            is_fixed = bool(fixed) and (not by_window or fixed[-1].end >= window.end)
        if not is_fixed and (job.every_window_counts or not failures):
            failures.setdefault(window, record)
    is_wanted = _is_wanted(history, [*failures])
    return [it for window, it in failures.items() if it in ended[:1] or is_wanted(window, it)]


def _is_selective(record: RunRecord) -> bool:
    """Whether it was told what to read, and so has not looked at what else is new."""
    asked = record.asked
    return bool(asked and (asked.stale or asked.redo or asked.files) and not asked.full_refresh)


def _repeats(good: RunRecord, failed: RunRecord) -> bool:
    is_redone = bool(good.asked and good.asked.redo == failed.id)
    return is_redone or (_is_selective(failed) and good.window.end >= failed.window.end)


def _is_needless_rebuild(record: RunRecord, history: History) -> bool:
    """With nothing stale, as once the edit is taken back, `backfill --stale` starts no run to make up for it."""
    return bool(record.asked and record.asked.stale) and not (
        record.committed or history.held.stale or history.ledger_problem
    )


def _is_wanted(history: History, failed: list[Window]) -> Callable[[Window, RunRecord], bool]:
    """Leaves out what lies before `start`, and a date with no file, long before all data, that was typed by mistake."""
    start, stretches = history.job.pipeline.start, joined([*history.covered, *failed])
    first = next((it for it in stretches if history.covered and it.overlaps(history.covered[0])), None)

    def is_wanted(window: Window, record: RunRecord) -> bool:
        is_early = record.status is Status.FAILED and record.failed_step not in (TRANSFORM, LOAD)
        found_nothing = is_early and not record.read
        is_astray = first and window.end <= first.start and found_nothing and not record.airflow_run_id
        return not (is_astray or (start and window.days[-1] < start))

    return is_wanted
