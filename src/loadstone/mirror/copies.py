"""A mirror's copies as the planner sees them: each is a target, with a flow and a mode of its own."""

import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from loadstone import commands
from loadstone.errors import Blocked
from loadstone.frozen import frozen
from loadstone.ledger import Entry, Head
from loadstone.ledger.mirrored import Layout, Mirrored
from loadstone.ledger.origin import NOTHING_NEW
from loadstone.mirror.manifest import Update
from loadstone.modes import guard
from loadstone.modes.base import Consent, Held, Load, LoadMode, Planned, Unchanged
from loadstone.modes.entries import next_head, progress
from loadstone.modes.history import History
from loadstone.modes.targets import Target
from loadstone.ports.keyed_writes import Deleting, Missing, Versions
from loadstone.ports.publishing import TargetState
from loadstone.ports.writes import Everything, Merge, NewKey, Write
from loadstone.rows.staged import Rows
from loadstone.spec.lineage import Flow
from loadstone.spec.mirror import TableRule
from loadstone.spec.outputs import Mode, Output
from loadstone.spec.reach import Feed, Reach
from loadstone.workspace.workspace import Outlet, Workspace


@frozen
class CopyLoad(Load):
    update: Update | None = None
    """None if the copy is unchanged."""


class _Exact(LoadMode):
    """The copy's rows become the table's."""

    def plan(self, load: Load, held: Held, others: Mapping[str, Held]) -> Planned | Unchanged:
        assert isinstance(load, CopyLoad)
        update, head = load.update, held.entry.head
        if not (update and load.rows):
            return _moved_on(load, held)
        sizes = guard.counted_sizes(head)
        fields: dict[str, Any] = {"mirrored": update.mirrored, "size": update.mirrored.rows, "earlier_sizes": sizes}
        after = next_head(load, head, **progress(load, held.entry) | fields | {"lacks_windows": False})
        return Planned(self._write(load, update, held), Entry(after))

    def _write(self, load: Load, update: Update, held: Held) -> Write:
        assert load.rows
        layout, names = update.mirrored.layout, (load.flow.name, load.target.name)
        if update.erases or not held.state.exists:
            new_key = key_for(held.entry.head if held.state.exists else None, update.mirrored)
            return replace(filling(*names, load.rows, layout), new_key=new_key, forgets=update.forgets)
        merge = Merge(layout.key, [], ranks_by_delivery=False, is_exact=True)
        write = Write(*names, load.rows, merge=merge, is_updated_later=bool(layout.key))
        missing = Missing(load.other_keys, None) if update.is_whole or load.other_keys else None
        if not (missing or load.deletions):
            return write
        return Deleting(
            **vars(write), size_limit=None, key=layout.key, missing=missing, deletions=load.deletions, memory=None
        )


class _Versioned(History):
    def plan(self, load: Load, held: Held, others: Mapping[str, Held]) -> Planned | Unchanged:
        assert isinstance(load, CopyLoad)
        if not (load.update and load.rows):
            return _moved_on(load, held)
        return super().plan(load, replace(held, is_to_be_emptied=load.update.erases), others)

    def refine(self, write: Write, load: Load, entry: Entry, held: Held, others: Mapping[str, Held]) -> Write:
        assert isinstance(load, CopyLoad)
        assert load.update
        change = super().refine(write, load, entry, held, others)
        assert isinstance(change, Versions)
        if erasure := change.erasure:
            refresh = refresh_of(load.target.owner, load.flow.name)
            hint = f"To keep them, name only other tables with --only. To erase them, use `{refresh}`."
            change = replace(change, erasure=replace(erasure, problem=replace(erasure.problem, hint=hint)))
        if load.update.erases:
            return replace(change, new_key=key_for(held.state.entry.head, None), forgets=load.update.forgets)
        return replace(change, erase=Everything(), rederives_all=True) if load.update.rebuilds else change

    def head_fields(self, load: Load, entry: Entry) -> dict[str, Any]:
        assert isinstance(load, CopyLoad)
        return super().head_fields(load, entry) | {"mirrored": load.update and load.update.mirrored}


def _moved_on(load: CopyLoad, held: Held) -> Unchanged:
    """The rows are the same, and the ledger is written only if that spares the next run a read."""
    head, now = held.entry.head, load.update and load.update.mirrored
    if not (head and head.mirrored and now) or now.model_copy(update={"totals": head.mirrored.totals}) == head.mirrored:
        return Unchanged(NOTHING_NEW, held.entry)
    return Unchanged(NOTHING_NEW, Entry(next_head(load, head, mirrored=now, mode=head.mode, key=head.key)))


_EXACT, _VERSIONED = _Exact(), _Versioned()


class _CopyFlow(Flow):
    @property
    def mode(self) -> LoadMode:
        return _VERSIONED if self.output.mode is Mode.HISTORY else _EXACT

    @property
    def table(self) -> str:
        """A source's name is no template, whatever braces it has."""
        return self.output.table or self.name


class CopyTarget(Target):
    def admit(self, state: TargetState, consent: Consent) -> Entry:
        """A copy that has lost its rows is read whole. A history's earlier versions then come from its companion."""
        if state.has_rows and not consent.adopt:
            try:
                self._check_owner(state.entry)
            except Blocked as error:
                hint = f"To replace its rows, use `{commands.adopt(self.owner)}`. Or give the mirror another `into`."
                raise Blocked(replace(error.problems[0], hint=hint)) from None
        head = state.entry.head
        if state.has_rows:
            try:
                self._check_versions(head, consent)
            except Blocked as error:
                refresh = refresh_of(self.owner, self.leader.name) + (" --adopt" if consent.adopt else "")
                hint = f"Give its rule another `table`, or erase it with `{refresh}`."
                raise Blocked(replace(error.problems[0], hint=hint)) from None
        has_versions = head and head.versioning and self.leader.mode.keeps_versions and self.owns(head)
        return Entry() if state.lost_its_rows and not has_versions else state.entry


def refresh_of(pipeline: str, table: str) -> str:
    """The command that replaces one copy, and spares the versions of all others."""
    return f"{commands.refresh(pipeline)} --only {shlex.quote(table)} --allow-shrink"


def target_of(workspace: Workspace, name: str, table: str, rule: TableRule, key: Sequence[str]) -> CopyTarget:
    mode = Mode.HISTORY if rule.mode else Mode.MERGE if key else Mode.REPLACE
    # The mirror has a guard of its own, which knows the sizes before anything is written.
    output = _OUTPUT.model_copy(update={"table": table, "mode": mode, "key": [*key], "delete_missing": bool(key)})
    flow = replace(_FLOW, name=name, output=output)
    job = workspace.job
    return CopyTarget(job.name, table, [flow], workspace.warehouse.name_of, job.project.settings.project)


def with_held_copies(workspace: Workspace, outlet: Outlet) -> Outlet:
    """With the copies that the ledger lists, for a command that reads no snapshot."""
    heads = {table: it.entry.head for table, it in workspace.warehouse.survey_own().items()}
    held = {table: (head, head.mirrored) for table, head in heads.items() if head and head.mirrored}
    uses, copies = Counter(it.source_table for _, it in held.values()), {}
    for table, (head, it) in held.items():
        name = it.source_table if uses[it.source_table] == 1 else table
        copies[name] = target_of(
            workspace, name, table, TableRule(mode="history" if head.versioning else None), head.key
        )
    return Outlet(outlet.destination, copies | outlet.targets, frozenset(held))


def filling(name: str, table: str, rows: Rows, layout: Layout) -> Write:
    """Makes a copy, or replaces all its rows and its key."""
    new_key = NewKey([*layout.key])
    return Write(name, table, rows, Everything(), reshape=True, is_updated_later=bool(layout.key), new_key=new_key)


def key_for(now: Head | None, wanted: Mirrored | None) -> NewKey | None:
    """If a copy's rows are to be replaced, and it lacks the primary key that they need. A history wants none."""
    has = ({} if now.versioning else now.mirrored.layout.key_types) if now and now.mirrored else None
    key = wanted.layout.key_types if wanted else {}
    return NewKey([*key]) if has != key else None


_OUTPUT = Output(sql="", max_shrink="100%")
_FLOW = _CopyFlow(
    name="",
    output=_OUTPUT,
    reads=frozenset(),
    looks_at=frozenset(),
    needs=frozenset(),
    sources=frozenset(),
    own_sources=frozenset(),
    untrimmed=frozenset(),
    reach=Reach(Feed.SNAPSHOT, by_window=False),
    reads_dated_files=False,
    paths=(),
    is_repeatable=True,
    aggregates_part=False,
    window_names=frozenset(),
    window_labels=None,
    aggregates_window=False,
    filters_increment=False,
    stacks_unlike=False,
)
