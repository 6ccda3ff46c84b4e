"""`mode: children`: the rows of each parent that a run publishes replace those that the parent had."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from loadstone.errors import Blocked, Invalid, suggest
from loadstone.ledger import Entry, excerpt
from loadstone.modes import deletes, guard, whole_parents
from loadstone.modes.base import Held, Load, Planned, Unchanged
from loadstone.modes.repeated_parents import winning_rows
from loadstone.modes.tables import TableMode
from loadstone.modes.targets import Target
from loadstone.ports.keyed_writes import Children, Deleting, Doubt
from loadstone.ports.writes import Write
from loadstone.rows.staged import PART, Rows, tag_of
from loadstone.spec.document import Finding
from loadstone.spec.lineage import Flow
from loadstone.spec.outputs import Mode
from loadstone.spec.project import Job
from loadstone.spec.reach import Feed
from loadstone.sqltext import quote

if TYPE_CHECKING:
    from loadstone.modes.fitting import Fitting, Staged
    from loadstone.rows.relation import Relation


class OfParents(TableMode):
    feeds = tuple(Feed)
    keeps_earlier_rows = tags_rows = True

    def refuses(self, flow: Flow, job: Job) -> Iterator[Finding]:
        place, parent, named = ("outputs", flow.name), flow.parent, flow.output.parent or ""
        if parent is None:
            hint = "Put it above this one." if named in job.flows else suggest(named, job.flows)
            yield (*place, "parent"), f"`{named}` is no earlier output.", hint
        elif parent.output.mode is not Mode.MERGE:
            message = f"`{named}` needs `mode: merge` to be a parent."
            yield (*place, "parent"), message, f"Give it that, or give `{flow.name}` the same mode as it has."
        elif any(it is not parent and it.output.publish and it.target == parent.target for it in job.flows.values()):
            message = f"`{named}` shares its table, so its rows could change without their children."
            yield (*place, "parent"), message, "Load that table with one output."
        elif flow.output.when not in (None, parent.output.when):
            message = f"While this is false, `{named}` would change, and `{flow.name}` would keep the old children."
            yield (*place, "when"), message, f"Move it to `{named}`, whose `when` holds for its children too."
        elif len(parent.output.key) != len(flow.output.parent_key):
            message = f"`parent_key` must name one column for each of the key of `{named}`."
            yield (*place, "parent_key"), message, f"That key is {', '.join(parent.output.key)}."
        elif parent.reach != flow.reach or _increments(parent, job) != _increments(flow, job):
            message = f"`{flow.name}` does not come with the rows of `{named}`, so a parent could lose its children."
            yield (*place, "parent"), message, f"Read both from one source, or join this one to `{named}`."

    def accumulates(self, flow: Flow) -> bool:
        return flow.parent is None or flow.parent.mode.accumulates(flow.parent)

    def fit(self, at: "Fitting") -> "Staged":
        """Leaves the rows that came with their parent's winning row."""
        assert at.parent
        parent, by_part = at.parent, len(at.staged.tags) > 1
        _refuse_other_files(at, parent)
        assert at.built_parent
        own, theirs = _keys(at, parent)
        same = " and ".join(f"c.{mine} = p.{its}" for mine, its in zip(own, theirs, strict=True))
        rows, built = _by_file(at, at.rows), _by_file(parent, at.built_parent)
        same_file = f"{same} and c.{PART} = p.{PART}"
        at.forbid(
            f"select c.* exclude ({PART}) from ({rows}) as c anti join ({built}) as p on {same_file}",
            f"whose parent is not among this run's rows of `{parent.flow.name}`",
            f"If those parents are left out on purpose or were rejected, join the rows to `{parent.flow.name}`.",
            "parent_key",
        )
        if at.flow.sources & parent.flow.sources:
            at, built_parent = _of_winning_records(at, parent, own) or (at, at.built_parent)
            rows, built = _by_file(at, at.rows), _by_file(parent, built_parent)
            _refuse_twice_given(at, rows, built, own, theirs)
            whole_parents.refuse_cursor_of_children(at)
        if not by_part:
            return at.staged
        whole_parents.refuse_spread_over_files(at, rows, built, own, theirs)
        numbered = f"select *, {_path_of(at)} as _loadstone_file from ({at.rows.sql(at.fetch, PART)})"
        winners = f"({_by_file(parent, parent.rows)}) as p on {same} and c._loadstone_file = p.{PART}"
        kept = at.keep(f"select c.* exclude (_loadstone_file) from ({numbered}) as c semi join {winners}", by_part=True)
        return at.staged.model_copy(update={"rows": kept, "counts": at.counts_by_tag()})

    def plan(self, load: Load, held: Held, others: Mapping[str, Held]) -> Planned | Unchanged:
        parent = _parent_in(load, others)
        if _is_published(parent, load) or load.rows is None:
            return super().plan(load, held, others)
        return Unchanged(f"`{parent.target.leader.name}` is unchanged", held.entry)

    def plan_skipped(self, load: Load, held: Held, others: Mapping[str, Held]) -> Planned | None:
        """The children of the parents that the run deletes go all the same. The ledger gets no delivery."""
        parent, head = _parent_in(load, others), held.entry.head
        if not (head and (held.state.has_rows or held.changes) and _is_published(parent, load)):
            return None
        last = parent.changes[-1]
        if not (isinstance(last, Deleting) or (isinstance(last, Write) and last.erase)):
            return None
        change = Write(load.flow.name, load.target.name, Rows("", {}, 0))
        head = head.model_copy(update={"revision": ""})  # the plan gives it a new one
        return Planned(_following(change, load, held, parent.target, None), replace(held.entry, head=head))

    def reopened(self, load: Load, entry: Entry, others: Mapping[str, Held]) -> set[str]:
        of_parent = {it.path or it.id for it in excerpt.reopened(_parent_in(load, others).entry.deliveries)}
        return {it.id for it in entry.deliveries.values() if (it.path or it.id) in of_parent} if of_parent else set()

    def refine(self, write: Write, load: Load, entry: Entry, held: Held, others: Mapping[str, Held]) -> Write:
        doubt = deletes.doubt(load, "row") if load.rejected else whole_parents.doubt(load)
        return _following(write, load, held, _parent_in(load, others).target, doubt)


def _following(write: Write, load: Load, held: Held, parent: Target, doubt: Doubt | None) -> Children:
    return Children(
        **vars(write),
        size_limit=guard.of_size(load, held),
        parent=parent.name,
        key=parent.leader.output.key,
        parent_key=load.flow.output.parent_key,
        doubt=doubt,
        keeps_others=load.flow.mode.accumulates(load.flow) and not write.erase,
    )


def _is_published(parent: Held, load: Load) -> bool:
    return bool(parent.changes and parent.entry.head and parent.entry.head.batches[-1:] == [load.origin.batch])


def _parent_in(load: Load, others: Mapping[str, Held]) -> Held:
    return next(each for each in others.values() if each.target.leader.name == load.flow.output.parent)


def _increments(flow: Flow, job: Job) -> set[str]:
    return {name for name, it in job.pipeline.outermost_sources.items() if name in flow.sources and it.feed.incremental}


def _keys(at: "Fitting", parent: "Fitting") -> tuple[list[str], list[str]]:
    """The columns of `parent_key` and those of the parent's `key`, quoted."""
    own = [at.column(name, "parent_key") for name in at.flow.output.parent_key]
    theirs = [parent.column(name, "key") for name in parent.flow.output.key]
    for mine, its in zip(own, theirs, strict=True):
        kinds = at.rows.columns[mine], parent.rows.columns[its]
        if kinds[0] != kinds[1] and not all("INT" in kind or kind.startswith("DECIMAL") for kind in kinds):
            message = f"`{mine}` is {kinds[0].lower()}, but `{its}` of `{parent.flow.name}` is {kinds[1].lower()}."
            raise Invalid(message, hint="Declare the same type for both.", where=at.where("parent_key"))
    return [*map(quote, own)], [*map(quote, theirs)]


def _path_of(at: "Fitting") -> str:
    """As SQL: the path of each row's file, or else one value for all rows."""
    paths = {each.id: each.path for each in at.staged.intake.arrivals} if at.staged.intake else {}
    return tag_of([paths.get(tag, "") for tag in at.staged.tags])


def _by_file(at: "Fitting", rows: "Relation") -> str:
    return rows.sql(at.fetch, f"{_path_of(at)} as {PART}")


def _of_winning_records(at: "Fitting", parent: "Fitting", key: list[str]) -> "tuple[Fitting, Relation] | None":
    """The children and the parent's rows, built again from one record of each parent."""
    sources = winning_rows(at, parent, key)
    if not (sources and (rows := at.rebuilt(sources)) and (parents := parent.rebuilt(sources))):
        return None
    return replace(at, staged=at.staged.model_copy(update={"rows": rows})), parents


def _refuse_other_files(at: "Fitting", parent: "Fitting") -> None:
    own, theirs = (
        {it.path for it in each.staged.intake.arrivals} if each.staged.intake else set() for each in (at, parent)
    )
    if own != theirs:
        raise Blocked(
            f"`{at.flow.name}` and its parent `{parent.flow.name}` have not loaded the same files, "
            f"such as {min(own ^ theirs)}.",
            hint="Rebuild both with --full-refresh.",
            where=at.where("parent"),
        )


def _refuse_twice_given(at: "Fitting", rows: str, parents: str, own: Sequence[str], theirs: Sequence[str]) -> None:
    """A record that comes twice brings its children twice. A flat file repeats the parent beside different children."""
    repeated = (
        f"select {', '.join(theirs)}, {PART}, count(*) as _loadstone_times, count(distinct _loadstone_row) > 1 "
        f"as _loadstone_differs from ({parents}) as _loadstone_row group by all having count(*) > 1"
    )
    if not at.count(f"select 1 from ({parents}) group by {', '.join(theirs)}, {PART} having count(*) > 1"):
        return  # as is usual, and the children need not be grouped
    same = " and ".join(f"c.{mine} = p.{its}" for mine, its in zip(own, theirs, strict=True))
    distinct = f"select *, count(*) as _loadstone_times from ({rows}) group by all"
    at.forbid(
        f"select c.* exclude ({PART}, _loadstone_times) from ({distinct}) as c join ({repeated}) as p "
        f"on {same} and c.{PART} = p.{PART} qualify p._loadstone_differs or "
        "bool_and(c._loadstone_times % p._loadstone_times = 0) "
        f"over (partition by {', '.join(f'c.{it}' for it in own)}, c.{PART})",
        f"whose parent comes several times in `{at.flow.output.parent}`, so that they could be doubled",
        "Keep one record of each parent, with only its own children, as with `distinct` or `qualify` in both queries.",
        "parent_key",
    )


MODE = OfParents()
