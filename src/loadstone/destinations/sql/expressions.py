"""The values and conditions of which `statements` are made, over staged rows (`s`) and a table's (`t`)."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Self

from loadstone import sqltext
from loadstone.destinations.sql.dialect import Dialect
from loadstone.destinations.sql.shape import Shape
from loadstone.frozen import frozen
from loadstone.ports.writes import Between, Deliveries, DeliveriesUpTo, Erase, Merge, TakenBack
from loadstone.rows.quotients import QUOTIENT
from loadstone.rows.staged import DELIVERY


@frozen
class Expressions:
    dialect: Dialect
    table: str
    """The table as SQL."""
    stage: str
    """The staged rows as SQL."""
    shape: Shape
    staged_types: Mapping[str, str]
    t: str = "t"
    """How a condition names the table."""

    @property
    def types(self) -> dict[str, str]:
        """Those of the table's columns that the stage has."""
        return {self.shape.names[name]: self.type_of(name) for name in self.shape.names}

    def source(self, name: str) -> str:
        """A staged column's own spelling."""
        return next(source for source in self.shape.names if source.lower() == name.lower())

    def type_of(self, name: str) -> str:
        """The table's type for a staged column."""
        return self.shape.types[self.shape.names[self.source(name)]]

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
        elif self._is_quotient_for_float(source):
            value = self.cast(value, self.dialect.text_type)  # DuckDB's direct cast can miss the nearest float
        return self.cast(value, kind)

    def beside(self, stage: str, types: Mapping[str, str]) -> Self:
        """For another stage, with some of these columns."""
        names = {it: self.shape.names[self.source(it)] for it in types}
        convert = [it for it in types if types[it] != self.type_of(it)]
        return replace(self, stage=stage, shape=replace(self.shape, names=names, convert=convert), staged_types=types)

    def is_text(self, kind: str) -> bool:
        return kind.lower().startswith(("text", "char", "varchar", "string"))

    def cast(self, value: str, kind: str) -> str:
        return f"cast({value} as {kind})"

    def as_text(self, value: str, kind: str) -> str:
        """A value of any type, so that no other value of that type gives the same."""
        return self.cast(value, self.dialect.text_type)

    def from_text(self, value: str, kind: str) -> str:
        return self.cast(value, kind)

    def fingerprint(self, columns: Sequence[str]) -> str:
        """A digest of a stored row's values in some columns."""
        texts = (self.as_text(f"{self.t}.{self.column(it)}", self.type_of(it)) for it in columns)
        cells = (f"coalesce({self.cast(f'length({it})', self.dialect.text_type)} || ':' || {it}, '-')" for it in texts)
        return f"md5({' || '.join(cells)})"

    def total(self, value: str, kind: str, rows: str) -> str:
        """The sum of a column of numbers, as text. It is null where so many `rows` could overflow it."""
        double, wide = self.dialect.type_of("DOUBLE"), re.fullmatch(r"\w+\((?:29|3\d), ?(\d+)\)", kind)
        size = f"abs({self.cast(value, double)})"
        if wide:
            is_too_large = f"{size} * {rows} >= 9e{37 - int(wide[1])}"
        elif kind == double:
            is_too_large = f"{size} between 1e290 and 1.7976931348623157e308"
        else:
            return self.cast(f"sum({self.summand(value, kind)})", self.dialect.text_type)
        total = self.cast(f"sum(case when {is_too_large} then null else {value} end)", self.dialect.text_type)
        return f"case when count(case when {is_too_large} then 1 end) = 0 then {total} end"

    def summand(self, value: str, kind: str) -> str:
        """A number in a type that has room for a sum of many."""
        return self.cast(value, self.dialect.type_of("DOUBLE")) if kind == self.dialect.type_of("FLOAT") else value

    def terms(self, value: str, kind: str) -> list[str]:
        """What must all be equal for two values of a type to be so."""
        return [value]

    def equal(self, one: str, other: str, kind: str) -> str:
        pairs = zip(self.terms(one, kind), self.terms(other, kind), strict=True)
        return " and ".join(f"{left} = {right}" for left, right in pairs)

    def alike(self, one: str, other: str, kind: str) -> str:
        """As `equal`, but two nulls are alike."""
        return f"({self.equal(one, other, kind)} or ({one} is null and {other} is null))"

    def same_key(self, merge: Merge) -> str:
        pairs = ((f"{self.t}.{self.column(it)}", self.value(it), self.type_of(it)) for it in merge.key)
        return " and ".join(self.equal(*each) for each in pairs)

    def same_as(self, alias: str, own: Sequence[str], other: "Expressions", theirs: Sequence[str]) -> str:
        """Whether some columns of a stored row equal those of a row `alias`, which has the columns of another table."""
        return " and ".join(
            self.equal(f"{self.t}.{self.column(mine)}", f"{alias}.{other.column(its)}", self.type_of(mine))
            for mine, its in zip(own, theirs, strict=True)
        )

    def is_in(self, rows: str, key: Sequence[str], like: "Expressions", theirs: Sequence[str] | None = None) -> str:
        """Whether a stored row's key is in some rows, whose columns are named as those of another table."""
        return f"exists (select 1 from {rows} as o where {self.same_as('o', key, like, theirs or key)})"

    def is_staged(self, merge: Merge) -> str:
        """Whether a staged row has a stored row's key."""
        return f"exists (select 1 from {self.stage} as s where {self.same_key(merge)})"

    def is_beaten(self, merge: Merge) -> str:
        """Whether a staged row takes a stored row's place."""
        return f"exists (select 1 from {self.stage} as s where {self.same_key(merge)} and {self.wins(merge)})"

    def is_stored(self, merge: Merge) -> str:
        """Whether the table has a staged row's key."""
        return f"exists (select 1 from {self.table} as t where {self.same_key(merge)})"

    def wins(self, merge: Merge) -> str:
        """Whether the staged row takes the stored one's place."""
        return self._wins(merge.wins_by)

    def is_same(self, merge: Merge) -> str:
        """Whether the two rows differ in nothing but `_delivery`."""
        compared = (it for it in self._values(merge) if it != DELIVERY or merge.is_exact)
        return " and ".join(map(self._are_equal, compared)) or "true"

    def is_outdated(self, merge: Merge) -> str:
        """Whether the stored row is not yet what the staged one makes it."""
        tag = f" and {self._are_equal(DELIVERY)}" if merge.ranks_by_delivery else ""
        return f"{self.wins(merge)} and ({self.is_same(merge)}{tag}) is not true"

    def is_erased(self, erase: Erase, merge: Merge | None = None) -> str:
        literal = self.dialect.literal
        match erase:
            case Deliveries(ids):
                return f"{self.column(DELIVERY)} in ({self._list(ids)})"
            case DeliveriesUpTo(last):
                return f"{self.column(DELIVERY)} is null or {self.column(DELIVERY)} <= {literal(last)}"
            case Between(column, start, end):
                return f"{self.column(column)} >= {literal(start)} and {self.column(column)} < {literal(end)}"
            case TakenBack(ids):
                assert merge
                by_value = replace(merge, wins_by=[name for name in merge.wins_by if name != DELIVERY])
                return f"{self.t}.{self.column(DELIVERY)} in ({self._list(ids)}) and not {self.is_beaten(by_value)}"
        return "true"

    def _is_quotient_for_float(self, source: str) -> bool:
        stored, staged, type_of = (
            self.shape.types[self.shape.names[source]],
            self.staged_types[source],
            self.dialect.type_of,
        )
        return (staged, stored) == (type_of(QUOTIENT), type_of("DOUBLE"))

    def _list(self, texts: Collection[str]) -> str:
        return ", ".join(map(self.dialect.literal, texts))

    def _comparable(self, name: str) -> tuple[str, str]:
        """A stored and a staged value. A type of the user's may have no `=`, as PostgreSQL's json has none."""
        old, new = f"t.{self.column(name)}", self.value(name)
        if name not in self.shape.convert:
            return old, new
        return self.cast(old, self.dialect.text_type), self.cast(new, self.dialect.text_type)

    def _trimmed(self, name: str, value: str) -> str:
        """A value of this column, as a contract would have trimmed it."""
        if not self.is_text(self.type_of(name)):
            return value
        return f"nullif({sqltext.trimmed(value, spell=self.dialect.literal)}, '')"

    def _are_equal(self, name: str) -> str:
        return self.alike(*self._comparable(name), "" if name in self.shape.convert else self.type_of(name))

    def _values(self, merge: Merge) -> list[str]:
        """The staged columns beside the key."""
        key = {self.source(name) for name in merge.key}
        return [name for name in self.shape.names if name not in key]

    def _wins(self, columns: Sequence[str]) -> str:
        if not columns:
            return "true"
        new, old = self.value(columns[0]), f"{self.t}.{self.column(columns[0])}"
        greater = f"{new} > {old} or ({old} is null and {new} is not null)"
        return f"({greater} or (({new} = {old} or ({new} is null and {old} is null)) and {self._wins(columns[1:])}))"
