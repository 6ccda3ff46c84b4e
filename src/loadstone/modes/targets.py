"""A table as its pipeline sees it, and whether the pipeline may load it."""

from collections.abc import Sequence
from dataclasses import dataclass

from loadstone.errors import Blocked, Invalid
from loadstone.ledger import Entry
from loadstone.ports.publishing import TableState
from loadstone.spec.lineage import Flow
from loadstone.spec.outputs import Mode
from loadstone.spec.rules import target_of
from loadstone.spec.reach import Feed


@dataclass(frozen=True)
class Target:
    """A table, and the outputs that load it. There are several only if their `when`s exclude each other."""

    owner: str
    table: str
    flows: Sequence[Flow]

    @property
    def leader(self) -> Flow:
        """The output that sets the table's mode and key: of a `replace` and a `merge`, the merge."""
        return next((flow for flow in self.flows if flow.mode is Mode.MERGE), self.flows[0])

    @property
    def replaces_and_merges(self) -> bool:
        return len({flow.mode for flow in self.flows}) > 1

    @property
    def is_loaded_in_parts(self) -> bool:
        mode = self.leader.mode
        return mode in (Mode.APPEND, Mode.WINDOW) or (mode is Mode.MERGE and self.leader.feed is not Feed.SNAPSHOT)

    @property
    def keeps_windows(self) -> bool:
        """Whether each window is a delivery of its own."""
        feed = self.leader.feed
        return feed is Feed.WINDOWED or (feed is Feed.SNAPSHOT and self.is_loaded_in_parts)

    def admit(self, state: TableState, *, adopt: bool, full_refresh: bool) -> Entry:
        """The part of the ledger's entry that still describes the table. Raises Blocked if loading could do harm."""
        head, name, command = state.entry.head, self.leader.table, f"loadstone run {self.owner}"
        owner = head.owner if head else None
        if state.has_rows and owner != self.owner and not adopt:
            whose = f"belongs to the pipeline `{owner}`" if owner else "has rows that Loadstone did not load"
            hint = f"To take it over, use `{command} --adopt`. Otherwise give the output another `table`."
            raise Blocked(f"The table {name} {whose}.", hint=hint)
        if head is None or full_refresh:
            return state.entry
        if state.lost_its_rows:
            if self.is_loaded_in_parts:
                fate = "emptied" if state.exists else "dropped"
                hint = f"Load all of it again with `{command} --full-refresh`."
                raise Blocked(f"The table {name} was {fate}, and this run would refill only a part of it.", hint=hint)
            return Entry()
        loaded_otherwise = (head.mode, head.feed) != (Mode.APPEND, self.leader.feed)
        if self.leader.mode is Mode.APPEND and loaded_otherwise and state.has_rows and not adopt:
            raise Blocked(
                f"The table {name} was loaded by `{head.mode}` ({head.feed}), so appending could double its rows.",
                hint=f"Rebuild it with `{command} --full-refresh`, or keep its rows as they are with --adopt.",
            )
        return self.held(state)

    def held(self, state: TableState) -> Entry:
        """What the table has, by the ledger. A `replace` left only its last window, which matters to other modes."""
        head, deliveries = state.entry.head, state.entry.deliveries
        if state.lost_its_rows:
            return Entry()
        if head is None or head.mode is not Mode.REPLACE or self.leader.mode is Mode.REPLACE:
            return state.entry
        last = {name: it for name, it in deliveries.items() if it.window == head.window and not it.digest}
        return Entry(head.model_copy(update={"position": None}), last)


def group_by_table(owner: str, flows: Sequence[Flow], tables: Sequence[str]) -> dict[str, Target]:
    """The target of each output, by the output's name."""
    pairs = list(zip(flows, tables, strict=True))
    first_on: dict[str, Flow] = {}
    for flow, table in pairs:
        first = first_on.setdefault(table, flow)
        if target_of(first) != target_of(flow):  # `lint` knows neither the settings nor the default schema
            message = f"`{first.name}` and `{flow.name}` both write {table}, under two names."
            raise Invalid(message, hint="Give each a `table` of its own, or spell it alike in both.")
    return {flow.name: Target(owner, table, [other for other, same in pairs if same == table]) for flow, table in pairs}
