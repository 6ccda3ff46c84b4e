"""Which runs a command needs, by the ledger: for `--full-refresh`, `backfill --stale` and `backfill --missing`."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime

from loadstone import commands
from loadstone.errors import Blocked, Failed, counted
from loadstone.ledger import Delivery, Entry, StandIn
from loadstone.ledger.excerpt import indexed
from loadstone.modes import past_windows
from loadstone.modes.targets import Target
from loadstone.ports.publishing import TargetState
from loadstone.report.history import History
from loadstone.spec import templates
from loadstone.spec.lineage import Flow
from loadstone.spec.outputs import Kind
from loadstone.windows import Window, joined
from loadstone.workspace.manifests import Request
from loadstone.workspace.retention import covered_by_removed_runs
from loadstone.workspace.stand_in_notes import with_runs
from loadstone.workspace.workspace import Outlet, Workspace

_Sourced = tuple[Delivery, frozenset[str]]
"""A delivery, and the sources that its target reads. It says nothing about the stand-ins of the others."""


def to_refresh(workspace: Workspace, asked: Request, chosen: Sequence[Window]) -> list[Request]:
    """One for every window that the tables hold, and for the chosen ones. A table is never refilled by half."""
    calendar, tables = workspace.job.calendar, workspace.tables
    held: list[Window] = []
    deliveries: list[_Sourced] = []
    for_cursors: dict[tuple[str, str], StandIn] = {}
    states = tables.survey(adopting=asked.adopt) if tables else {}
    for target in tables.targets.values() if tables else ():
        entry = target.known(states[target.name])
        deliveries += _sourced(target, entry)
        for_cursors |= _in_place_of_cursor(workspace, target, entry)
        held += [each.window for each in entry.deliveries.values() if target.leader.keeps_each_window]
        if entry.head and entry.head.batches and target.leader.reach.delivers_windows:
            held.append(entry.head.window)
    if workspace.file_outputs:  # a window's files are written again too
        deliveries += [it for it in _all_of(workspace.file_outputs) if not it[0].path]
    windows = sorted({*_of_today(workspace, held), *chosen}) or [calendar.latest_closed(datetime.now(UTC))]
    refresh = asked.model_copy(update={"full_refresh": True, "named": [it.id for it in (*chosen[:1], *chosen[-1:])]})
    requests = _requests(workspace, refresh, windows, deliveries)
    # Files that stood in for a cursor go first, so that the source's own rows win.
    return [*(requests[0].reading(name, file) for (name, _), file in for_cursors.items()), *requests]


def to_rebuild(workspace: Workspace, asked: Request, within: Sequence[Window]) -> list[Request]:
    """One for each window with stale deliveries. With `within`, only for those."""
    return _rebuilding(workspace, asked, _stale(workspace, within))


def to_merge_again(workspace: Workspace, asked: Request) -> Iterator[Request]:
    """For the deliveries that a rebuild has reopened. Each is to be run before the next is taken.

    A run also rebuilds the other stale deliveries of its window, and so can reopen more.
    """
    tried: list[tuple[Flow, Delivery]] = []
    while tried != (reopened := [(flow, it) for flow, it in _stale(workspace, ()) if it.is_reopened]):
        yield from _rebuilding(workspace, asked, reopened)
        tried = reopened


def _rebuilding(workspace: Workspace, asked: Request, found: Sequence[tuple[Flow, Delivery]]) -> list[Request]:
    calendar = workspace.job.calendar
    stale = [it for flow, it in found if asked.allow_shrink or not _is_lost(workspace, flow, it)]
    for each in stale if workspace.tables else ():
        if not each.path and calendar.holding(each.window.start) != each.window:
            raise Blocked(
                f"The window {each.window} ({each.window.timezone}) is stale, and the schedule no longer has it.",
                hint=f"Rebuild the tables with `{commands.refresh(workspace.job.name)}`.",
            )
    windows = _of_today(workspace, [each.window for each in stale])
    deliveries = [each for outlet in workspace.outlets for each in _all_of(outlet)]
    requests = _requests(workspace, asked.model_copy(update={"stale": True}), windows, deliveries)
    return [*_sparing_the_past(workspace, requests, found if asked.allow_shrink else ())]


def to_fill(workspace: Workspace, asked: Request, within: Sequence[Window]) -> list[Request]:
    """One for each of these windows that an output lacks. Those that have it keep what `--source` gave them."""
    deliveries = [each for outlet in workspace.outlets for each in _all_of(outlet) if not each[0].path]
    return [*_sparing_the_past(workspace, _requests(workspace, asked, _missing(workspace, within), deliveries), ())]


def overwritten_by_a_rebuild(workspace: Workspace, asked: Request, within: Sequence[Window]) -> Blocked | None:
    """Why `to_rebuild` has left out some windows, if it has."""
    for flow, delivery in () if asked.allow_shrink else _stale(workspace, within):
        if _is_lost(workspace, flow, delivery):
            return Blocked(past_windows.refusal(workspace.job, flow, delivery.window))
    return None


def still_stale(workspace: Workspace, within: Sequence[Window]) -> Failed | None:
    if not (left := [*dict.fromkeys(it.path or it.id for _, it in _stale(workspace, within))]):
        return None
    return Failed(
        f"{counted(len(left), 'delivery', 'deliveries')} could not be rebuilt, such as {left[0]}.",
        hint="If their files are gone or have changed, put them back or run the pipeline. "
        "If a `when` skips them, use --full-refresh.",
    )


def _missing(workspace: Workspace, windows: Iterable[Window]) -> list[Window]:
    """The windows that an output lacks, by the ledger where it knows, and else by the runs in the store."""
    job, tables = workspace.job, workspace.tables
    states = tables.survey() if tables else {}
    targets = [it for it in tables.targets.values() if it.leader.reach.delivers_windows] if tables else []
    held = [
        joined(job.calendar.in_own_zone(each.window) for each in it.held(states[it.name]).deliveries.values())
        for it in targets
    ]
    files = [flow.output for flow in job.flows_of(Kind.FILE) if flow.keeps_each_window]
    if not held and not files:
        held = [History.of(workspace).covered]

    def is_there(window: Window) -> bool:
        places = (workspace.locate(templates.render(it.file or "", window), it.connection) for it in files)
        in_tables = all(any(stretch.covers(window) for stretch in stretches) for stretches in held)
        return in_tables and all(place.file_system.find(place.path) for place in places)

    return [window for window in windows if not is_there(window)]


def _stale(workspace: Workspace, within: Sequence[Window]) -> list[tuple[Flow, Delivery]]:
    """Rows may be missing while a delivery is reopened, so it counts wherever it lies."""
    stretches, recipes = joined(within), workspace.job.recipes()
    return [
        (target.leader, it)
        for name, target, state in _surveyed(workspace)
        for it in target.stale(state, recipes[name])
        if it.is_reopened or not stretches or any(each.overlaps(it.window) for each in stretches)
    ]


def _surveyed(workspace: Workspace) -> Iterator[tuple[str, Target, TargetState]]:
    for outlet in workspace.outlets:
        states = outlet.survey()
        yield from ((name, target, states[target.name]) for name, target in outlet.targets.items())


def _is_lost(workspace: Workspace, flow: Flow, delivery: Delivery) -> bool:
    """Whether the sources can no longer give it, though they would answer."""
    entry = Entry(deliveries={delivery.id: delivery})
    return past_windows.would_overwrite(workspace.job, flow, entry, delivery.window, delivery.stand_ins.keys())


def _sparing_the_past(
    workspace: Workspace, requests: Sequence[Request], given_up: Sequence[tuple[Flow, Delivery]]
) -> Iterator[Request]:
    """A run loads all outputs, also those that it was not started for. `given_up` may be overwritten."""
    job = workspace.job
    held = {name: indexed(target.held(state)) for name, target, state in _surveyed(workspace)}
    for request in requests:
        window, files = request.window, request.files.keys()
        free = {flow.target for flow, it in given_up if it.window.overlaps(window)}
        spared = [
            name
            for name, entry in held.items()
            if job.flows[name].target not in free
            and past_windows.would_overwrite(job, job.flows[name], entry, window, files)
        ]
        yield request.model_copy(update={"spared": spared})


def _sourced(target: Target, entry: Entry) -> list[_Sourced]:
    read = frozenset(name for flow in target.flows for name in flow.sources)
    return [(each, read) for each in entry.deliveries.values()]


def _all_of(outlet: Outlet) -> list[_Sourced]:
    states = outlet.survey()
    return [each for target in outlet.targets.values() for each in _sourced(target, states[target.name].entry)]


def _of_today(workspace: Workspace, windows: Iterable[Window]) -> list[Window]:
    """The closed windows of today's schedule that stand for these."""
    calendar, now = workspace.job.calendar, datetime.now(UTC)
    return sorted({it for window in set(windows) for it in calendar.in_place_of(window) if it.end <= now})


def _requests(workspace: Workspace, asked: Request, windows: Sequence[Window], held: list[_Sourced]) -> list[Request]:
    """A delivery that came by `--source` is read from the same file. A new file that came so gets a run of its own."""
    sources, calendar = workspace.job.pipeline.sources, workspace.job.calendar
    of_window: dict[Window, dict[str, StandIn]] = {window: {} for window in windows}
    new_files: dict[tuple[Window, str, str], None] = {}
    completed = zip(with_stand_ins(workspace, [it for it, _ in held]), (read for _, read in held), strict=True)
    for delivery, read in sorted(completed, key=lambda each: each[0].read_at):
        stand_ins = delivery.stand_ins
        if delivery.path:
            name = next((it for it in read if sources[it].reach.delivers_files and not sources[it].parent_name), None)
            stands_in = any(it == name or it not in sources for it in stand_ins)
            window = calendar.holding(delivery.window.start)
            if name and stands_in and (window in of_window or asked.full_refresh):
                path = stand_ins[name].path if name in stand_ins else delivery.path
                new_files[window if window in of_window else windows[-1], name, path] = None
        else:
            if (unknown := stand_ins.keys() - sources.keys()) and of_window.keys() & {
                *calendar.in_place_of(delivery.window)
            }:
                raise _renamed(delivery, min(unknown))
            own = {name: it for name, it in stand_ins.items() if name in read and not sources[name].feed.incremental}
            for window in of_window.keys() & {*calendar.in_place_of(delivery.window)} if own else ():
                if window != delivery.window and not (window.whole_days and window.days == delivery.window.days):
                    raise _rescheduled(delivery)
                of_window[window] |= own
            for name in read - own.keys():
                of_window.get(delivery.window, {}).pop(name, None)

    def request(window: Window, more: Mapping[str, str]) -> Request:
        files = {name: it.path for name, it in of_window[window].items()}
        digests = {name: it.digest for name, it in of_window[window].items() if it.digest}
        return asked.model_copy(update={"window": window, "files": files | dict(more), "file_digests": digests})

    requests = [request(window, {}) for window in windows]
    requests += [request(window, {name: path}) for window, name, path in new_files if _is_there(workspace, name, path)]
    return sorted(requests, key=lambda each: each.window)


def _in_place_of_cursor(workspace: Workspace, target: Target, entry: Entry) -> dict[tuple[str, str], StandIn]:
    """The files that are still there, by the source's name and their path. Of a path, only its last content counts."""
    names = [it for it in target.leader.sources if workspace.job.pipeline.sources[it].cursor_column]
    files = entry.head.in_place_of_cursor if entry.head else []
    return {(name, it.path): it for name in names for it in files if _is_there(workspace, name, it.path)}


def with_stand_ins(workspace: Workspace, deliveries: list[Delivery]) -> list[Delivery]:
    """A ledger of format 1 does not name them, but the store does."""
    if all(each.recipe for each in deliveries):
        return deliveries
    store = workspace.store
    notes = with_runs(covered_by_removed_runs(store).stand_ins, store, store.all_records())

    def completed(delivery: Delivery) -> Delivery:
        files = notes.get(delivery.digest or delivery.window.id, {})
        return delivery.model_copy(update={"stand_ins": {name: StandIn(path=path) for name, path in files.items()}})

    return [it if it.recipe else completed(it) for it in deliveries]


def _is_there(workspace: Workspace, source: str, path: str) -> bool:
    spec = workspace.job.pipeline.sources[source]
    place = workspace.locate(path, spec.connection if "://" in path else None)
    return bool(place.file_system.find(place.path))


def _rescheduled(delivery: Delivery) -> Blocked:
    path = next(iter(delivery.stand_ins.values())).path
    return Blocked(
        f"The window {delivery.window} was loaded from {path}, and the schedule no longer has that window.",
        hint="Go back to the earlier schedule, and run that window from its own source. Then change it again.",
    )


def _renamed(delivery: Delivery, source: str) -> Blocked:
    path = delivery.stand_ins[source].path
    return Blocked(
        f"The window {delivery.window} was loaded from {path} in place of `{source}`, which is no source now.",
        hint=f"First run that window again, with --date {delivery.window.id} --source NAME={path}.",
    )
