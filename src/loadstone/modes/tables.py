"""What the modes that load staged rows into a table have in common. Each says which stored rows make way."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar

from loadstone import commands, sqltext
from loadstone.errors import Blocked
from loadstone.ledger import Delivery, Entry, excerpt
from loadstone.ledger.arrivals import needless_files, with_moves
from loadstone.ledger.origin import ALREADY_COMMITTED, NOTHING_NEW, stale
from loadstone.modes import guard, respelling
from loadstone.modes.base import Held, Load, LoadMode, Planned, Unchanged
from loadstone.modes.entries import deliveries_after, next_head, overlapping, progress
from loadstone.modes.hashed_keys import hashing_after
from loadstone.ports.keyed_writes import Counted
from loadstone.ports.writes import Deliveries, Erase, Everything, Merge, Twins, Write
from loadstone.rows.staged import Rows
from loadstone.spec.document import Finding
from loadstone.spec.lineage import Flow, mode_named
from loadstone.spec.outputs import Mode
from loadstone.spec.project import Job
from loadstone.spec.reach import Feed, Reach
from loadstone.spec.values import listed
from loadstone.spec.window_texts import longest_window
from loadstone.windows import Window


class TableMode(LoadMode):
    feeds: ClassVar[tuple[Feed, ...]]
    """Those that it fits. Rows that a window picks from a snapshot count as `WINDOWED`."""

    def erase(self, load: Load, rows: Rows, entry: Entry) -> Erase | None:
        """The stored rows that go before the new ones come."""
        return None

    def merge(self, load: Load, entry: Entry, has_rows: bool) -> Merge | None:
        """How the new rows meet those that stay. With None they are only added."""
        return None

    def needless(self, load: Load, entry: Entry) -> str | None:
        """Why this mode leaves the table as it is, though nothing is wrong."""
        return None

    def twins(self, load: Load, rows: Rows, entry: Entry) -> Twins | None:
        """What to look out for, if the load could add rows that the table had before it was adopted."""
        return None

    def rows_of(self, load: Load, deliveries: Sequence[Delivery]) -> list[Erase]:
        """How the rows of some deliveries are found. `load` is any of the table's."""
        return [Deliveries(tuple(sorted(tags_of(deliveries))))]

    def finds_again(self, load: Load, earlier: Window) -> bool:
        """Whether it can replace the rows of a window with the same id, from another schedule or time zone."""
        window = load.origin.window
        return window.covers(earlier) or (window.whole_days and window.days == earlier.days)

    def reopened(self, load: Load, entry: Entry, others: Mapping[str, Held]) -> set[str]:
        """The ids of other deliveries that must be loaded again after this one."""
        return set()

    def refine(self, write: Write, load: Load, entry: Entry, held: Held, others: Mapping[str, Held]) -> Write:
        """For a mode that needs more of the destination than a plain write."""
        return write

    def head_fields(self, load: Load, entry: Entry) -> dict[str, Any]:
        """What else the ledger is to remember."""
        return {}

    def refuses(self, flow: Flow, job: Job) -> Iterator[Finding]:
        place, reach = ("outputs", flow.name), flow.reach
        plain = [name for name in Mode if name not in (Mode.HISTORY, Mode.CHILDREN)]
        fitting = [name for name in plain if isinstance(mode := mode_named(name), TableMode) and mode.fits(reach)]
        hint = f"Use {listed(f'mode: {name}' for name in fitting)}."
        if flow.output.mode is None and reach.feed is not Feed.SNAPSHOT:
            yield place, f"`{flow.name}` sees {reach}, so it needs a `mode`.", hint
        elif not self.fits(reach):
            if reach.is_whole:
                hint += " Or put {date} in the source's path, or give it `only_new: true`."
            yield (*place, "mode"), f"`mode: {flow.output.mode}` does not fit: `{flow.name}` sees {reach}.", hint
        elif why := self.objection(flow, job):
            yield (*place, "mode"), *why

    def fits(self, reach: Reach) -> bool:
        return (Feed.WINDOWED if reach.delivers_windows else reach.feed) in self.feeds

    def objection(self, flow: Flow, job: Job) -> tuple[str, str] | None:
        """A message and a hint, if an output whose feed fits would still go wrong."""
        return (
            _repeats_a_snapshot(flow, job) if self.repeats_what_it_gets and flow.reach.feed is Feed.SNAPSHOT else None
        )

    def plan(self, load: Load, held: Held, others: Mapping[str, Held]) -> Planned | Unchanged:
        if held.entry.head and load.origin.batch in held.entry.head.batches and not held.changes:
            return Unchanged(ALREADY_COMMITTED, held.entry)
        entry = Entry() if held.is_to_be_emptied else held.entry
        if load.rows is None or (reason := self._why_not(load, entry)):
            return Unchanged(NOTHING_NEW if load.rows is None else str(reason), with_moves(held.entry, load.intake))
        erase = Everything() if held.is_to_be_emptied else self.erase(load, load.rows, entry)
        namesake = entry.deliveries.get(load.origin.window.id)
        if namesake and self.keeps_earlier_rows and not self.finds_again(load, namesake.window):
            raise rescheduled(load, namesake)
        # Where a `replace` shares its table with a `merge`, the rows of newer windows stay and are merged into.
        leading = load.target.leader.mode
        merge = leading.merge(load, entry, held.state.has_rows) if isinstance(leading, TableMode) else None
        change = Write(
            load.flow.name,
            load.target.name,
            load.rows,
            erase,
            None if erase == Everything() else merge,
            reshape=held.is_to_be_emptied,
            is_redone=load.is_redone,
            refills=bool(held.changes) and isinstance(first := held.changes[0], Write) and first.reshape,
            is_updated_later=merge is not None,
            limit=guard.of_write(load, held, erase),
            twins=self.twins(load, load.rows, entry),
            refresh=_refresh_with(load),
        )
        change = self.refine(change, load, entry, held, others)
        fields = progress(load, entry) | self.head_fields(load, entry)
        keeps_trimmed = held.state.has_rows and erase != Everything() and not (entry.head and entry.head.is_untrimmed)
        fields["is_untrimmed"] = bool(load.target.leader.untrimmed) and not keeps_trimmed
        keeps_rows = erase != Everything() and (held.state.has_rows or bool(held.changes))
        staying = (entry.head.hashed if entry.head else {}) if keeps_rows else None
        fields["hashed"] = hashing_after(load, staying, merge.key if merge else ())
        fields["key_makings"] = respelling.makings_after(load, entry)
        if not self.keeps_earlier_rows:
            fields["earlier_sizes"] = guard.recent_sizes(held.admitted.head, load.flow.name)
            fields |= {"adopted_at": None, "lacks_windows": False} if erase == Everything() else {}
        elif isinstance(change, Counted):
            fields["earlier_sizes"] = guard.counted_sizes(held.admitted.head)
        deliveries = deliveries_after(load, entry, held.admitted, change.replaces_its_delivery)
        if reopened := [deliveries[name] for name in self.reopened(load, entry, others) if name in deliveries]:
            marked = {it.id: it.model_copy(update={"is_reopened": True}) for it in reopened}
            deliveries = excerpt.amended(deliveries, marked)
        return Planned(change, with_moves(Entry(next_head(load, entry.head, **fields), deliveries), load.intake))

    def emptying(self, load: Load, held: Held) -> Planned | Unchanged:
        """For a full refresh in which no window has rows for the table."""
        head = held.entry.head
        if not head or not (held.state.has_rows or held.entry.deliveries):
            return Unchanged("no window has rows for it", held.entry)
        limit = guard.shrink_limit(load, f"The table {load.flow.table}")
        change = Write(load.flow.name, load.target.name, Rows("", {}, 0), Everything(), limit=limit)
        return Planned(change, Entry(next_head(load, None)))

    def _why_not(self, load: Load, entry: Entry) -> str | None:
        head, origin, reach = entry.head, load.origin, load.target.leader.reach
        if head is None:
            return None
        if reach.delivers_files:
            return needless_files(entry, load.intake, origin)
        if reason := self.needless(load, entry):
            return reason
        if reach.delivers_windows:
            if any(each.read_at > origin.read_at for each in overlapping(load, entry)):
                raise stale(f"the window {origin.window}")
        elif head.read_at > origin.read_at:
            raise stale(f"the table {load.flow.table}")
        return None


def rescheduled(load: Load, earlier: Delivery) -> Blocked:
    window = load.origin.window
    return Blocked(
        f"The window {window} ({window.timezone}) is part of {earlier.window} ({earlier.window.timezone}), "
        f"which {load.flow.table} holds already.",
        hint="The schedule or the time zone has changed. Rebuild the table with --full-refresh.",
    )


def tags_of(deliveries: Sequence[Delivery]) -> set[str]:
    """What their rows may hold in `_delivery`. One that has no count of its rows is from format 1."""
    return {each.id for each in deliveries} | {each.stamp for each in deliveries if each.rows is None}


def refuse_untagged(load: Load, deliveries: Iterable[Delivery]) -> None:
    for each in deliveries:
        if each.is_untagged:
            raise Blocked(
                f"Another mode loaded {each.path or each.id} into {load.flow.table}, so this one cannot find its rows "
                "to replace them.",
                hint="Rebuild the table with --full-refresh.",
            )


def _repeats_a_snapshot(flow: Flow, job: Job) -> tuple[str, str] | None:
    from loadstone.spec.window_picks import picks_one_window

    conditions = [job.pipeline.sources[name].where or "" for name in flow.sources]
    if flow.window_names.union(*map(sqltext.parameters, conditions)) == {"date"} and not job.calendar.whole_days:
        message = f"`{flow.name}` would append the same rows for each window of a day, as they all share $date."
        return message, "Pick the window's rows with $start and $end."
    if not flow.window_names and not any(picks_one_window(it, longest_window(job.calendar)) for it in conditions if it):
        message = f"`{flow.name}` would append the same rows again: the `where` of its source picks no one window."
        return message, "Pick it as in `day = $date` or `at >= $start and at < $end`, or use `mode: merge`."
    return None


def _refresh_with(load: Load) -> str:
    """A plain refresh leaves out a window that was never loaded. No refresh takes a file by `--source`."""
    is_named = load.flow.reach.by_window and not load.origin.stand_ins
    return f"`{commands.refresh(load.target.owner, load.origin.window if is_named else None)}`"
