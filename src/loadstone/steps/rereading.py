"""Reads again, for `verify`, what a pipeline's tables and files were loaded from. Each read is a dry run's staging."""

from collections.abc import Sequence
from dataclasses import replace

from loadstone.errors import Blocked
from loadstone.modes.base import Load
from loadstone.records import SourceReport
from loadstone.rows import engine
from loadstone.rows.staged import Rows
from loadstone.spec.mirror import MIRROR
from loadstone.sqltext import quote
from loadstone.steps.begin import begin
from loadstone.steps.extract import extract, open_for
from loadstone.steps.stand_ins import stand_in_of
from loadstone.steps.transform import transform
from loadstone.steps.validate import validate
from loadstone.workspace.manifests import Extracted, Request, extract_step
from loadstone.workspace.run import Run

NO_LONGER_THERE = "the source no longer has it"


def reread(run: Run, request: Request) -> None:
    """Only the sources of the outputs that the request verifies are read."""
    job = run.job
    begin(run, request)
    if job.pipeline.mirror:
        extract(run, MIRROR)
    for name in job.pipeline.outermost_sources:
        family = [it for it in job.pipeline.sources if name in job.pipeline.lineage(it)]
        readers = [job.flows[it] for it in request.verifies if job.flows[it].sources & {*family}]
        lasting = {it.target for it in readers if it.mode.accumulates(it) or it.keeps_each_window}
        may_be_gone = all(it.target in lasting for it in readers)
        if readers and not (may_be_gone and _is_gone(run, name, request)):
            extract(run, name)
            continue
        for each in family:
            with run.step(extract_step(each), Extracted(sources={each: SourceReport(skipped=NO_LONGER_THERE)})) as it:
                it.begun()
    validate(run)
    transform(run)


def _is_gone(run: Run, name: str, request: Request) -> bool:
    """Whether a window's file was cleared away, or the one that stood in for it has been overwritten."""
    spec = run.job.pipeline.sources[name]
    if name not in request.files and not (spec.path and spec.reach.delivers_windows):
        return False
    with run.step(extract_step(name), Extracted()) as attempt:
        source = open_for(attempt, name).source
        presence = source.presence()
        if presence.missing and not (presence.may_go_without and presence.found):
            return True
        try:
            return name in request.files and not stand_in_of(request, name, source.parts())
        except Blocked:
            return True


def key_columns(rows: Rows, key: Sequence[str]) -> Rows:
    columns = {name: kind for name, kind in rows.columns.items() if name.lower() in map(str.lower, key)}
    return Rows(f"select {', '.join(map(quote, columns))} from ({rows.sql})", columns, rows.count)


def keys_in(loads: Sequence[Load]) -> list[Rows]:
    """Those of their rows and of their deletions."""
    return [
        key_columns(it, load.flow.output.key) for load in loads for it in (load.rows, load.deletions) if it and it.count
    ]


def without_keys(load: Load, awaited: Sequence[Rows]) -> Load:
    """For a cursor: what its next run would bring for a key is no difference, so the key is left to that run."""
    key = ", ".join(f"cast({quote(name)} as text)" for name in load.flow.output.key)
    keys = [f"select row({key}) as _loadstone_key from ({it.sql})" for it in awaited]
    if not (key and keys):
        return load

    def narrowed(rows: Rows | None) -> Rows | None:
        if rows is None:
            return None
        left_out = f"({' union all '.join(keys)}) as k"
        sql = f"select r.* from ({rows.sql}) as r anti join {left_out} on row({key}) = k._loadstone_key"
        with engine.session() as session:
            return Rows(sql, rows.columns, engine.value_of(session, f"select count(*) from ({sql})"), files=rows.files)

    return replace(load, rows=narrowed(load.rows), deletions=narrowed(load.deletions))
