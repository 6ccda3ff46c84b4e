"""The one planner: turns loads and the state of their targets into a publication, for tables and for files."""

import uuid
from collections.abc import Iterable, Mapping
from dataclasses import replace

from loadstone.ledger import LEDGER_FORMAT, Amendment, Entry, Head
from loadstone.ledger.excerpt import difference, indexed
from loadstone.modes import guard
from loadstone.modes.base import Consent, Held, Load, Planned, Unchanged
from loadstone.modes.tables import TableMode
from loadstone.modes.targets import Target
from loadstone.ports.publishing import Change, Publication, TargetState


class Plan:
    def __init__(
        self, targets: Iterable[Target], states: Mapping[str, TargetState], consent: Consent, recipes: Mapping[str, str]
    ) -> None:
        """`recipes` has each output's. Raises Blocked if the pipeline may not load one of the targets."""
        self._states, self._consent, self._recipes = states, consent, recipes
        self._held: dict[str, Held] = {}
        for target in targets:
            entry = indexed(target.admit(states[target.name], consent))
            sql = target.leader.output.warehouse_sql
            is_one = guard.reads_one_window(target, sql, self._held) if sql else guard.shows_one_window(target.leader)
            self._held[target.name] = Held(target, states[target.name], entry, entry, [], consent.full_refresh, is_one)
        self._changes: list[Change] = []

    def admitted(self, name: str) -> Entry:
        return self._held[name].admitted

    def add(self, load: Load) -> Planned | Unchanged:
        return self._take(load, load.flow.mode.plan(load, self._held[load.target.name], self._held))

    def skip(self, load: Load, *, comes_later: bool = True) -> Planned | None:
        """`comes_later` tells whether another window of the commit has rows for it, so that a refresh empties it."""
        held = self._held[load.target.name]
        if held.is_to_be_emptied and comes_later:
            return None
        if outcome := load.flow.mode.plan_skipped(load, held, self._held):
            self._take(load, outcome)
        return outcome

    def spare(self, load: Load) -> Unchanged:
        return Unchanged("its sources cannot give this window again", self._held[load.target.name].entry)

    def empty(self, load: Load) -> Planned | Unchanged:
        """For a table that a full refresh has no rows for."""
        assert isinstance(load.flow.mode, TableMode)
        return self._take(load, load.flow.mode.emptying(load, self._held[load.target.name]))

    def _take(self, load: Load, outcome: Planned | Unchanged) -> Planned | Unchanged:
        held = self._held[load.target.name]
        if isinstance(outcome, Planned):
            self._changes.append(outcome.change)
            held.changes.append(outcome.change)
            held = replace(held, is_to_be_emptied=False)
        self._held[load.target.name] = replace(held, entry=outcome.entry)
        return outcome

    def publication(self) -> Publication:
        ledger, revision = {}, uuid.uuid4().hex
        for name, held in self._held.items():
            before, after = held.state.entry, held.entry
            head = after.head and self._signed(after.head, held.target)
            file_head = after.file_head and after.file_head.signed(self._recipes.get(held.target.leader.name))
            if not (head or file_head or after.deliveries):
                continue
            put, drop = difference(before.deliveries, after.deliveries)
            if (
                put
                or drop
                or replace(after, head=head, file_head=file_head, deliveries={}) != replace(before, deliveries={})
            ):
                ledger[name] = Amendment(
                    head and head.model_copy(update={"revision": revision}),
                    put,
                    drop,
                    former_name=held.target.renamed_from(held.state),
                    file_head=file_head,
                )
        return Publication(self._states, self._changes, ledger)

    def _signed(self, head: Head, target: Target) -> Head:
        """With its owner. One of format 1 is taken to be of today's pipeline, so that later edits are noticed."""
        recipe, position = self._recipes.get(target.leader.name), head.position
        return head.model_copy(
            update={
                "format": LEDGER_FORMAT,
                "owner": target.owner,
                "project": target.project or (None if self._consent.adopt else head.project),
                "first_recipe": head.first_recipe or recipe,
                "position": position and position.model_copy(update={"recipe": position.recipe or recipe}),
            }
        )
