"""What a pipeline's tables hold, by their ledger, set against what its runs say that they did. For `History`.

The two differ after the warehouse was restored, a run went to another one, or the store was lost. The ledger is right.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import field, replace
from datetime import datetime

from loadstone.errors import Problem
from loadstone.frozen import frozen
from loadstone.ledger import Delivery, Entry
from loadstone.modes.entries import lacks_windows
from loadstone.modes.targets import Target
from loadstone.ports.publishing import TargetState
from loadstone.records import RunRecord
from loadstone.report.lag import lag_of, published_to
from loadstone.report.mirrors import lag_of_copies
from loadstone.report.unread import Question, Unread
from loadstone.windows import Calendar, Window, joined, without
from loadstone.workspace.retention import Coverage
from loadstone.workspace.workspace import Outlet, Workspace

Files = dict[tuple[Window, str], set[str]]
"""The files that are loaded, by their window and any of their digests. Those of several senders may be equal."""


@frozen
class Holdings:
    loaded: list[Window] = field(default_factory=list)
    """The stretches that any table has."""
    lacking: list[Window] = field(default_factory=list)
    """Those that one of them should have, and has not."""
    stale: int = 0
    """How many deliveries an earlier version of the pipeline built. By summaries, those of the table with most."""
    rows: dict[str, dict[Window, int | None]] = field(default_factory=dict)
    """For each output: how many rows each window gave its table or its files, where the ledger knows that."""
    brought: dict[str, dict[Window, datetime]] = field(default_factory=dict)
    """For each output: the windows that brought it rows, and when."""
    with_rows: dict[str, list[Window]] = field(default_factory=dict)
    """For each output of which only some deliveries were read: the stretches that `brought` would make up."""
    behind: list[Problem] = field(default_factory=list)
    """The tables that lack what a run has published, where that is no plain gap."""
    corrected: set[str] = field(default_factory=set)
    """The digests of the files whose rows a correction has replaced."""
    files: dict[str, Files] = field(default_factory=dict)
    """For each `only_new` source that a table reads."""
    readers: set[str] = field(default_factory=set)
    """The ids of the runs that a delivery is from. One that ended right after its commit has no record of that."""
    last_loads: set[str] = field(default_factory=set)
    """The ids of the runs that made the tables' latest commits. For a refresh, that is its last run."""
    emptied: set[str] = field(default_factory=set)
    """The outputs whose table someone has emptied or dropped."""

    @classmethod
    def read(
        cls, workspace: Workspace, records: Sequence[RunRecord], removed: Coverage, about: Sequence[Window] | None
    ) -> "Holdings":
        """The records must have been read first, so that the ledger is no older than they are.

        With `about`, what is told of single windows may be only of those. `loaded` and `lacking` are always whole.
        """
        loaded: list[Window] = []
        lacking: list[Window] = []
        stale: dict[str, Delivery] = {}
        deliveries: list[Delivery] = []
        tables: dict[str, tuple[Target, TargetState]] = {}
        rows: dict[str, dict[Window, int | None]] = {}
        unread: dict[str, Unread] = {}
        recipes, calendar = workspace.job.recipes(), workspace.job.calendar
        for outlet in workspace.outlets:
            with outlet.destination.staying_connected():
                if about is None or outlet is not workspace.tables:
                    states = outlet.survey()
                else:
                    states, unread = _survey_about(outlet, about, recipes, calendar)
            deliveries += (it for state in states.values() for it in state.entry.deliveries.values())
            for target in (it for it in outlet.targets.values() if not it.mixes_modes):
                rows |= _counts(target, target.held(states[target.name]), calendar)
            if not workspace.job.unset_in_sql:  # a setting that this shell lacks is no edit
                stale |= stale_deliveries(outlet, states, recipes)
            if outlet is workspace.tables:
                tables = {it.name: (it, states[it.name]) for it in outlet.targets.values()}
        corrected = {mark for it in deliveries for mark in it.former_digests}
        corrected.difference_update(*(it.marks for it in deliveries))
        standing = [it for it in records if not _is_corrected(it, corrected)]
        counts = [len(stale), *(it.stale for it in unread.values() if not workspace.job.unset_in_sql)]
        found = cls(stale=max(counts), rows=rows, corrected=corrected, readers=_readers(deliveries, records))
        for target, state in tables.values():
            head, entry, leader = state.entry.head, target.held(state), target.leader
            found.last_loads.update([head.last_load.run] if head and head.last_load else [])
            found.behind.extend(filter(None, [lag_of(target, state, standing)]))
            found.emptied.update(flow.name for flow in target.flows if state.lost_its_rows)
            found.brought[leader.name] = dict(_arrivals(entry, calendar))
            rest = unread.get(target.name, Unread())
            found.with_rows[leader.name] = rest.with_rows
            if leader.mode.accumulates(leader) and not target.mixes_modes:
                for source in leader.sources if head and leader.reach.delivers_files else ():
                    _add_files(found.files.setdefault(source, {}), entry, calendar)
            if not leader.keeps_each_window:
                lacking += _undone(target, state, records)
                loaded += [head.window] if head and head.batches else []
            elif not lacks_windows(entry):
                held = [*rest.covered, *(calendar.in_own_zone(each.window) for each in entry.deliveries.values())]
                loaded += held
                lacking += _holes(target, state, held, records, removed, calendar, corrected)
        if workspace.job.pipeline.mirror and (lag := lag_of_copies(workspace, records)):
            found.behind.append(lag[0])
            lacking.append(lag[1].window)
        # Files follow the tables' commit, so only a run's record shows that they were written too.
        unsure = [it.window for it in records] if workspace.file_outputs else []
        loaded, unsure, lacking = ([*map(calendar.in_own_zone, each)] for each in (loaded, unsure, lacking))
        return replace(found, loaded=without(loaded, unsure), lacking=joined(lacking))


def _survey_about(
    outlet: Outlet, about: Sequence[Window], recipes: Mapping[str, str], calendar: Calendar
) -> tuple[dict[str, TargetState], dict[str, Unread]]:
    about = joined(about)
    asked = {it.name: Question(it, recipes[name], calendar, about) for name, it in outlet.targets.items()}
    states = outlet.destination.survey_some(outlet.names, lambda name, it: asked[name].spans(it)) if asked else {}
    return states, {name: unread for name, it in states.items() if (unread := asked[name].unread(it))}


def stale_deliveries(
    outlet: Outlet, states: Mapping[str, TargetState], recipes: Mapping[str, str]
) -> dict[str, Delivery]:
    """By the window or the file, so that one which several outputs have counts once."""
    return {
        f"{each.digest} {each.path}" if each.digest else each.id: each
        for name, target in outlet.targets.items()
        for each in target.stale(states[target.name], recipes[name])
    }


def _is_corrected(record: RunRecord, corrected: set[str]) -> bool:
    """A correction takes a file to the window of its own run, so that the first run's window rightly lacks it."""
    files = {part.digest for source in record.sources.values() for part in source.parts if part.digest}
    return bool(files) and files <= corrected


def _readers(deliveries: Sequence[Delivery], records: Sequence[RunRecord]) -> set[str]:
    """A delivery is from the last run of its window to start before it was read. The records are the newest first."""
    by_window = defaultdict[Window, list[RunRecord]](list)
    for record in records:
        by_window[record.window].append(record)
    readings = {(it.window, it.read_at) for it in deliveries}
    found = (next((it for it in by_window[window] if it.started <= at), None) for window, at in readings)
    return {it.id for it in found if it and it.outputs}


def _add_files(files: Files, entry: Entry, calendar: Calendar) -> None:
    for each in entry.deliveries.values():
        for mark in each.marks:
            files.setdefault((calendar.in_own_zone(each.window), mark), set()).add(f"{each.digest} {each.path}")


def _counts(target: Target, entry: Entry, calendar: Calendar) -> dict[str, dict[Window, int | None]]:
    """A run that ended right after its commit has left no count of its own."""
    leader, head = target.leader, entry.head
    if leader.output.file:
        files = [it for it in entry.editions.values() if it.in_place and it.sizes]
        by_window: dict[Window, int | None] = {calendar.in_own_zone(it.window): it.sizes[-1] for it in files}
        return {} if leader.reach.delivers_files else {leader.name: by_window}
    if leader.mode.accumulates(leader):
        return {leader.name: _rows_by_window(entry, calendar)}
    if head and head.batches and len(target.flows) == 1 and leader.output.mode_name == "replace":
        return {leader.name: {calendar.in_own_zone(head.window): head.produced.get(leader.name)}}
    return {}


def _rows_by_window(entry: Entry, calendar: Calendar) -> dict[Window, int | None]:
    counts: defaultdict[Window, list[int | None]] = defaultdict(list)
    for each in entry.deliveries.values():
        counts[calendar.in_own_zone(each.window)].append(each.rows)
    return {window: None if None in each else sum(filter(None, each)) for window, each in counts.items()}


def _arrivals(entry: Entry, calendar: Calendar) -> Iterator[tuple[Window, datetime]]:
    """A file that a refresh has read again has that run's window, but its id still says when it first came."""
    head = entry.head
    if head and head.batches and head.has_rows and not entry.deliveries:
        yield calendar.in_own_zone(head.window), head.read_at
    for each in sorted((it for it in entry.deliveries.values() if it.rows != 0), key=lambda it: it.id):
        window = calendar.in_own_zone(each.window)
        came = datetime.fromisoformat(each.stamp) if each.path and not each.former_digests else each.read_at
        yield (calendar.latest_closed(came) if came < window.end else window), came


def _undone(target: Target, state: TargetState, records: Sequence[RunRecord]) -> Iterator[Window]:
    """For a table that only has to be up to date: the windows of the runs that it is older than."""
    head = state.entry.head
    for record in records:
        is_later = not head or (head.window.end < record.window.end and head.read_at < record.started)
        if is_later and any(it.is_for(target.leader.table) for it in published_to(record, target)):
            yield record.window


def _holes(
    target: Target,
    state: TargetState,
    held: list[Window],
    records: Sequence[RunRecord],
    removed: Coverage,
    calendar: Calendar,
    corrected: set[str],
) -> list[Window]:
    """A window that brought the table nothing is in no ledger, and is no hole. The records are the newest first."""
    name, is_idle = target.leader.name, dict[Window, bool]()
    for record in reversed([it for it in records if it.covers_its_window or it.committed]):
        window = calendar.in_own_zone(record.window)
        if _is_corrected(record, corrected):
            is_idle.setdefault(window, True)
        elif reports := published_to(record, target):
            is_idle[window] = not any(it.produced for it in reports)
        elif name in record.idle_outputs:
            # That no file was new does not undo the run which loaded them.
            is_idle[window] = is_idle.get(window, True) or not target.leader.reach.delivers_files
    published = [window for window, idle in is_idle.items() if not idle]
    had = [*held, *published, *(calendar.in_own_zone(it.window) for it in state.entry.deliveries.values())]
    if not had:
        return []
    span = Window(min(had).start, max(it.end for it in had), calendar.timezone)
    idle = without([*is_idle, *map(calendar.in_own_zone, removed.idle_for(name))], published)
    return without([span], [*held, *idle])
