"""Takes a publication through one link, for `SqlDatabase.publish`.

It compiles change by change, because a change's SQL depends on the columns that those before it have left.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

from loadstone import sql_settings
from loadstone.destinations.sql import steps
from loadstone.destinations.sql.additions import alike_additions, joined_inserts
from loadstone.destinations.sql.children import compile_children
from loadstone.destinations.sql.compiler import (
    Program,
    compile_derive,
    compile_write,
    erasing,
    guards,
    users_sql_failed,
)
from loadstone.destinations.sql.deletes import compile_deleting
from loadstone.destinations.sql.dialect import StatementError, Table
from loadstone.destinations.sql.journaling import Journaling
from loadstone.destinations.sql.known import Known
from loadstone.destinations.sql.link import Link
from loadstone.destinations.sql.loaded_rows import LoadedRows
from loadstone.destinations.sql.lost_columns import lost_columns
from loadstone.destinations.sql.shape import plan_shape
from loadstone.destinations.sql.site import Site, Written, companion_of
from loadstone.destinations.sql.statements import Statements
from loadstone.errors import Blocked, Failed
from loadstone.frozen import frozen
from loadstone.ledger import Amendment
from loadstone.ledger.excerpt import summary_after
from loadstone.ports.keyed_writes import Children, Deleting, Memory, Versions
from loadstone.ports.publishing import Derive, Effect, LedgerMoved, Publication
from loadstone.ports.undoing import Restore
from loadstone.ports.writes import Everything, Write
from loadstone.rows.staged import CopyData
from loadstone.spec.outputs import Mode


@frozen
class Applied:
    """A write that has made and filled its table ahead of its publication, through the same link."""

    write: Write
    program: Program
    own: dict[str, str]


@dataclass
class Publisher:
    link: Link
    statements: type[Statements]
    publication: Publication
    tables: Mapping[str, Table]
    """By the names that the publication gives them."""
    ahead: Mapping[str, Applied] = field(default_factory=dict, kw_only=True)
    """By table."""
    filled: dict[str, set[str]] = field(default_factory=dict, init=False)
    """For each table, the columns that the changes so far have values for."""
    _last_known: dict[str, Known] = field(default_factory=dict, init=False)
    """For each output, its table as it took the last rows."""
    _own: dict[str, dict[str, str]] = field(default_factory=dict, init=False)
    """For each table, the columns that Loadstone made, as of the changes so far."""
    _earlier: dict[str, Written] = field(default_factory=dict, init=False)
    _before_cascades: dict[str, steps.Count] = field(default_factory=dict, init=False)
    _loaded: dict[str, LoadedRows | None] = field(default_factory=dict, init=False)
    """For each table that has had a change, other than by `undo`. None if its rows are not counted."""
    _journaling: Journaling | None = field(default=None, init=False)

    def publish(self, ledger: Table) -> list[Effect]:
        """Gives one effect for each change. The caller ends the transaction."""
        tables, changes, expected = self.tables, self.publication.table_changes, self.publication.expected
        # A renamed table's columns are known only by the entry that it inherits.
        heads = {name: state.entry.head for name, state in expected.items()}
        heads |= {name: it.head for name, it in self.publication.ledger.items() if it.former_name}
        self._own = {name: head.columns if head else {} for name, head in heads.items()}
        states = {tables[name]: state for name, state in expected.items()}
        changed = {tables[change.table] for change in changes}
        changed.update(filter(None, (companion_of(tables[it.table], it, self.link.dialect) for it in changes)))
        self.link.run([steps.Claim(ledger, states, changed)])
        if keeper := self.publication.keeper:
            self._journaling = Journaling(self.link, self.statements, self.publication, tables, keeper)
            self.link.run(self._journaling.opening())
        programs = self.apply_all()
        self.link.run(guards(changes, programs))
        entries = self._journaling.close() if self._journaling else self.publication.ledger
        amendments = {
            tables[name]: replace(it, head=it.table_head.model_copy(update=self._found_of(name, it)))
            for name, it in entries.items()
        }
        derived = {
            tables[change.table]: (change.output, program.insert)
            for change, program in zip(changes, programs, strict=True)
            if isinstance(change, Derive) and program.insert
        }
        sizes = {tables[change.table]: it.sizes[1] for change, it in zip(changes, programs, strict=True) if it.sizes}
        loaded_rows = {tables[name]: self._sum_of(name, it) for name, it in self._loaded.items() if it}
        self.link.run([steps.Record(ledger, amendments, derived, sizes, loaded_rows)])
        answers = self.link.finish()
        self.publication.effects[:] = [it.effect(answers) for it in programs]
        self._warn_of_lost_columns()
        return [*self.publication.effects]

    def _warn_of_lost_columns(self) -> None:
        """Only an output's last rows tell. Early windows of a refresh may not have a column yet."""
        changes = self.publication.table_changes
        emptied = {it.table for it in changes if isinstance(it, Derive) or it.erase == Everything()}
        last = {it.output: at for at, it in enumerate(changes) if isinstance(it, Derive) or it.rows.columns}
        for output, known in self._last_known.items():
            change, effect = changes[last[output]], self.publication.effects[last[output]]
            with_values = self.filled[change.table] if change.table in emptied else None
            effect.warnings = [*lost_columns(change, known, with_values), *effect.warnings]

    def _found_of(self, table: str, amendment: Amendment) -> dict[str, object]:
        before = self.publication.expected[table].entry
        # Deliveries that have lost their head were not read, and would be missing from a summary.
        summary = summary_after(before.deliveries, amendment.put, amendment.drop) if before.head else None
        loaded_rows = None if table in self._loaded else amendment.table_head.loaded_rows  # the link has the new one
        return {"columns": self._own[table], "summary": summary, "loaded_rows": loaded_rows}

    def _sum_of(self, table: str, loaded: LoadedRows) -> tuple[int, list[steps.Term]]:
        if loaded.start is not None:
            return loaded.start, loaded.terms
        self.link.run([all_rows := steps.Count(f"select 1 as one from {self.link.name(self.tables[table])}")])
        return 0, [steps.Term(1, all_rows)]

    def apply_ahead(self) -> Applied:
        """For a publication of one write. Raises LedgerMoved if its table exists."""
        [write] = self.publication.table_changes
        assert isinstance(write, Write)
        if self.link.columns(self.tables[write.table]):
            raise LedgerMoved
        self._own = {write.table: {}}
        return Applied(write, self.apply(0), self._own[write.table])

    def apply_all(self) -> list[Program]:
        changes, programs = self.publication.table_changes, []
        for first, *others in alike_additions(changes):
            programs.append(model := self.apply(first))
            joined = joined_inserts(model, [changes[it] for it in others])
            with steps.explained(partial(self._refused, changes[first])):
                self.link.run(step for it in joined for step in it.steps)
            programs += joined or map(self.apply, others)
        return programs

    def apply(self, index: int) -> Program:
        """Compile the change at this index, and hand its steps to the link."""
        change, link, stage = self.publication.table_changes[index], self.link, f"_loadstone_stage_{index}"
        if applied := self.ahead.get(change.table):
            self._own[change.table] = applied.own
            return applied.program
        with steps.explained(partial(self._refused, change)):
            if isinstance(change, Write):
                self._count_children(index, change)
                program, known = self._compile(index, change)
            else:
                known = self._look_up(index, stage, self._keep_rows(change, stage))
                previous_count = self.publication.ledger[change.table].table_head.produced.get(change.output)
                program = compile_derive(change, known, previous_count)
            if isinstance(change, Derive) or change.rows.columns:
                self._last_known[change.output] = known
            program = self._counting_loaded_rows(change, known, program)
            journaling = self._journaling
            link.run(
                journaling.around(change, program, known) if journaling and isinstance(change, Write) else program.steps
            )
        return program

    def _counting_loaded_rows(self, change: Write | Derive, known: Known, program: Program) -> Program:
        if isinstance(change, Restore):
            return program
        state, amendment = self.publication.expected[change.table], self.publication.ledger.get(change.table)
        is_merged = amendment and amendment.table_head.mode is Mode.MERGE and not amendment.table_head.mirrored
        if not (is_merged and isinstance(change, Write) and LoadedRows.is_needed_for(change)):
            self._loaded[change.table] = None
            return program
        start = (state.entry.head.loaded_rows if state.entry.head else None) if state.has_rows else 0
        loaded = self._loaded.setdefault(change.table, LoadedRows(start))
        return replace(program, steps=[*loaded.following(change, program, known)]) if loaded else program

    def _count_children(self, index: int, parent: Write) -> None:
        """A foreign key may take some away before their own change comes, which must account for them."""
        if not (parent.erase or isinstance(parent, Deleting)):
            return
        children = {it.table for it in self._later(index) if isinstance(it, Children) and it.parent == parent.table}
        for name in sorted(children - self._before_cascades.keys()):
            if self.tables[name] in self.link.cascades(self.tables[parent.table]):
                self._before_cascades[name] = steps.Count(f"select 1 as one from {self.link.name(self.tables[name])}")
                self.link.run([self._before_cascades[name]])

    def _compile(self, index: int, change: Write) -> tuple[Program, Known]:
        table, look_up = self.tables[change.table], partial(self._look_up, index)
        head, changed = self.publication.expected[change.table].entry.head, self.tables.values()
        size = head.size if head else None
        site = Site(change, self.link, self.statements, table, index, look_up, self._earlier, changed, size)
        match change:
            case Restore():
                from loadstone.destinations.sql.restoring import compile_restore

                program, known = compile_restore(change, site)
            case Versions():
                from loadstone.destinations.sql.history import compile_versions

                program, known = compile_versions(change, site)
            case Children():
                program, known = compile_children(change, site, self._before_cascades.pop(change.table, None))
            case Deleting():
                program, known = compile_deleting(change, site)
            case _:
                sending, stage, types = site.stage(change.rows)
                known = look_up(stage, types)
                program = compile_write(change, known, sending.name)
                if change.forgets and (step := erasing(site.companion(Memory.NEW, stage, {}), Everything(), None)):
                    program.steps.append(step)
        self._earlier[change.table] = Written(known, change.merge if known.stored else None, program.deletions)
        return program, known

    def _keep_rows(self, change: Derive, stage: str) -> dict[str, str]:
        dialect, what = self.link.dialect, f"The warehouse_sql of `{change.output}`"
        with steps.explained(users_sql_failed(dialect, what, change.where("warehouse_sql"))):
            types = self.link.keep(stage, sql_settings.bind(change.sql, change.window.parameters, dialect.literal))
        sql_settings.refuse_as_column_names(change.sql, types, change.where("warehouse_sql"))
        return types

    def _look_up(self, index: int, stage: str, types: Mapping[str, str]) -> Known:
        change, later = self.publication.table_changes[index], self._later(index)
        table, dialect, own = self.tables[change.table], self.link.dialect, self._own[change.table]
        stored = self.link.columns(table)
        keeps_case = isinstance(change, Write) and isinstance(change.rows, CopyData)
        naming = replace(dialect, case_sensitive=False) if keeps_case else dialect
        is_redone = change.may_turn_integers_into_decimals if isinstance(change, Write) else change.is_redone
        shape = plan_shape(naming, types, stored, own, reshape=change.reshape, is_redone=is_redone)
        self._own[change.table] = shape.own
        self.filled.setdefault(change.table, set()).update(shape.types)
        rebuilt = {self.tables[it.table] for it in later if isinstance(it, Derive) or it.erase == Everything()}
        children = [it for it in later if isinstance(it, Children) and it.parent == change.table]
        # Parents that are all erased come back, but children whose file was skipped would not.
        is_emptied = isinstance(change, Write) and change.erase == Everything()
        rebuilt |= {self.tables[it.table] for it in children if it.rows.columns or not is_emptied}
        return Known(table, stored, self.statements(dialect, self.link.name(table), stage, shape, types), rebuilt)

    def _later(self, index: int) -> list[Write | Derive]:
        """One change of each kind that comes after this index. A refresh has thousands that are alike."""
        return [self.publication.table_changes[it] for it in self._last_of_each_kind if it > index]

    @cached_property
    def _last_of_each_kind(self) -> list[int]:
        def kind(change: Write | Derive) -> object:
            facts = (change.erase == Everything(), bool(change.rows.columns)) if isinstance(change, Write) else ()
            return type(change), change.table, facts

        return [*{kind(it): index for index, it in enumerate(self.publication.table_changes)}.values()]

    def _refused(self, change: Write | Derive, error: StatementError) -> Exception:
        message = f"{self.link.dialect.title} refused the rows of `{change.output}` for {change.table}: {error}"
        return Blocked(message, hint="Fix the data, or the table's constraints.") if error.by_data else Failed(message)
