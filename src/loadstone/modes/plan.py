"""The one planner: turns loads and the state of their targets into a publication, for tables and for files."""

import uuid
from collections.abc import Iterable, Mapping
from dataclasses import replace

from loadstone.ledger import Amendment
from loadstone.modes.base import Held, Load, Planned, Unchanged
from loadstone.modes.targets import Target
from loadstone.ports.publishing import Change, Publication, TargetState


class Plan:
    def __init__(
        self, targets: Iterable[Target], states: Mapping[str, TargetState], *, adopt: bool, full_refresh: bool
    ) -> None:
        """Raises Blocked if the pipeline may not load one of the targets."""
        self._targets, self._states = {target.name: target for target in targets}, states
        self._held = {
            name: Held(
                states[name], target.admit(states[name], adopt=adopt, full_refresh=full_refresh), (), full_refresh
            )
            for name, target in self._targets.items()
        }
        self._changes: list[Change] = []

    def add(self, load: Load) -> Planned | Unchanged:
        held = self._held[load.target.name]
        outcome = load.flow.mode.plan(load, held, self._held)
        if isinstance(outcome, Planned):
            self._changes.append(outcome.change)
            held = replace(held, changes=(*held.changes, outcome.change), is_to_be_emptied=False)
        self._held[load.target.name] = replace(held, entry=outcome.entry)
        return outcome

    def publication(self) -> Publication:
        ledger, revision = {}, uuid.uuid4().hex
        for name, held in self._held.items():
            before, after, owner = held.state.entry, held.entry, self._targets[name].owner
            if not after.head and not after.deliveries:
                continue
            if after != before or (after.head and after.head.owner != owner):
                ledger[name] = Amendment(
                    after.head and after.head.model_copy(update={"owner": owner, "revision": revision}),
                    put={
                        it: delivery
                        for it, delivery in after.deliveries.items()
                        if before.deliveries.get(it) != delivery
                    },
                    drop=frozenset(before.deliveries.keys() - after.deliveries.keys()),
                )
        return Publication(self._states, self._changes, ledger)
