"""What a pipeline's tables hold, by their ledger, set against what its runs say that they did. For `History`.

The two differ after the warehouse was restored, a run went to another one, or the store was lost. The ledger is right.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from loadstone.ledger import Delivery
from loadstone.modes.tables import lacks_windows
from loadstone.modes.targets import Target
from loadstone.ports.publishing import TargetState
from loadstone.records import RunRecord
from loadstone.windows import Window, joined, without
from loadstone.workspace.retention import Coverage
from loadstone.workspace.workspace import Outlet, Workspace


@dataclass(frozen=True)
class Holdings:
    loaded: list[Window]
    """The stretches that any table has."""
    lacking: list[Window]
    """Those that one of them should have, and has not."""
    stale: int
    """How many deliveries an earlier version of the pipeline built."""

    @classmethod
    def read(cls, workspace: Workspace, records: Sequence[RunRecord], removed: Coverage) -> "Holdings":
        """The records must have been read first, so that the ledger is no older than they are."""
        loaded: list[Window] = []
        lacking: list[Window] = []
        stale: dict[str, Delivery] = {}
        recipes = workspace.job.recipes()
        for outlet in workspace.outlets:
            with outlet.destination.staying_connected():
                states = outlet.survey()
            if not workspace.job.unset_in_sql:  # a setting that this shell lacks is no edit
                stale |= stale_deliveries(outlet, states, recipes)
            for target in outlet.targets.values() if outlet is workspace.tables else ():
                state = states[target.name]
                published = [it for it in records if _has_published(it, target)]
                if not target.leader.keeps_each_window:
                    lacking += _undone(target, state, published)
                    loaded += [state.entry.head.window] if state.entry.head and state.entry.head.batches else []
                elif not lacks_windows(target.held(state)):
                    held = [each.window for each in target.held(state).deliveries.values()]
                    loaded += held
                    lacking += _holes(target, state, held, published, records, removed)
        # Files follow the tables' commit, so only a run's record shows that they were written too.
        unsure = [it.window for it in records] if workspace.file_outputs else []
        return cls(without(loaded, unsure), joined(lacking), len(stale))


def stale_deliveries(
    outlet: Outlet, states: Mapping[str, TargetState], recipes: Mapping[str, str]
) -> dict[str, Delivery]:
    """By the window or the file, so that one which several outputs have counts once."""
    return {
        each.digest or each.id: each
        for name, target in outlet.targets.items()
        for each in target.stale(states[target.name], recipes[name])
    }


def _has_published(record: RunRecord, target: Target) -> bool:
    reports = (record.outputs.get(flow.name) for flow in target.flows)
    return any(it and it.status == "published" and it.is_for(target.leader.table) for it in reports)


def _undone(target: Target, state: TargetState, published: Sequence[RunRecord]) -> Iterator[Window]:
    """For a table that only has to be up to date: the windows of the runs that it is older than."""
    head = state.entry.head
    for record in published:
        if not head or (head.window.end < record.window.end and head.read_at < record.started):
            yield record.window


def _holes(
    target: Target,
    state: TargetState,
    held: list[Window],
    published: Sequence[RunRecord],
    records: Sequence[RunRecord],
    removed: Coverage,
) -> list[Window]:
    """A window that brought the table nothing is in no ledger, and is no hole."""
    had = [*held, *(it.window for it in published), *(it.window for it in state.entry.deliveries.values())]
    if not had:
        return []
    name, span = target.leader.name, Window(min(had).start, max(it.end for it in had), had[0].timezone)
    idle = [it.window for it in records if it.covers_its_window and name in it.idle_outputs]
    idle = without([*idle, *removed.idle_for(name)], [it.window for it in published])
    return without([span], [*held, *idle])
