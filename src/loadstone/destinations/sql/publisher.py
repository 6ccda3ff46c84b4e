"""Takes a publication through one link, for `SqlDatabase.publish`.

It compiles change by change, because a change's SQL depends on the columns that those before it have left.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial

from loadstone import sql_settings
from loadstone.destinations.sql import steps
from loadstone.destinations.sql.compiler import Program, compile_derive, compile_write, guards, users_sql_failed
from loadstone.destinations.sql.dialect import StatementError, Table
from loadstone.destinations.sql.known import Known
from loadstone.destinations.sql.link import Link
from loadstone.destinations.sql.shape import plan_shape
from loadstone.destinations.sql.statements import Statements
from loadstone.errors import Blocked, Failed
from loadstone.ports.publishing import Derive, Effect, Everything, Publication, Write


@dataclass
class Publisher:
    link: Link
    statements: type[Statements]
    publication: Publication
    tables: Mapping[str, Table]
    """By the names that the publication gives them."""
    _own: dict[str, dict[str, str]] = field(default_factory=dict, init=False)
    """For each table, the columns that Loadstone made, as of the changes so far."""

    def publish(self, ledger: Table) -> list[Effect]:
        """Gives one effect for each change. The caller ends the transaction."""
        tables, changes, expected = self.tables, self.publication.table_changes, self.publication.expected
        # A renamed table's columns are known only by the entry that it inherits.
        heads = {name: state.entry.head for name, state in expected.items()}
        heads |= {name: it.head for name, it in self.publication.ledger.items() if it.former_name}
        self._own = {name: head.columns if head else {} for name, head in heads.items()}
        states = {tables[name]: state for name, state in expected.items()}
        self.link.run([steps.Claim(ledger, states, {tables[change.table] for change in changes})])
        programs = [self.apply(index) for index in range(len(changes))]
        self.link.run(guards(changes, programs))
        amendments = {
            tables[name]: replace(it, head=it.table_head.model_copy(update={"columns": self._own[name]}))
            for name, it in self.publication.ledger.items()
        }
        derived = {
            tables[change.table]: (change.output, program.insert)
            for change, program in zip(changes, programs, strict=True)
            if isinstance(change, Derive) and program.insert
        }
        self.link.run([steps.Record(ledger, amendments, derived)])
        answers = self.link.finish()
        return [program.effect(answers) for program in programs]

    def apply(self, index: int) -> Program:
        """Compile the change at this index, and hand its steps to the link."""
        change, link, stage = self.publication.table_changes[index], self.link, f"_loadstone_stage_{index}"
        with steps.explained(partial(self._refused, change)):
            if isinstance(change, Write):
                types = {name: link.dialect.type_of(kind) for name, kind in change.rows.columns.items()}
                program = compile_write(change, self._look_up(index, link.staged(stage, change.rows), types), stage)
            else:
                known = self._look_up(index, stage, self._keep_rows(change, stage))
                previous_count = self.publication.ledger[change.table].table_head.produced.get(change.output)
                program = compile_derive(change, known, previous_count)
            link.run(program.steps)
        return program

    def _keep_rows(self, change: Derive, stage: str) -> dict[str, str]:
        dialect, what = self.link.dialect, f"The warehouse_sql of `{change.output}`"
        with steps.explained(users_sql_failed(dialect, what, change.where("warehouse_sql"))):
            types = self.link.keep(stage, sql_settings.bind(change.sql, change.window.parameters, dialect.literal))
        sql_settings.refuse_as_column_names(change.sql, types, change.where("warehouse_sql"))
        return types

    def _look_up(self, index: int, stage: str, types: Mapping[str, str]) -> Known:
        change, *later = self.publication.table_changes[index:]
        table, dialect, own = self.tables[change.table], self.link.dialect, self._own[change.table]
        stored = self.link.columns(table)
        shape = plan_shape(dialect, types, stored, own, reshape=change.reshape, is_redone=change.is_redone)
        self._own[change.table] = shape.own
        rebuilt = {self.tables[it.table] for it in later if isinstance(it, Derive) or it.erase == Everything()}
        return Known(table, stored, self.statements(dialect, self.link.name(table), stage, shape, types), rebuilt)

    def _refused(self, change: Write | Derive, error: StatementError) -> Exception:
        message = f"{self.link.dialect.title} refused the rows of `{change.output}` for {change.table}: {error}"
        return Blocked(message, hint="Fix the data, or the table's constraints.") if error.by_data else Failed(message)
