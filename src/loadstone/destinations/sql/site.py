"""What `publisher` offers to the compilers of changes that need more than one stage or table."""

import hashlib
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from loadstone.destinations.sql import steps
from loadstone.destinations.sql.dialect import Dialect, Table
from loadstone.destinations.sql.known import Known
from loadstone.destinations.sql.link import Link
from loadstone.destinations.sql.shape import Shape, plan_shape
from loadstone.destinations.sql.statements import Statements
from loadstone.errors import Blocked
from loadstone.frozen import frozen
from loadstone.ports.keyed_writes import Deleting, Memory, Versions
from loadstone.ports.publishing import Change
from loadstone.ports.undoing import Restore
from loadstone.ports.writes import Merge, Write
from loadstone.rows.staged import Rows

_DIGEST_DIGITS = 8


class Written(NamedTuple):
    known: Known
    merge: Merge | None
    deletions: Statements | None
    """With the staged deletions as their stage."""


@frozen
class Site:
    change: Write
    link: Link
    statements: type[Statements]
    table: Table
    index: int
    """The change's place in its publication."""
    look_up: Callable[[str, Mapping[str, str]], Known]
    """The table, as it is to take a stage whose columns have these types."""
    earlier: Mapping[str, Written]
    """For each table, the last write before this one."""
    changed: Collection[Table]
    """All tables that the publication changes."""
    recorded_size: int | None = None
    """The table's, as the ledger had it before the publication."""

    def stage(self, rows: Rows, purpose: str = "") -> tuple[steps.Stage, str, dict[str, str]]:
        """The step that sends the rows, the SQL that then reads them, and their types."""
        name = f"_loadstone_stage_{self.index}{purpose and '_'}{purpose}"
        types = {column: self.link.dialect.type_of(kind) for column, kind in rows.columns.items()}
        return steps.Stage(name, rows), self.link.staged(name, rows), types

    def keep(self, purpose: str, query: str) -> steps.Keep:
        return steps.Keep(f"_loadstone_work_{self.index}_{purpose}", query)

    def sizes(self, condition: str = "", growth: str | None = None) -> tuple[steps.Size, steps.Size]:
        """The steps that count the table's rows before and after the change."""
        rows = f"select 1 as one from {self.link.name(self.table)}{condition and ' where '}{condition}"
        before = steps.Size(rows, self.table, self.recorded_size)
        return before, steps.Size(rows, self.table, before=before, growth=growth)

    def companion(self, memory: Memory, stage: str, types: Mapping[str, str]) -> Known:
        """Raises Blocked if it is gone."""
        dialect, table = self.link.dialect, companion_of(self.table, self.change, self.link.dialect)
        assert table
        stored = self.link.columns(table)
        if memory is Memory.KEPT and not stored:
            raise Blocked(
                f"{self.table} needs its companion {table}, by which late deliveries are placed, and that is gone.",
                hint="If the table was renamed, give its companion this name. Otherwise use --full-refresh.",
            )
        shape = plan_shape(
            dialect,
            types,
            stored,
            stored,
            reshape=memory is Memory.NEW or self.change.reshape,
            is_redone=self.change.may_turn_integers_into_decimals,
        )
        return Known(table, stored, self.statements(dialect, self.link.name(table), stage, shape, types), ())


def as_it_is(
    link: Link, statements: type[Statements], table: Table, stage: str = "", types: Mapping[str, str] | None = None
) -> Statements:
    """For a table that is not to be altered. The stage has columns of these `types`, or else the table's own."""
    stored = link.columns(table)
    types = stored if types is None else types
    shape = plan_shape(link.dialect, types, stored, {}, reshape=False)
    return statements(link.dialect, link.name(table), stage, shape, types)


def read_as(link: Link, statements: type[Statements], table: Table, types: Mapping[str, str]) -> Statements:
    """With the table as their stage, of which these columns are read in these types, whichever they have by now."""
    stored = link.columns(table)
    convert = [name for name, kind in types.items() if stored.get(name) != kind]
    shape = Shape({name: name for name in types}, dict(types), convert=convert)
    return statements(link.dialect, "", link.name(table), shape, stored)


def companion_kind(change: Change) -> str | None:
    if isinstance(change, Restore):
        return change.reversal.companion
    if isinstance(change, Versions | Deleting) and change.memory:
        return "seen" if isinstance(change, Versions) else "deleted"
    return "seen" if isinstance(change, Write) and change.forgets else None


def companion_of(table: Table, change: Change, dialect: Dialect) -> Table | None:
    if not (kind := companion_kind(change)):
        return None
    name = f"_loadstone_{kind}_{table.name}"
    if dialect.longest_name and len(name.encode()) > dialect.longest_name:
        start = name.encode()[: dialect.longest_name - _DIGEST_DIGITS].decode(errors="ignore")
        name = start + hashlib.sha256(name.encode()).hexdigest()[:_DIGEST_DIGITS]
    return Table(table.schema, name)


def delete_where(known: Known, condition: Callable[[Statements], str]) -> steps.Delete:
    """The condition names the table as the statements that it is given do."""
    doomed = f"select t.* from {known.sql.table} as t where {condition(known.sql)}"
    return steps.Delete(
        known.table, known.sql.delete_where(condition), doomed, known.rebuilt_later, is_own=known.is_own
    )
