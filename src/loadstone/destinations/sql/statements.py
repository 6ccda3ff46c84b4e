"""The SQL that changes a table. It is plain enough for every database."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from loadstone.destinations.sql.dialect import Dialect
from loadstone.destinations.sql.shape import Shape
from loadstone.ports.publishing import DELIVERY, Between, Deliveries, DeliveriesUpTo, Erase, Merge


@dataclass(frozen=True)
class Statements:
    dialect: Dialect
    table: str
    """The table as SQL."""
    shape: Shape
    staged_types: Mapping[str, str]

    def create(self) -> str:
        return f"create table {self.table} ({', '.join(map(self._definition, self.shape.add))})"

    def add_columns(self) -> Iterator[str]:
        return (f"alter table {self.table} add column {self._definition(name)}" for name in self.shape.add)

    def retype(self, name: str, *, keep_values: bool) -> Iterator[str]:
        change = f"alter table {self.table} alter column {self.dialect.quote(name)} type {self.shape.types[name]}"
        yield change if keep_values else f"{change} using cast(null as {self.shape.types[name]})"

    def misfits(self, stage: str, source: str) -> str:
        """A query for the staged values that would not come back the same from the table's type."""
        value = f"s.{self.dialect.quote(source)}"
        back = self._cast(self._value(source), self.staged_types[source])
        return f"select {value} from {stage} as s where {back} <> {value}"

    def delete(self, erase: Erase) -> str:
        literal = self.dialect.literal
        match erase:
            case Deliveries(ids):
                condition = f"{self._column(DELIVERY)} in ({', '.join(map(literal, ids))})"
            case DeliveriesUpTo(last):
                condition = f"{self._column(DELIVERY)} is null or {self._column(DELIVERY)} <= {literal(last)}"
            case Between(column, start, end):
                condition = f"{self._column(column)} >= {literal(start)} and {self._column(column)} < {literal(end)}"
            case _:
                condition = "true"
        return f"delete from {self.table} where {condition}"

    def insert(self, stage: str) -> str:
        names, values = self._new_row()
        return f"insert into {self.table} ({names}) select {values} from {stage} as s"

    def update_known(self, stage: str, merge: Merge) -> str:
        """An update, not a delete and an insert, so that users' own columns and child rows stay."""
        values, wins = self._update(merge)
        return f"update {self.table} as t set {values} from {stage} as s where {self._same_key(merge)}{wins}"

    def insert_unknown(self, stage: str, merge: Merge) -> str:
        return f"{self.insert(stage)} where not exists (select 1 from {self.table} as t where {self._same_key(merge)})"

    def merge(self, stage: str, merge: Merge, narrowing: str) -> str:
        (changes, wins), (names, values) = self._update(merge), self._new_row()
        return (
            f"merge into {self.table} as t using {stage} as s on {self._same_key(merge)}{narrowing} "
            f"when matched{wins} then update set {changes} when not matched then insert ({names}) values ({values})"
        )

    def repeated_keys(self, merge: Merge) -> str:
        key = ", ".join(map(self._column, merge.key))
        known = " and ".join(f"{self._column(name)} is not null" for name in merge.key)
        return f"select {key}, count(*) as row_count from {self.table} where {known} group by {key} having count(*) > 1"

    def source(self, name: str) -> str:
        """A staged column's own spelling."""
        return next(source for source in self.shape.names if source.lower() == name.lower())

    def _new_row(self) -> tuple[str, str]:
        return ", ".join(map(self._column, self.shape.names)), ", ".join(map(self._value, self.shape.names))

    def _update(self, merge: Merge) -> tuple[str, str]:
        """The assignments, and the further condition under which a staged row wins."""
        key = {self.source(name) for name in merge.key}
        values = ", ".join(f"{self._column(it)} = {self._value(it)}" for it in self.shape.names if it not in key)
        return values, f" and {self._wins(merge.wins_by)}" if merge.wins_by else ""

    def _same_key(self, merge: Merge) -> str:
        return " and ".join(f"t.{self._column(name)} = {self._value(name)}" for name in merge.key)

    def _wins(self, columns: Sequence[str]) -> str:
        if not columns:
            return "true"
        new, old = self._value(columns[0]), f"t.{self._column(columns[0])}"
        greater = f"{new} > {old} or ({old} is null and {new} is not null)"
        return f"({greater} or (({new} = {old} or ({new} is null and {old} is null)) and {self._wins(columns[1:])}))"

    def _definition(self, name: str) -> str:
        return f"{self.dialect.quote(name)} {self.shape.types[name]}"

    def _column(self, name: str) -> str:
        return self.dialect.quote(self.shape.names[self.source(name)])

    def _value(self, name: str) -> str:
        source = self.source(name)
        value = f"s.{self.dialect.quote(source)}"
        if source not in self.shape.convert:
            return value
        kind = self.shape.types[self.shape.names[source]]
        if self.staged_types[source] == "double precision" and kind.startswith("numeric"):
            value = f"cast({value} as text)"  # PostgreSQL's direct cast keeps only 15 digits
        return self._cast(value, kind)

    def _cast(self, value: str, kind: str) -> str:
        return f"cast({value} as {kind})"
