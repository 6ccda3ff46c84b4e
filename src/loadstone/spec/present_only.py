"""Finds the outputs whose windows hold what a source had at the time, as in `select $date as day, * from stock`."""

from loadstone import sqltext
from loadstone.spec.lineage import Flow, Query, naming_the_window
from loadstone.spec.outputs import Mode
from loadstone.spec.project import Job
from loadstone.spec.reach import Feed


def shows_only_the_present(job: Job, flow: Flow) -> bool:
    """Whether the window picks none of its rows, so that nothing can give an earlier window again."""
    if not flow.reach.delivers_windows:
        return False
    sources = [job.pipeline.sources[it] for it in flow.sources]
    if any(it.feed is Feed.WINDOWED and not it.sql_keys for it in sources):
        return False
    from loadstone.spec.window_picks import filters_by_window

    return not any(filters_by_window(*it) for it in _queries_with_the_window(job, flow))


def records_the_past(job: Job, flow: Flow) -> bool:
    """Whether it keeps such windows, which loading them again would overwrite with today's rows."""
    if not (flow.sources and flow.keeps_each_window and shows_only_the_present(job, flow)):
        return False
    from loadstone.spec.window_picks import asks_by_window

    return not any(asks_by_window(it, {}) for it in _source_queries(job, flow) if sqltext.parameters(it))


def only_labels(job: Job, flow: Flow) -> bool:
    """Whether no SQL gives the window a say in its rows, not even as a cut-off."""
    from loadstone.spec.window_picks import asks_by_window

    return not any(asks_by_window(*it) for it in _queries_with_the_window(job, flow))


def has_one_row_for_all_windows(job: Job, flow: Flow) -> bool:
    """Whether it is a merge whose key lacks the window. A refresh is meant to leave it with only today's rows."""
    merge = flow.parent or flow
    return merge.output.mode is Mode.MERGE and not job.key_trace(merge, merge.output.key).may_name_window


def _source_queries(job: Job, flow: Flow) -> list[str]:
    sources = [job.pipeline.sources[it] for it in flow.sources]
    return [getattr(it, key) for it in sources for key in it.sql_keys]


def _queries_with_the_window(job: Job, flow: Flow) -> list[Query]:
    sources = [job.pipeline.sources[it] for it in flow.sources]
    queries = [*_source_queries(job, flow), *(f"select * from t where {it.where}" for it in sources if it.where)]
    flows = (job.flows[it] for it in (flow.name, *flow.needs) if it in job.flows)
    return naming_the_window(
        [*((it, {}) for it in queries), *((it.output.sql or "", it.window_aliases) for it in flows)]
    )
