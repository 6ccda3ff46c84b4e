"""Plans a `verify` of a pipeline's tables: the loads to play again, the rows to leave alone, and a repair's ledger."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property

from loadstone import commands
from loadstone.errors import Problem
from loadstone.ledger import Amendment, Delivery, Entry, Head
from loadstone.ledger.arrivals import file_deliveries
from loadstone.modes import guard, respelling
from loadstone.modes.base import Consent, Load, Planned
from loadstone.modes.entries import lacks_windows
from loadstone.modes.plan import Plan
from loadstone.modes.tables import TableMode
from loadstone.modes.targets import Target
from loadstone.ports.comparing import Audit, Expectation, Loaded, Marking, Spared
from loadstone.ports.keyed_writes import Counted, Deleting, Memory, Versions
from loadstone.ports.publishing import Derive, Publication, TargetState
from loadstone.ports.writes import Erase, Write
from loadstone.rows.staged import DELIVERY
from loadstone.spec.outputs import Kind, Mode
from loadstone.spec.reach import Feed

_UNGUARDED = Consent(allow_shrink=True, allow_repeats=True)


def deliveries_in(target: Target, entry: Entry) -> list[Delivery]:
    """Those that have a share in the table."""
    head, flow = entry.head, target.leader
    found = [it for it in entry.deliveries.values() if bool(it.digest) == flow.reach.delivers_files]
    if head and not flow.mode.accumulates(flow):
        return [it for it in found if it.window == head.window]
    return [it for it in found if not (head and head.replaced) or it.window.end >= head.replaced.end]


@dataclass
class _Replay:
    """One table's loads, and what they tell of its deliveries."""

    target: Target
    entry: Entry
    """As the ledger has it."""
    loads: list[Load] = field(default_factory=list)
    read: dict[str, Delivery] = field(default_factory=dict)
    """The deliveries as the sources give them now."""

    @property
    def gone(self) -> list[Delivery]:
        return [it for it in deliveries_in(self.target, self.entry) if it.id not in self.read]

    def take_note(self, load: Load, after: Entry) -> None:
        """A corrected file goes on from the real ledger, so that a copy of what it held is still known."""
        window = load.origin.window.id
        if load.intake.arrivals:
            self.read |= file_deliveries(load.intake, load.origin, self.entry.deliveries, load.counts)
        elif window in after.deliveries:
            self.read[window] = after.deliveries[window]

    def has_shrunk(self, name: str) -> bool:
        """Whether the sources give fewer rows for a window than they did. A file is known to be the same."""
        then, now = self.entry.deliveries.get(name), self.read[name]
        if not then or then.digest:
            return False
        is_edited = self.entry.recipe_of(then) not in (None, now.recipe)
        return (now.read or 0) < (then.read or 0) or (not is_edited and (now.rows or 0) < (then.rows or 0))

    def expectation(self, parent: "_Replay | None") -> Expectation:
        flow, reach = self.target.leader, self.target.leader.reach
        is_listed = reach.delivers_files or reach.delivers_windows
        if parent:
            gone = [it for it in self.gone if it.id in parent.read]
            spared = Spared(self._rows_of(gone), marking=_keyed_marking(gone))
        else:
            spared = self._spared(is_listed) if flow.mode.accumulates(flow) else Spared()
        spared = replace(spared, may_lose_rows=self.loads[-1].consent.allow_shrink)
        # A cursor that reads all of its source overrules the stored rows, whatever their `latest_by`.
        ranks_by = [flow.output.latest_by] if flow.output.latest_by and reach.feed is not Feed.CURSOR else []
        ranks_by += [DELIVERY] if is_listed else []
        limit, head = guard.shrink_limit(self.loads[-1], f"The table {flow.table}"), self.entry.head
        keeps_lost_rows = flow.output.mode is Mode.MERGE and not flow.output.delete_missing
        loaded = Loaded(head.loaded_rows if head else None) if keeps_lost_rows else None
        return Expectation(spared, ranks_by, is_listed, limit, loaded)

    def _spared(self, is_listed: bool) -> Spared:
        flow, held, has_others = self.target.leader, self.entry.deliveries, self._has_other_rows(is_listed)
        head = self.entry.head
        if not is_listed:
            if has_others:
                return Spared(all_but=[])
            keeps_lost_rows = not flow.output.delete_missing
            marking = Marking(DELIVERY, stand_in=head.window.id) if head and head.has_rows and keeps_lost_rows else None
            return Spared(all_tagged=not flow.mode.keeps_versions, marking=marking)
        if flow.output.key:
            # A query's window may also have lost one key and gained another. An edit's old keys are to go, though.
            is_live = not (flow.reach.delivers_files or flow.reads_dated_files)
            stale = {it.id for it in self.entry.stale(self.loads[-1].origin.recipe)}
            unsure = {it for it in self.read if self.has_shrunk(it) or (is_live and it not in stale)}
            partial = [self.read[name] for name in sorted(unsure)]
            spared = Spared(marking=_keyed_marking([*self.gone, *partial]))
            if has_others:
                sure = [it for name, it in self.read.items() if name not in unsure]
                return replace(spared, all_but=self._rows_of(sure))
            return replace(spared, among=self._rows_of([*self.gone, *partial]))
        partial = [held[name] for name in self.read if self.has_shrunk(name)]
        shrunk = [(erase, it.rows or 0) for it in partial for erase in self._rows_of([it])]
        spared = Spared(shrunk=shrunk, marking=self._counted_marking([*self.gone, *partial], has_others))
        if has_others:
            return replace(spared, all_but=self._rows_of([*self.read.values()]))
        return replace(spared, among=self._rows_of(self.gone))

    def _counted_marking(self, lost: Sequence[Delivery], has_others: bool) -> Marking | None:
        if not (lost or has_others):
            return None
        counts = [it.rows for it in lost]
        rows = None if has_others or None in counts else sum(filter(None, counts))
        return Marking(self.target.leader.output.window_column or DELIVERY, self._rows_of(lost), rows)

    def _has_other_rows(self, is_listed: bool) -> bool:
        """Whether loads from before an adoption or an edit have left rows that today's deliveries do not find."""
        flow, head, held = self.target.leader, self.entry.head, self.entry.deliveries.values()
        if head is None:
            return False
        if head.adopted_at or head.has_untagged_rows:
            return True
        if not is_listed:
            return head.has_untagged_rows is None and head.first_recipe not in (None, self.loads[-1].origin.recipe)
        was_tagged = DELIVERY in head.columns and not flow.mode.tags_rows
        is_fed_otherwise = any(bool(it.digest) != flow.reach.delivers_files for it in held)
        return lacks_windows(self.entry) or was_tagged or is_fed_otherwise or any(it.is_untagged for it in held)

    def _rows_of(self, deliveries: Sequence[Delivery]) -> list[Erase]:
        mode = self.target.leader.mode
        assert isinstance(mode, TableMode)
        return mode.rows_of(self.loads[-1], deliveries) if deliveries else []

    def amendment(self, planned: Head) -> Amendment:
        """A delivery keeps its entry unless it is another now, so that no pipeline after this one runs again."""
        head, flow, held = self.entry.head, self.target.leader, self.entry.deliveries
        put = {
            name: now
            for name, now in self.read.items()
            if not (then := held.get(name))
            or ((then.digest, then.rows, self.entry.recipe_of(then)) != (now.digest, now.rows, now.recipe))
            if not (self.has_shrunk(name) and flow.mode.accumulates(flow))
        }
        if head is None or flow.mode.keeps_versions:
            return Amendment(planned, put)
        news = {"revision": planned.revision, "read_at": planned.read_at, "repaired_at": datetime.now(UTC)}
        counts = {} if flow.mode.accumulates(flow) else {"produced": head.produced | planned.produced}
        return Amendment(head.model_copy(update=news | counts), put)

    def objections(self, now: Head) -> Iterator[Problem]:
        """Spared rows from before an edit could come in a second time, which only a run looks out for."""
        then, flow = self.entry.head, self.target.leader
        if not (then and flow.mode.accumulates(flow)):
            return
        stale = self.entry.stale(self.loads[-1].origin.recipe)
        is_edited = any(getattr(then, it) != getattr(now, it) for it in ("mode", "feed", "key", "window_column"))
        is_edited |= bool(flow.output.key) and then.key_reading not in (None, now.key_reading)
        is_edited |= not now.hashed.items() <= then.hashed.items()
        if is_edited or (not then.is_untrimmed and any(it.spacing for it in self.loads)):
            message = f"The rows of {flow.table} were loaded with another mode or key, so a repair could double them."
            yield Problem(message, f"Run the pipeline first, or rebuild it with `{commands.refresh(then.owner)}`.")
        elif flow.output.key and respelling.lookout(self.loads[-1], self.entry, [*self.read.values()]):
            message = f"{flow.table} has old keys whose deliveries are gone, so a repair could double their rows."
            yield Problem(message, "Put their files back. If those keys are right, load new rows with --allow-repeats.")
        elif flow.output.key and any(it.id in self.read and self.has_shrunk(it.id) for it in stale):
            message = f"An earlier version of the pipeline built windows of {flow.table} that have lost rows since."
            yield Problem(message, f"First rebuild them with `{commands.rebuild_stale(then.owner)}`.")


class AuditPlan:
    def __init__(
        self,
        targets: Mapping[str, Target],
        states: Mapping[str, TargetState],
        loads: Sequence[Load],
        recipes: Mapping[str, str],
    ) -> None:
        """`targets` go by their own names. `loads` come oldest first, and those of `warehouse_sql` last."""
        self._targets, self._states = targets, states
        plan = Plan(targets.values(), {it: _start(targets[it], states[it]) for it in targets}, _UNGUARDED, recipes)
        self._replays: dict[str, _Replay] = {}
        self._writes: list[Write] = []
        self._derives: list[Derive] = []
        for load in loads:
            name = load.target.name
            outcome = plan.skip(load) if load.is_skipped else plan.add(_as_played(load))
            if isinstance(outcome, Planned):
                if isinstance(outcome.change, Derive):
                    self._derives.append(outcome.change)
                    continue
                assert isinstance(outcome.change, Write)
                replay = self._replays.setdefault(name, _Replay(load.target, load.target.known(states[name])))
                replay.take_note(load, outcome.entry)
                self._writes.append(_into_a_private_table(outcome.change, load, replay))
                replay.loads.append(load)
        self._planned = plan.publication().ledger

    @property
    def derived(self) -> set[str]:
        return {it.table for it in self._derives}

    @property
    def with_other_rows(self) -> set[str]:
        """The tables in which rows that were added by hand cannot be found."""
        return {name for name, it in self._expectations.items() if it.spared.all_but is not None}

    @cached_property
    def _expectations(self) -> dict[str, Expectation]:
        by_leader = {it.target.leader.name: it for it in self._replays.values()}
        return {
            name: it.expectation(by_leader.get(it.target.leader.output.parent or ""))
            for name, it in self._replays.items()
        }

    def objections(self) -> list[Problem]:
        """Why the tables may not be repaired."""
        return [it for name, each in self._replays.items() for it in each.objections(self._planned[name].table_head)]

    def audit(self, *, mends: bool, is_guarded: bool) -> Audit:
        """Without `is_guarded`, neither the guard nor a check keeps it from telling the differences."""
        expectations, derives = self._expectations, self._derives
        if not is_guarded:
            expectations = {
                name: replace(it, limit=None, spared=replace(it.spared, may_lose_rows=True))
                for name, it in expectations.items()
            }
            derives = [replace(it, limit=None, checks={}) for it in derives]
        last = {it.table: it for it in self._writes}
        writes = [
            replace(it, rederives_all=True) if isinstance(it, Versions) and it is last[it.table] else it
            for it in self._writes
        ]
        ledger = {name: it.amendment(self._planned[name].table_head) for name, it in self._replays.items()}
        ledger |= {name: self._planned[name] for name in self.derived}
        outputs = {name: self._targets[name].leader.output for name in ledger}
        return Audit(Publication(self._states, [*writes, *derives], ledger), outputs, expectations, mends)


def _keyed_marking(lost: Sequence[Delivery]) -> Marking | None:
    return Marking(DELIVERY, stand_in=max(it.id for it in lost)) if lost else None


def _start(target: Target, state: TargetState) -> TargetState:
    """Most tables are built anew. A history goes on from its companion, which has what no source gives again."""
    if target.leader.output.kind is Kind.WAREHOUSE_SQL:
        return replace(state, exists=False)
    return state.as_loaded if target.leader.mode.keeps_versions else TargetState(Entry(), state.exists, False)


def _as_played(load: Load) -> Load:
    """The cursor stays where it is, and in a table that is built anew no file takes another's place."""
    if load.flow.output.kind is Kind.WAREHOUSE_SQL:
        return load
    load = replace(load, consent=_UNGUARDED, position=None, other_keys=None)
    if load.flow.mode.keeps_versions:
        return load
    arrivals = [it.model_copy(update={"replaces": None, "follows": None}) for it in load.intake.arrivals]
    return replace(load, intake=load.intake.model_copy(update={"arrivals": arrivals, "moved": {}}))


def _into_a_private_table(write: Write, load: Load, replay: _Replay) -> Write:
    """Nothing is deleted for being missing that the next run would delete, or that the sources have only lost."""
    write = replace(write, limit=None, twins=None, new_key=None)
    if isinstance(write, Counted):
        write = replace(write, size_limit=None)
    if isinstance(write, Versions):
        sighting, window = write.sighting, load.origin.window.id
        if sighting and load.flow.reach.feed is Feed.CURSOR:
            sighting = replace(sighting, tells_of_all_keys=False)
        elif sighting and window in replay.read and replay.has_shrunk(window) and not load.flow.output.delete_missing:
            sighting = replace(sighting, only_adds=True)
        return replace(write, sighting=sighting)
    if isinstance(write, Deleting):
        write = replace(write, missing=None, memory=write.memory or (Memory.NEW if write.deletions else None))
    return write if replay.loads else replace(write, merge=None)
