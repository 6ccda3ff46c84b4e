"""Adds to a publication's steps those that save what it removes or overwrites, for `publisher`.

A table that is emptied, or changed several times, is saved whole. Of any other, each statement's own rows are.
"""

from collections.abc import Generator, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import count

from loadstone.destinations.sql import steps
from loadstone.destinations.sql.compiler import Program
from loadstone.destinations.sql.dialect import Table
from loadstone.destinations.sql.known import Known
from loadstone.destinations.sql.link import Link
from loadstone.destinations.sql.site import as_it_is, companion_kind, companion_of, read_as
from loadstone.destinations.sql.statements import Statements
from loadstone.destinations.sql.steps import Step
from loadstone.ledger import Amendment
from loadstone.ledger.journal import Digest, Image, Reversal, StagedRows
from loadstone.ports.keyed_writes import VALID_FROM, Children, Versions
from loadstone.ports.publishing import Publication
from loadstone.ports.undoing import Keeper
from loadstone.ports.writes import Write
from loadstone.rows.staged import DELIVERY


@dataclass
class Journaling:
    link: Link
    statements: type[Statements]
    publication: Publication
    tables: Mapping[str, Table]
    keeper: Keeper
    _whole: dict[Table, Reversal] = field(default_factory=dict, init=False)
    _partial: list[Reversal] = field(default_factory=list, init=False)
    _filled: dict[Table, dict[str, str]] = field(default_factory=dict, init=False)
    """The columns that the changes write, with their types."""
    _saves: dict[str, steps.Save] = field(default_factory=dict, init=False)
    """By the image's name."""
    _numbers: Iterator[int] = field(default_factory=count, init=False)
    _unkept: str | None = field(default=None, init=False)

    def opening(self) -> Iterator[Step]:
        """These come before any change, which may alter a table's types or cascade into another."""
        for name, changes in self._writes.items():
            first, table, state = changes[0], self.tables[name], self.publication.expected[name]
            if first.forgets:
                for each in filter(None, [table, companion_of(table, first, self.link.dialect)]):
                    self._whole[each] = Reversal(table=name, companion=None if each == table else companion_kind(first))
                continue
            is_rewritten = len(changes) > 1
            if is_rewritten or first.rewrites_all or not state.has_rows:
                reversal = self._whole[table] = Reversal(table=name, before=self._former(name))
                reversal.after = None if is_rewritten or first.may_take_rows_out_again else self.keeper.staged(first)
                reversal.size = first.rows.count if reversal.after else None
                if state.has_rows and not reversal.before:
                    reversal.before = yield from self._save_rows(table, f"{self.link.name(table)} as t")
            companion = companion_of(table, first, self.link.dialect)
            if companion and (is_rewritten or first.renews_companion):
                reversal = self._whole[companion] = Reversal(table=name, companion=companion_kind(first))
                if state.entry.head and state.entry.head.has_companion and self.link.columns(companion):
                    reversal.before = yield from self._save_rows(companion, f"{self.link.name(companion)} as t")

    def around(self, change: Write, program: Program, known: Known) -> Iterator[Step]:
        """The link must take each step before it asks for the next, since a table's columns are read in between."""
        self._filled.setdefault(known.table, {}).update(known.sql.shape.types)
        if isinstance(change, Versions):
            yield from self._around_versions(change, program, known)
            return
        for step in program.steps:
            if isinstance(step, steps.Change) and step.table not in self._whole:
                yield from self._before(step, change, known)
            yield step

    def close(self) -> Mapping[str, Amendment]:
        """After the last change. Gives the ledger to commit."""
        for table, reversal in self._whole.items():
            if not (reversal.companion or self._unkept):
                self.link.run(self._noting_all_rows(table, reversal))
        if self._unkept:
            return self.keeper.close([], self._unkept)
        reversals = [*self._whole.values(), *reversed(self._partial)]
        images = {
            it.name: it for each in reversals for it in (each.keys, each.before, each.after) if isinstance(it, Image)
        }
        for name, image in images.items():
            if answer := self.link.answers.get(self._saves[name]):
                if answer.count and not answer.file:
                    return self.keeper.close([], f"it overwrote more rows than are kept of {self.link.dialect.title}")
                image.count, image.file = answer.count, self.keeper.keep(answer.file) if answer.file else None
        forgets = any(first.forgets for first, *_ in self._writes.values())
        return self.keeper.close(
            [it for it in reversals if not (isinstance(it.keys, Image) and it.keys.count == 0)],
            "it erased values that `drop` or `hash` keeps back" if forgets else None,
        )

    @property
    def _writes(self) -> dict[str, list[Write]]:
        found: dict[str, list[Write]] = {}
        for change in self.publication.table_changes:
            if isinstance(change, Write):
                found.setdefault(change.table, []).append(change)
        return found

    def _former(self, name: str) -> StagedRows | None:
        """The last load's staged rows, if the table has just those: with no edit, and no column of the user's."""
        table, state = self.tables[name], self.publication.expected[name]
        last = self.keeper.former(name) if state.has_rows and self.keeper.is_replaced(name) else None
        if not (last and last.seal and isinstance(last.after, StagedRows) and (head := state.entry.head)):
            return None
        is_same = self.link.columns(table) == head.columns and self.link.is_sealed(table, self._all(table), last.seal)
        return last.after if is_same else None

    def _noting_all_rows(self, table: Table, reversal: Reversal) -> Iterator[Step]:
        """Notes what the table holds now, so that `undo` and the next load can tell whether that has changed."""
        if reversal.after:
            if self.keeper.is_replaced(reversal.table):
                reversal.seal = self.link.seal(table, self._all(table), reversal.size or 0)
            return
        filled = self._filled.get(table) or self.link.columns(table)
        # A later merge that is undone may leave another `_delivery`.
        types = {name: kind for name, kind in filled.items() if name != DELIVERY}
        if types and self._can_read_all(table):
            rows = read_as(self.link, self.statements, table, types)
            if digest := self.link.digest(rows):
                reversal.digest = Digest(columns=types, value=digest, hashing=self.link.hashing())
                reversal.size = int(digest.split()[0])
            else:
                image = yield from self._save(rows.digest(), {"digest": self.link.dialect.text_type})
                reversal.digest = Digest(columns=types, value=image)

    def _all(self, table: Table) -> Statements:
        return as_it_is(self.link, self.statements, table, self.link.name(table))

    def _can_read_all(self, table: Table) -> bool:
        if not (can := self.link.can_read_all(table)):
            self._unkept = "the connection's user may not read all columns of the rows that it changed"
        return can

    def _before(self, step: steps.Change, change: Write, known: Known) -> Iterator[Step]:
        is_main = step.table == known.table
        reversal = Reversal(
            table=change.table, companion=None if is_main else companion_kind(change), scope=[*change.scope]
        )
        if isinstance(step, steps.Delete):
            yield from self._before_cascades(step, change) if is_main else ()
            reversal.keys = reversal.before = yield from self._save_rows(step.table, f"({step.doomed}) as t", step)
        elif isinstance(step, steps.Upsert):
            sql, merge = step.sql, step.merge
            flagged = sql.types | sql.overwritten_flags(merge)
            reversal.keys = reversal.before = yield from self._save(sql.overwritten(merge), flagged, step)
            reversal.identity, reversal.after = reversal.scope, self.keeper.staged(change) if is_main else None
            if not reversal.after:
                reversal.after = yield from self._save(sql.overwriting(merge), sql.types)
        elif isinstance(step, steps.Transfer) and not self.keeper.staged(change):
            reversal.keys = reversal.after = yield from self._save(step.sql.staged_values(), step.sql.types)
        else:
            reversal.keys = reversal.after = self.keeper.staged(change)
            assert reversal.keys, "rows that are only added come from the store"
        self._partial.append(reversal)

    def _before_cascades(self, step: steps.Delete, parent: Write) -> Iterator[Step]:
        """A foreign key may take a parent's children away before their own change comes."""
        for change in self.publication.changes:
            if isinstance(change, Children) and change.parent == parent.table:
                table = self.tables[change.table]
                if table not in self._whole and table in self.link.cascades(step.table):
                    sql, theirs = (as_it_is(self.link, self.statements, it) for it in (table, step.table))
                    if {*map(str.lower, change.parent_key)} - {*map(str.lower, sql.types)}:
                        continue  # `parent_key` was edited, for which their own change blocks
                    go = sql.is_in(f"({step.doomed})", change.parent_key, theirs, change.key)
                    rows = yield from self._save_rows(table, f"{sql.table} as t where {go}")
                    self._partial.append(Reversal(table=change.table, scope=[*change.scope], keys=rows, before=rows))

    def _around_versions(self, change: Versions, program: Program, known: Known) -> Iterator[Step]:
        """All rows of the keys that the delivery touches are saved, in the table and in its companion."""
        assert program.touched
        companion = companion_of(known.table, change, self.link.dialect)
        tables = [it for it in (known.table, companion) if it and it not in self._whole]
        at, reversals = program.steps.index(program.touched) + 1, {}
        yield from program.steps[:at]
        if tables:
            sql = known.sql
            types = {sql.shape.names[sql.source(it)]: sql.type_of(it) for it in change.key}
            touched = f"select distinct {', '.join(map(sql.column, change.key))} from {program.touched.name}"
            keys = yield from self._save(touched, types)
            is_touched = sql.is_in(program.touched.name, change.key, sql)
        for table in tables:
            before = yield from self._save_rows(table, f"{self.link.name(table)} as t where {is_touched}")
            name = None if table == known.table else companion_kind(change)
            reversals[table] = Reversal(table=change.table, companion=name, scope=[*types], keys=keys, before=before)
        yield from program.steps[at:]
        if main := reversals.get(known.table):
            main.after = yield from self._save(sql.staged_values(), sql.types)
            main.identity = [*main.scope, VALID_FROM]
        self._partial += reversals.values()

    def _save_rows(self, table: Table, rows: str, of: Step | None = None) -> Generator[Step, None, Image | None]:
        """`rows` is what follows `from`, and names them `t`."""
        if not self._can_read_all(table):
            return None
        types = self.link.writable_columns(table)
        values = ", ".join(f"t.{self.link.dialect.quote(name)}" for name in types)
        return (yield from self._save(f"select {values} from {rows}", types, of))

    def _save(self, query: str, types: Mapping[str, str], of: Step | None = None) -> Generator[Step, None, Image]:
        name = f"{self.keeper.name}_{next(self._numbers)}"
        self._saves[name] = steps.Save(name, query, types, lambda: self.keeper.scratch, self.keeper.until, of)
        yield self._saves[name]
        return Image(name=name, columns=dict(types))
