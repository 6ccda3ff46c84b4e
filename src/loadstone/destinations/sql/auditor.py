"""Compares tables with what their sources hold, and mends them, for `SqlDatabase.audit`.

The loads are played again into private tables, by the same compiler as any load. The stored rows that the sources no
longer speak for are added, and the result is what each table should hold.
"""

import secrets
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

from loadstone.destinations.sql import steps
from loadstone.destinations.sql.compiler import Program, define
from loadstone.destinations.sql.dialect import Table
from loadstone.destinations.sql.difference import Side
from loadstone.destinations.sql.known import Known
from loadstone.destinations.sql.loaded_rows import LoadedRows
from loadstone.destinations.sql.mending import mend
from loadstone.destinations.sql.rehearsal import Rehearser
from loadstone.destinations.sql.shape import Shape
from loadstone.destinations.sql.site import Site, companion_of
from loadstone.destinations.sql.sparing import Sparing, Twin
from loadstone.differences import Difference
from loadstone.ports.comparing import Audit, key_of
from loadstone.ports.keyed_writes import VALID_TO, Children, Deleting, Memory, Versions
from loadstone.ports.writes import Write
from loadstone.rows.staged import DELIVERY


@dataclass
class Auditor(Rehearser):
    audit: Audit
    _last: dict[str, int] = field(default_factory=dict, init=False)
    """The index of each table's last write."""
    _sparings: dict[str, Sparing] = field(default_factory=dict, init=False)

    def apply_all(self) -> list[Program]:
        changes = self.publication.table_changes
        self._last = {it.table: index for index, it in enumerate(changes) if isinstance(it, Write)}
        private = {it: Table(self.tables[it].schema, f"_loadstone_right_{secrets.token_hex(6)}") for it in self._last}
        replay = Rehearser(self.link, self.statements, self.publication, {**self.tables, **private}, {})
        replay._own = dict(self._own)
        twins = {name: self._twins(name, table) for name, table in private.items()}
        programs = [replay.apply(index) for index, it in enumerate(changes) if isinstance(it, Write)]
        columns = {name: self._columns(twins[name][0].right, replay.filled[name]) for name in twins}
        self._spare(twins, columns)
        # All are compared first, since a foreign key may carry the mending of one into another.
        for name in (it for it in twins if it not in self.audit.settled):
            self._compare_twins(name, twins[name][0], columns[name])
        for name, index in self._last.items() if self.audit.mends else ():
            with steps.explained(partial(self._refused, changes[index])):
                sizes = self._mend(name, twins[name], columns[name])
            programs[index] = replace(programs[index], sizes=programs[index].sizes and sizes)
            recount = self._sparings[name].loaded_rows
            self._loaded[name] = LoadedRows(0, [steps.Term(1, recount)]) if recount else None
        return [*programs, *self.apply_and_compare(range(len(programs), len(changes)))]

    def compare(self, name: str, old: Side, new: Side, shown: Collection[str]) -> None:
        old, new = (replace(it, types=self._steady(name, it.types)) for it in (old, new))
        super().compare(name, old, new, shown)

    def differences(self) -> dict[str, Difference]:
        found = super().differences()
        for name, sparing in self._sparings.items():
            if sparing.surplus and name not in self.audit.settled:
                [figures], diff = self.link.answers[sparing.surplus].rows, found[name]
                diff.unidentified = int(figures["surplus"])
                diff.removed, diff.same = diff.removed + diff.unidentified, diff.same - diff.unidentified
        return found

    def _steady(self, name: str, columns: Mapping[str, str]) -> dict[str, str]:
        return {it: kind for it, kind in columns.items() if it.lower() not in self.audit.varying.get(name, ())}

    def _write(self, name: str) -> Write:
        change = self.publication.table_changes[self._last[name]]
        assert isinstance(change, Write)
        return change

    def _site(self, name: str) -> Site:
        index, table = self._last[name], self.tables[name]
        look_up = partial(self._look_up, index)
        return Site(self._write(name), self.link, self.statements, table, index, look_up, {}, self.tables.values())

    def _twins(self, name: str, private: Table) -> list[Twin]:
        """The table and its companion, each with an empty one like it. A history starts from a copy of its notes."""
        change, link, head = self._write(name), self.link, self.publication.expected[name].entry.head
        twins = [Twin(self.tables[name], private)]
        real, right = (companion_of(it, change, link.dialect) for it in (self.tables[name], private))
        twins += [Twin(real, right)] if real and right else []
        is_copied = isinstance(change, Versions) and head is not None and head.has_companion
        if is_copied:
            self._site(name).companion(Memory.KEPT, "", {})
        link.run([steps.Borrow([it.right for it in twins])])
        for twin in twins:
            if stored := link.columns(twin.real):
                like = self.statements(link.dialect, link.name(twin.right), "", Shape({}, stored, [*stored]), stored)
                link.run([steps.Define(like.create(is_updated_later=False), made=twin.right)])
        if is_copied:
            copying = f"insert into {link.name(twins[1].right)} select * from {link.name(twins[1].real)}"
            link.run([steps.Amend(twins[1].right, copying, adds=True, is_own=True)])
        return twins

    def _spare(self, twins: Mapping[str, list[Twin]], columns: Mapping[str, Mapping[str, str]]) -> None:
        for name in sorted(twins, key=lambda it: isinstance(self._write(it), Children)):
            change, expectation = self._write(name), self.audit.expectations[name]
            sparing = Sparing(self._site(name), twins[name], expectation, self._steady(name, columns[name]))
            key, pending = self.outputs[name].key, expectation.spared.pending
            program = [*sparing.until_the_next_run(pending, key)] if pending else []
            if isinstance(change, Children):
                program += sparing.with_parents(change, self._sparings[change.parent])
            elif not isinstance(change, Versions):
                program += sparing.by_key(key) if key else sparing.by_delivery()
            self.link.run(steps.in_bulk(program))
            self._sparings[name] = sparing

    def _columns(self, right: Table, filled: set[str]) -> dict[str, str]:
        """Those that the user has added, or that the pipeline no longer fills, are none of its business."""
        return {name: kind for name, kind in self.link.columns(right).items() if name in filled}

    def _compare_twins(self, name: str, twin: Twin, columns: Mapping[str, str]) -> None:
        stored = self.side(name)
        old = Side(stored.rows, {it: kind for it, kind in stored.types.items() if it in columns})
        self.compare(name, old, Side(self.link.name(twin.right), columns), columns)

    def _mend(self, name: str, twins: list[Twin], columns: Mapping[str, str]) -> tuple[steps.Step, steps.Step]:
        """Gives the steps that count the table before and after."""
        change, site, expectation = self._write(name), self._site(name), self.audit.expectations[name]
        known = site.look_up(self.link.name(twins[0].right), columns)
        current = f" where {VALID_TO} is null" if isinstance(change, Versions) else ""
        before, after = (steps.Count(f"select 1 as one from {known.sql.table}{current}") for _ in range(2))
        ignored = [*self.audit.varying.get(name, ()), *([] if expectation.has_exact_tags else [DELIVERY])]
        mending = [*mend(site, known, key_of(self.outputs[name]), ignored), *self._mend_companion(site, twins, ignored)]
        self.link.run([*define(change, known), before, *steps.in_bulk(mending), after])
        self.link.run([steps.Guard(expectation.limit, before, [after])] if expectation.limit else [])
        return before, after

    def _mend_companion(self, site: Site, twins: list[Twin], ignored: list[str]) -> Iterator[steps.Step]:
        change, head = site.change, self.publication.ledger[site.change.table].table_head
        if not (isinstance(change, Versions | Deleting) and twins[1:] and head.has_companion):
            return
        real, right = twins[1].real, twins[1].right
        memory = Memory.KEPT if self.link.columns(real) else Memory.NEW
        known: Known = site.companion(memory, self.link.name(right), self.link.columns(right))
        yield from define(change, known)
        yield from mend(site, known, [], ignored, "notes")
