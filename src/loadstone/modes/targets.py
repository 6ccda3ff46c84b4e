"""A table or a file output as its pipeline sees it, and whether the pipeline may load it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from loadstone import commands
from loadstone.errors import Blocked, Invalid, Problem
from loadstone.frozen import frozen
from loadstone.ledger import Delivery, Entry, Head
from loadstone.modes import adoption
from loadstone.modes.base import Consent
from loadstone.modes.entries import blank_head, lacks_windows
from loadstone.ports.publishing import Provenance, TargetState
from loadstone.spec import templates
from loadstone.spec.lineage import Flow, mode_named
from loadstone.spec.project import Job
from loadstone.spec.reach import Feed


@frozen
class Target:
    """What the ledger has one entry for. Several outputs share it only if their `when`s exclude each other."""

    owner: str
    name: str
    """As its destination spells it."""
    flows: Sequence[Flow]
    spelling: Callable[[str], str] = str
    project: str | None = None
    """The id of the owner's project."""

    @property
    def leader(self) -> Flow:
        """The output that sets the table's mode and key: of a `replace` and a `merge`, the merge."""
        return next((flow for flow in self.flows if flow.mode.keeps_earlier_rows), self.flows[0])

    @property
    def mixes_modes(self) -> bool:
        return len({flow.mode for flow in self.flows}) > 1

    def owns(self, head: Head) -> bool:
        return head.owner == self.owner and (not self.project or head.project in (None, self.project))

    def name_of(self, table: str) -> str | None:
        """Another table's name as the destination spells it. None if it can be none of the destination's."""
        try:
            return self.spelling(table)
        except Invalid:
            return None

    def admit(self, state: TargetState, consent: Consent) -> Entry:
        """The part of the ledger's entry that still describes the table. Raises Blocked if loading could do harm."""
        if state.has_rows and not consent.adopt:
            self._check_owner(state.entry)
        if state.has_rows:
            self._check_versions(self.known(state).head, consent)
        if consent.full_refresh:
            known = self.known(state)
            if state.has_rows:
                self._check_refresh(known, consent)
            return known
        if state.provenance:
            return self._adopted(state, state.provenance)
        self._check_continuation(state)
        return self.held(state)

    def known(self, state: TargetState) -> Entry:
        """All that the table has held, also if it has since been emptied, or is being adopted under a new name."""
        return self._adopted(state, state.provenance) if state.provenance else self._as_loaded_now(state.entry)

    def renamed_from(self, state: TargetState) -> str | None:
        """The name that the table had, if it is being adopted and none has that name now."""
        name = self._former_name(state)
        return name if name and state.provenance and not state.provenance.others[name].exists else None

    def stale(self, state: TargetState, recipe: str) -> list[Delivery]:
        """The deliveries in the table that an earlier version of the pipeline built."""
        entry, reach = self.held(state), self.leader.reach
        found = [it for it in entry.stale(recipe) if (reach.delivers_files if it.digest else reach.delivers_windows)]
        if entry.head and not self.leader.mode.accumulates(self.leader):
            return [it for it in found if it.window == entry.head.window]
        replaced = entry.head.replaced if entry.head else None
        return [it for it in found if not replaced or it.window.end >= replaced.end]

    def held(self, state: TargetState) -> Entry:
        """What the table has, by the ledger. A `replace` left only its last window, which matters to other modes."""
        head, deliveries = state.entry.head, state.entry.deliveries
        if state.lost_its_rows:
            return Entry()
        if head is None or mode_named(head.mode).keeps_earlier_rows or not self.leader.mode.keeps_earlier_rows:
            return self._as_loaded_now(state.entry)
        last = {name: it for name, it in deliveries.items() if it.window == head.window and not it.digest}
        entry = self._as_loaded_now(Entry(head, last))
        is_of_a_snapshot = head.has_rows and not last
        found = {"position": None, "lacks_windows": is_of_a_snapshot}
        return replace(entry, head=(entry.head or head).model_copy(update=found))

    def _as_loaded_now(self, entry: Entry) -> Entry:
        """Notes what today's mode and source cannot know of the rows that others have loaded."""
        head, leader = entry.head, self.leader
        if head is None or not head.has_rows or not leader.mode.keeps_earlier_rows:
            return entry
        before = mode_named(head.mode)
        is_fed_otherwise = head.feed is not leader.reach.feed or head.by_window not in (None, leader.reach.by_window)
        if before.keeps_earlier_rows and is_fed_otherwise and not self._lists_todays_windows(head, entry):
            entry = replace(entry, head=head.model_copy(update={"lacks_windows": True}))
        if leader.mode.tags_rows and not before.tags_rows:
            untagged = {name: it.model_copy(update={"is_untagged": True}) for name, it in entry.deliveries.items()}
            head = (entry.head or head).model_copy(update={"has_untagged_rows": True})
            entry = replace(entry, head=head, deliveries=untagged)
        return entry

    def _lists_todays_windows(self, head: Head, entry: Entry) -> bool:
        """A new file has the window of the run that loaded it, which need not be the one in its name."""
        if head.feed is not Feed.NEW_FILES:
            return head.feed is not Feed.CURSOR and self.leader.reach.delivers_windows
        dated = [path for path in self.leader.paths if templates.window_names(path)]
        return all(
            any(
                fnmatchcase(it.path or "", name)
                for path in dated
                for name in templates.render_each_day(path, it.window)
            )
            for it in entry.deliveries.values()
        )

    def _check_owner(self, entry: Entry) -> None:
        head = entry.head
        if head is None:
            whose = "has rows that the ledger does not know"
        elif self.project and head.project not in (None, self.project):
            whose = f"belongs to the pipeline `{head.owner}` of another project, `{head.project}`"
        elif head.owner != self.owner:
            whose = f"belongs to the pipeline `{head.owner}`"
        else:
            return
        hint = f"To take it over, use `{commands.adopt(self.owner)}`. Otherwise give the output another `table`."
        raise Blocked(f"The table {self.leader.table} {whose}.", hint=hint)

    def _check_versions(self, head: Head | None, consent: Consent) -> None:
        """A history's rows mean nothing to another mode, and other rows have no times for a history."""
        leader, has_versions = self.leader, bool(head and head.versioning)
        if has_versions == leader.mode.keeps_versions or (consent.full_refresh and not has_versions):
            return
        if not has_versions:
            message = f"The rows in {leader.table} were not loaded as a history."
            raise Blocked(message, hint="Give the output a new `table`, or rebuild this one with --full-refresh.")
        if not (consent.full_refresh and consent.allow_shrink):
            message = f"{leader.table} holds a history, which `mode: {leader.output.mode_name}` would erase."
            raise Blocked(message, hint="Give the output a new `table`, or use --full-refresh --allow-shrink.")

    def _check_refresh(self, entry: Entry, consent: Consent) -> None:
        leader = self.leader
        if leader.keeps_each_window and lacks_windows(entry) and not consent.has_range:
            raise Blocked(
                f"The ledger does not list all windows in {leader.table}, so a refresh would lose their rows.",
                hint=f"Name them, with {self._refresh_by_range}.",
            )
        if any(flow.filters_increment for flow in self.flows):
            raise Blocked(
                f"A refresh would keep only the latest window's rows of {leader.table}, as the window filters them.",
                hint="Take the window out of the filter. The refresh then keeps all rows that the source has.",
            )

    def _check_continuation(self, state: TargetState) -> None:
        head, leader = state.entry.head, self.leader
        if head is None:
            return
        if refusal := self.refusal_to_refill(state):
            raise Blocked(refusal)
        loaded_otherwise = (mode_named(head.mode), head.feed) != (leader.mode, leader.reach.feed)
        if leader.mode.repeats_what_it_gets and loaded_otherwise and state.has_rows:
            raise Blocked(
                f"The table {leader.table} was loaded by `{head.mode}` ({head.feed}), "
                "so appending could double its rows.",
                hint=f"Rebuild it with {self._refresh(state)}, or keep its rows as they are with --adopt.",
            )

    def refusal_to_refill(self, state: TargetState) -> Problem | None:
        """Why a plain run may not load a table that has lost its rows."""
        leader, head = self.leader, state.entry.head
        had_versions = leader.mode.keeps_versions and head and head.versioning
        if not (state.lost_its_rows and leader.mode.keeps_earlier_rows) or (leader.reach.is_whole and not had_versions):
            return None
        message = f"The table {leader.table} was {state.loss}, and this run would refill only a part of it."
        return Problem(message, f"Load it again with {self._refresh(state)}.")

    def _refresh(self, state: TargetState) -> str:
        needs_range = self.leader.keeps_each_window and lacks_windows(self.known(state))
        return self._refresh_by_range if needs_range else f"`{commands.refresh(self.owner)}`"

    @property
    def _refresh_by_range(self) -> str:
        return f"`{commands.refresh_by_range(self.owner)}`"

    def _former_name(self, state: TargetState) -> str | None:
        found = state.provenance
        return adoption.former_name(found, state.entry, self.owner, self.flows) if found else None

    def _adopted(self, state: TargetState, found: Provenance) -> Entry:
        if name := self._former_name(state):
            state = replace(state, entry=adoption.inherited(found, name))
        if not self.leader.mode.keeps_earlier_rows:
            return state.entry
        return adoption.adopted(self.held(state), found, self.leader, blank_head(self))


def targets_of(
    job: Job, flows: Sequence[Flow], names: Sequence[str], spelling: Callable[[str], str] = str
) -> dict[str, Target]:
    """The target of each output, by the output's name. `names` has that of each flow's target."""
    pairs = list(zip(flows, names, strict=True))
    first_on: dict[str, Flow] = {}
    for flow, name in pairs:
        first = first_on.setdefault(name, flow)
        if first.target != flow.target:  # `lint` knows neither the settings nor the default schema
            message = f"`{first.name}` and `{flow.name}` both write {name}, under two names."
            raise Invalid(message, hint="Give each a `table` of its own, or spell it alike in both.")
    project = job.project.settings.project
    return {
        flow.name: Target(job.name, name, [it for it, same in pairs if same == name], spelling, project)
        for flow, name in pairs
    }
