"""A table or a file output as its pipeline sees it, and whether the pipeline may load it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from loadstone.errors import Blocked, Invalid
from loadstone.ledger import Entry
from loadstone.modes.tables import lacks_windows
from loadstone.ports.publishing import TargetState
from loadstone.spec.lineage import Flow, mode_named
from loadstone.spec.reach import Feed


@dataclass(frozen=True)
class Target:
    """What the ledger has one entry for. Several outputs share it only if their `when`s exclude each other."""

    owner: str
    name: str
    """As its destination spells it."""
    flows: Sequence[Flow]
    spelling: Callable[[str], str] = str

    @property
    def leader(self) -> Flow:
        """The output that sets the table's mode and key: of a `replace` and a `merge`, the merge."""
        return next((flow for flow in self.flows if flow.mode.keeps_earlier_rows), self.flows[0])

    @property
    def mixes_modes(self) -> bool:
        return len({flow.mode for flow in self.flows}) > 1

    def name_of(self, table: str) -> str | None:
        """Another table's name as the destination spells it. None if it can be none of the destination's."""
        try:
            return self.spelling(table)
        except Invalid:
            return None

    def admit(self, state: TargetState, *, adopt: bool, full_refresh: bool) -> Entry:
        """The part of the ledger's entry that still describes the table. Raises Blocked if loading could do harm."""
        head, leader, command = state.entry.head, self.leader, f"loadstone run {self.owner}"
        owner = head.owner if head else None
        if state.has_rows and owner != self.owner and not adopt:
            whose = f"belongs to the pipeline `{owner}`" if owner else "has rows that Loadstone did not load"
            hint = f"To take it over, use `{command} --adopt`. Otherwise give the output another `table`."
            raise Blocked(f"The table {leader.table} {whose}.", hint=hint)
        picks_windows = leader.keeps_each_window and leader.reach.feed is Feed.SNAPSHOT
        if full_refresh and state.has_rows and picks_windows and lacks_windows(state.entry):
            raise Blocked(
                f"The ledger does not list the windows in {leader.table}, so a refresh would lose their rows.",
                hint=f"Use `loadstone backfill {self.owner}` in its place. To make --full-refresh work from then on, "
                "drop the table, run --full-refresh, and then backfill.",
            )
        if full_refresh and state.has_rows and any(flow.filters_increment for flow in self.flows):
            raise Blocked(
                f"A refresh would keep only the latest window's rows of {leader.table}, as the window filters them.",
                hint="Take the window out of the filter. The refresh then keeps all rows that the source has.",
            )
        if head is None or full_refresh:
            return state.entry
        if state.lost_its_rows and leader.mode.keeps_earlier_rows and not leader.reach.is_whole:
            message = f"The table {leader.table} was {'emptied' if state.exists else 'dropped'}"
            hint = f"Load all of it again with `{command} --full-refresh`."
            raise Blocked(f"{message}, and this run would refill only a part of it.", hint=hint)
        loaded_otherwise = (mode_named(head.mode), head.feed) != (leader.mode, leader.reach.feed)
        if leader.mode.repeats_what_it_gets and loaded_otherwise and state.has_rows and not adopt:
            raise Blocked(
                f"The table {leader.table} was loaded by `{head.mode}` ({head.feed}), "
                "so appending could double its rows.",
                hint=f"Rebuild it with `{command} --full-refresh`, or keep its rows as they are with --adopt.",
            )
        return self.held(state)

    def held(self, state: TargetState) -> Entry:
        """What the table has, by the ledger. A `replace` left only its last window, which matters to other modes."""
        head, deliveries = state.entry.head, state.entry.deliveries
        if state.lost_its_rows:
            return Entry()
        if head is None or mode_named(head.mode).keeps_earlier_rows or not self.leader.mode.keeps_earlier_rows:
            return state.entry
        last = {name: it for name, it in deliveries.items() if it.window == head.window and not it.digest}
        return Entry(head.model_copy(update={"position": None}), last)


def targets_of(
    owner: str, flows: Sequence[Flow], names: Sequence[str], spelling: Callable[[str], str] = str
) -> dict[str, Target]:
    """The target of each output, by the output's name. `names` has that of each flow's target."""
    pairs = list(zip(flows, names, strict=True))
    first_on: dict[str, Flow] = {}
    for flow, name in pairs:
        first = first_on.setdefault(name, flow)
        if first.target != flow.target:  # `lint` knows neither the settings nor the default schema
            message = f"`{first.name}` and `{flow.name}` both write {name}, under two names."
            raise Invalid(message, hint="Give each a `table` of its own, or spell it alike in both.")
    return {
        flow.name: Target(owner, name, [it for it, same in pairs if same == name], spelling) for flow, name in pairs
    }
