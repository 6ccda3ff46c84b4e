"""The SQL that moves staged rows (`s`) into a table (`t`), for `compiler` and the links.

It is plain enough for most databases. One that needs another spelling overrides a public method.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from loadstone.destinations.sql.dialect import Dialect
from loadstone.destinations.sql.shape import Shape
from loadstone.ports.publishing import Between, Deliveries, DeliveriesUpTo, Erase, Merge
from loadstone.rows.staged import DELIVERY


@dataclass(frozen=True)
class Statements:
    dialect: Dialect
    table: str
    """The table as SQL."""
    stage: str
    """The staged rows as SQL."""
    shape: Shape
    staged_types: Mapping[str, str]

    def create(self, *, is_updated_later: bool) -> str:
        return f"create table {self.table} ({', '.join(map(self.definition, self.shape.add))})"

    def add_columns(self) -> Iterator[str]:
        return (f"alter table {self.table} add column {self.definition(name)}" for name in self.shape.add)

    def can_retype(self, stored: str, wanted: str) -> bool:
        """Whether a load may change a column's type from one to the other."""
        return True

    def retype(self, name: str, *, keep_values: bool) -> Iterator[str]:
        change = f"alter table {self.table} alter column {self.dialect.quote(name)} type {self.shape.types[name]}"
        yield change if keep_values else f"{change} using cast(null as {self.shape.types[name]})"

    def misfits(self, source: str) -> str:
        """A query for the staged values that would not come back the same from the table's type."""
        value = f"s.{self.dialect.quote(source)}"
        back = self.cast(self.value(source), self.staged_types[source])
        return f"select {value} from {self.stage} as s where {back} <> {value}"

    def delete(self, erase: Erase) -> str:
        literal = self.dialect.literal
        match erase:
            case Deliveries(ids):
                condition = f"{self.column(DELIVERY)} in ({', '.join(map(literal, ids))})"
            case DeliveriesUpTo(last):
                condition = f"{self.column(DELIVERY)} is null or {self.column(DELIVERY)} <= {literal(last)}"
            case Between(column, start, end):
                condition = f"{self.column(column)} >= {literal(start)} and {self.column(column)} < {literal(end)}"
            case _:
                condition = "true"
        return f"delete from {self.table} where {condition}"

    def insert(self) -> str:
        names, values = self._new_row()
        return f"insert into {self.table} ({names}) select {values} from {self.stage} as s"

    def update_known(self, merge: Merge) -> str:
        """An update, not a delete and an insert, so that users' own columns and child rows stay."""
        values, wins = self._update(merge)
        return f"update {self.table} as t set {values} from {self.stage} as s where {self._same_key(merge)}{wins}"

    def insert_unknown(self, merge: Merge) -> str:
        return f"{self.insert()} where not exists (select 1 from {self.table} as t where {self._same_key(merge)})"

    def merge(self, merge: Merge, narrowing: str) -> str:
        """Both of the above as one MERGE. `narrowing` is added to the join's condition."""
        (changes, wins), (names, values) = self._update(merge), self._new_row()
        return (
            f"merge into {self.table} as t using {self.stage} as s on {self._same_key(merge)}{narrowing} "
            f"when matched{wins} then update set {changes} when not matched then insert ({names}) values ({values})"
        )

    def losers(self, merge: Merge, narrowing: str = "") -> str:
        """A query with one row for each staged row that loses to all stored rows with its key."""
        wins = f"max(case when {self._wins(merge.wins_by)} then 1 else 0 end)"
        return f"{self._by_staged_key(merge, narrowing)} having {wins} = 0"

    def winners(self, merge: Merge) -> str:
        """After the merge, a query with one row for each staged row that is in the table."""
        return self._by_staged_key(merge, f" and {self._wins(merge.wins_by)}")

    def repeated_keys(self, merge: Merge) -> str:
        key = ", ".join(map(self.column, merge.key))
        known = " and ".join(f"{self.column(name)} is not null" for name in merge.key)
        return f"select {key}, count(*) as row_count from {self.table} where {known} group by {key} having count(*) > 1"

    def source(self, name: str) -> str:
        """A staged column's own spelling."""
        return next(source for source in self.shape.names if source.lower() == name.lower())

    def key_terms(self, merge: Merge) -> list[tuple[str, str]]:
        """The pairs of a stored and a staged value that are all equal if two rows have the same key."""
        return [(f"t.{self.column(name)}", self.value(name)) for name in merge.key]

    def definition(self, name: str) -> str:
        return f"{self.dialect.quote(name)} {self.shape.types[name]}"

    def column(self, name: str) -> str:
        """The table's column for a staged one."""
        return self.dialect.quote(self.shape.names[self.source(name)])

    def value(self, name: str) -> str:
        """A staged column's value, in the table's type."""
        source = self.source(name)
        value = f"s.{self.dialect.quote(source)}"
        if source not in self.shape.convert:
            return value
        kind = self.shape.types[self.shape.names[source]]
        if self.staged_types[source] == "double precision" and kind.startswith("numeric"):
            value = f"cast({value} as text)"  # PostgreSQL's direct cast keeps only 15 digits
        return self.cast(value, kind)

    def cast(self, value: str, kind: str) -> str:
        return f"cast({value} as {kind})"

    def _same_key(self, merge: Merge) -> str:
        return " and ".join(f"{stored} = {staged}" for stored, staged in self.key_terms(merge))

    def _by_staged_key(self, merge: Merge, narrowing: str) -> str:
        key = ", ".join(staged for _, staged in self.key_terms(merge))
        joined = f"{self.stage} as s join {self.table} as t on {self._same_key(merge)}{narrowing}"
        return f"select 1 as one from {joined} group by {key}"

    def _new_row(self) -> tuple[str, str]:
        return ", ".join(map(self.column, self.shape.names)), ", ".join(map(self.value, self.shape.names))

    def _update(self, merge: Merge) -> tuple[str, str]:
        """The assignments, and the further condition under which a staged row wins."""
        key = {self.source(name) for name in merge.key}
        values = ", ".join(f"{self.column(it)} = {self.value(it)}" for it in self.shape.names if it not in key)
        return values, f" and {self._wins(merge.wins_by)}" if merge.wins_by else ""

    def _wins(self, columns: Sequence[str]) -> str:
        if not columns:
            return "true"
        new, old = self.value(columns[0]), f"t.{self.column(columns[0])}"
        greater = f"{new} > {old} or ({old} is null and {new} is not null)"
        return f"({greater} or (({new} = {old} or ({new} is null and {old} is null)) and {self._wins(columns[1:])}))"
