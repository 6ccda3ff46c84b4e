"""Reads the ledger for the steps before `load`, and blocks if a target may not be loaded.

Each may find it in another state. `load` reads it once more, and decides what has become of their rows.
"""

from collections.abc import Mapping

from loadstone.ledger import Entry
from loadstone.ledger.excerpt import indexed
from loadstone.modes.targets import Target
from loadstone.ports.publishing import TargetState
from loadstone.spec.outputs import Kind
from loadstone.workspace.manifests import Request
from loadstone.workspace.run import Run, Survey
from loadstone.workspace.workspace import Outlet


def survey(run: Run, outlet: Outlet, request: Request, *, whole: bool) -> Mapping[str, TargetState]:
    """Unless it is `whole`, deliveries are read when they are asked for, which may raise LedgerMoved."""
    surveys, whole = {} if run.surveys is None else run.surveys, whole or request.adopt
    kind = Kind.TABLE if outlet is run.workspace.tables else Kind.FILE
    found = surveys.get(kind)
    if not found or (whole and not found.is_whole):
        with outlet.destination.staying_connected():
            states = outlet.survey(adopting=request.adopt) if whole else outlet.survey_near(None)
        found = surveys[kind] = Survey(states, whole, {})
    return found.states


def admitted(run: Run, target: Target, states: Mapping[str, TargetState], request: Request) -> Entry:
    """The runs of a refresh share it, as it may take a look at each delivery."""
    surveys = [*run.surveys.values()] if run.surveys and request.full_refresh else []
    state, known = states[target.name], next((it.admitted for it in surveys if it.states is states), {})
    if target.name not in known:
        entry = target.admit(state.as_loaded if request.is_verifying else state, request.consent)
        known[target.name] = indexed(entry) if request.full_refresh else entry
    return known[target.name]


def entries_of(run: Run, request: Request, source: str) -> dict[str, Entry]:
    """For each published output that reads an `only_new` source.

    Call it before the files are listed. Beside a newer ledger, their old content would pass for a correction.
    """
    entries = {}
    for outlet in run.workspace.outlets:
        if readers := [name for name in outlet.targets if source in run.job.flows[name].sources]:
            states = survey(run, outlet, request, whole=True)
            for name in readers:
                target = outlet.targets[name]
                entry = admitted(run, target, states, request)
                files = entry.deliveries if target.leader.reach.delivers_files else {}
                entries[name] = Entry(entry.head, files, file_head=entry.file_head)
    return entries
