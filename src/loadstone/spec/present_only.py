"""Finds the outputs whose windows hold what a source had at the time, as in `select $date as day, * from stock`."""

from collections.abc import Iterator

from loadstone.spec.lineage import Flow, own_queries, where_query
from loadstone.spec.outputs import Mode
from loadstone.spec.project import Job
from loadstone.spec.reach import Feed
from loadstone.spec.window_query import WindowQuery


def shows_only_the_present(job: Job, flow: Flow) -> bool:
    """Whether the window picks none of its rows, so that nothing can give an earlier window again."""
    if not flow.reach.delivers_windows:
        return False
    sources = [job.pipeline.sources[it] for it in flow.sources]
    if any(it.feed is Feed.WINDOWED and not it.sql_keys for it in sources):
        return False
    return not any(it.selects for it in _queries(job, flow))


def records_the_past(job: Job, flow: Flow) -> bool:
    """Whether it keeps such windows, which loading them again would overwrite with today's rows."""
    if not (flow.sources and flow.keeps_each_window and shows_only_the_present(job, flow)):
        return False
    return not any(it.asks for name in flow.sources for it in own_queries(job.pipeline.sources[name]))


def only_labels(job: Job, flow: Flow) -> bool:
    """Whether no SQL gives the window a say in its rows, not even as a cut-off."""
    return not any(it.asks for it in _queries(job, flow))


def has_one_row_for_all_windows(job: Job, flow: Flow) -> bool:
    """Whether it is a merge whose key lacks the window. A refresh is meant to leave it with only today's rows."""
    merge = flow.parent or flow
    return merge.output.mode is Mode.MERGE and not job.key_trace(merge, merge.output.key).may_name_window


def _queries(job: Job, flow: Flow) -> Iterator[WindowQuery]:
    """Those that make its rows. An output that only its checks or its `when` look at has no say in them."""
    for source in (job.pipeline.sources[it] for it in flow.sources):
        yield from (*own_queries(source), where_query(source))
    waiting, seen = [flow], set[str]()
    while waiting:
        yield (reader := waiting.pop()).query
        waiting += [job.flows[it] for it in reader.reads - seen if it in job.flows]
        seen |= reader.reads
