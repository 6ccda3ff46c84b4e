"""The SQL that moves staged rows (`s`) into a table (`t`), for `compiler` and the links.

It is plain enough for most databases. One that needs another spelling overrides a public method.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import ClassVar

from loadstone.destinations.sql.expressions import Expressions
from loadstone.frozen import frozen
from loadstone.ledger.journal import WAS_THERE, WERE_NULL
from loadstone.ports.writes import Erase, Merge, TakenBack
from loadstone.rows.staged import DELIVERY

OUTCOMES = ("superseded", "unchanged", "updated")
"""What can become of a staged row whose key is stored. Queries give the index."""
_SUMMED_DIGITS = 16
"""Of a row's MD5. Each is summed by itself, as databases have no common way to read them as one number."""


@frozen
class Statements(Expressions):
    intersect: ClassVar[str] = "intersect"

    def create(self, *, is_updated_later: bool, key: Sequence[str] = ()) -> str:
        """`key` is what `add_key` will be given once the table is filled."""
        return f"create table {self.table} ({', '.join(map(self.definition, self.shape.add))})"

    def add_columns(self) -> Iterator[str]:
        return (f"alter table {self.table} add column {self.definition(name)}" for name in self.shape.add)

    def drop_key(self) -> Iterator[str]:
        """Takes away the table's primary key, if it has one. A database that enforces none needs no statement."""
        return iter(())

    def add_key(self, key: Sequence[str]) -> Iterator[str]:
        return iter(())

    def can_retype(self, stored: str, wanted: str) -> bool:
        """Whether a load may change a column's type from one to the other."""
        return True

    def retype(self, name: str, *, keep_values: bool) -> Iterator[str]:
        change = f"alter table {self.table} alter column {self.dialect.quote(name)} type {self.shape.types[name]}"
        yield change if keep_values else f"{change} using cast(null as {self.shape.types[name]})"

    def misfits(self, source: str) -> str:
        """A query for the staged values that would not come back the same from the table's type."""
        value = f"s.{self.dialect.quote(source)}"
        if self._is_quotient_for_float(source):
            # No float holds a third, and whoever has such a column asks for the nearest. It must keep the cents.
            back = self.cast(self.cast(self.value(source), self.dialect.text_type), self.staged_types[source])
            return f"select {value} from {self.stage} as s where abs({back} - {value}) >= 0.005"
        back = self.cast(self.value(source), self.staged_types[source])
        return f"select {value} from {self.stage} as s where {back} <> {value}"

    def delete(self, erase: Erase, merge: Merge | None) -> str:
        alias = " as t" if isinstance(erase, TakenBack) and self.t == "t" else ""
        return f"delete from {self.table}{alias} where {self.is_erased(erase, merge)}"

    def delete_where(self, condition: Callable[["Statements"], str]) -> str:
        return f"delete from {self.table} as t where {condition(self)}"

    def erased(self, erase: Erase, merge: Merge | None, columns: Sequence[str] = ()) -> str:
        """A query for the rows that `delete` deletes."""
        values = ", ".join(map(self.column, columns)) or "t.*"
        return f"select {values} from {self.table} as t where {self.is_erased(erase, merge)}"

    def doubtful(self, erase: TakenBack, merge: Merge) -> str:
        """A query for the keys that are taken back, unless it is sure that no other delivery had a row for them."""
        keys, rivals, tag = self.erased(erase, merge, merge.key), erase.rivals, f"r.{self.column(DELIVERY)}"
        if not rivals or rivals.rows is None:
            return keys
        theirs = f"{tag} not in ({self._list([*erase.ids, *rivals.others])})"
        theirs += f" and {tag} < {self.dialect.literal(rivals.before)}" if rivals.before else ""
        return f"{keys} and (select count(*) from {self.table} as r where {theirs}) < {rivals.rows}"

    def twins(self, columns: Sequence[str], known_deliveries: Collection[str]) -> str:
        """A query for the staged rows that equal, in these columns, a stored row of no known delivery."""
        pairs = [[self._trimmed(name, it) for it in self._comparable(name)] for name in columns]
        tag = f"t.{self.column(DELIVERY)}"
        staged = ", ".join(f"{new} as {self.column(name)}" for name, (_, new) in zip(columns, pairs, strict=True))
        foreign = f"{tag} is null or {tag} not in ({self._list(known_deliveries)})" if known_deliveries else "true"
        stored = f"select {', '.join(old for old, _ in pairs)} from {self.table} as t where {foreign}"
        return f"select {staged} from {self.stage} as s {self.intersect} {stored}"

    def maybe_stored_trimmed(self, merge: Merge) -> str:
        """A query for the staged keys that the table lacks, unless it is sure that it lacks their trimmed form too."""
        key = ", ".join(f"{self.value(name)} as {self.column(name)}" for name in merge.key)
        new = f"select {key} from {self.stage} as s where not {self.is_stored(merge)}"
        if merge.spacing == "hidden":
            return new
        # A stored key that the source still gives is that row's own.
        unclaimed = f"select * from {self.table} as t where not {self.is_staged(merge)}"
        same = " and ".join(f"o.{self.column(it)} = {self._trimmed(it, f'n.{self.column(it)}')}" for it in merge.key)
        return f"select n.* from ({new}) as n join ({unclaimed}) as o on {same}"

    def maybe_respelt(self, merge: Merge) -> str:
        """A query for the stored keys that no staged row has, if some staged keys are new."""
        key = ", ".join(f"t.{self.column(name)}" for name in merge.key)
        new = f"select count(*) from ({self.unknown(merge)}) as n"
        return f"select {key} from {self.table} as t where not {self.is_staged(merge)} and ({new}) > 0"

    def new_keys(self, merge: Merge, *, only_lookalikes: bool) -> str:
        """A query for the staged keys that the table lacks."""
        key = ", ".join(f"{self.value(name)} as {self.column(name)}" for name in merge.key)
        new = f"select distinct {key} from {self.stage} as s where not {self.is_stored(merge)}"
        if not only_lookalikes:
            return new
        same = " and ".join(f"{self._folded(it, 'o')} = {self._folded(it, 'n')}" for it in merge.key)
        doubts = [same, *filter(None, map(self._is_unrecognisable, merge.key))]
        doubted = " or ".join(f"exists (select 1 from {self.table} as o where {it})" for it in doubts)
        return f"select n.* from ({new}) as n where {doubted}"

    def insert(self) -> str:
        names, values = self._new_row()
        return f"insert into {self.table} ({names}) select {values} from {self.stage} as s"

    def insert_as_it_was(self) -> str:
        """Also into columns that number rows by themselves."""
        return self.insert()

    def overwritten(self, merge: Merge, narrowing: str = "") -> str:
        """A query for what a merge will change: each key and its stored values, and then `overwritten_flags`.

        Unless the merge is exact, it leaves out the values that stay, which are most. `as_they_were` puts them back.
        """
        others, first = self._values(merge), f"t.{self.column(merge.key[0])}"
        values = {it: f"t.{self.column(it)}" if it in others else self.value(it) for it in self.shape.names}
        flags = [f"{first} is not null as {WAS_THERE}"]
        if not merge.is_exact:
            filled = {it: f"{values[it]} is null and {self.value(it)} is not null" for it in others}
            is_any = f"{first} is not null and ({' or '.join(filled.values()) or 'false'})"
            places = " || ".join(f"case when {filled[it]} then {self._place(it)} else '' end" for it in others) or "''"
            flags.append(f"case when {is_any} then {places} end as {WERE_NULL}")
            values |= {it: f"case when {self._are_equal(it)} then null else {values[it]} end" for it in others}
        named = ", ".join([*(f"{value} as {self.column(it)}" for it, value in values.items()), *flags])
        pairs = f"{self.stage} as s left join {self.table} as t on {self.same_key(merge)}{narrowing}"
        return f"select {named} from {pairs} where {first} is null or ({self.is_outdated(merge)})"

    def overwritten_flags(self, merge: Merge) -> dict[str, str]:
        flags = {WAS_THERE: self.dialect.type_of("BOOLEAN")}
        return flags if merge.is_exact else flags | {WERE_NULL: self.dialect.text_type}

    def as_they_were(self, merge: Merge) -> str:
        """With `overwritten` rows as the table and the merged ones as the stage: a query for the whole former rows."""
        values = (
            f"case when t.{WERE_NULL} like '%' || {self._place(it)} || '%' then null "
            f"else coalesce(t.{self.column(it)}, {self.value(it)}) end as {self.column(it)}"
            for it in self.shape.names
        )
        return f"select {', '.join(values)} {self.matched(merge)}"

    def overwriting(self, merge: Merge) -> str:
        """A query for the staged rows that a merge will write."""
        stays = (
            f"select 1 from {self.table} as t where {self.same_key(merge)} and ({self.is_outdated(merge)}) is not true"
        )
        return f"{self.staged_values()} where not exists ({stays})"

    def staged_values(self) -> str:
        """A query for the staged rows, with the table's names and types."""
        values = ", ".join(f"{self.value(name)} as {self.column(name)}" for name in self.shape.names)
        return f"select {values} from {self.stage} as s"

    def digest(self) -> str:
        """A query for a text that stands for the staged rows in any order, as `digest`. It starts with their number."""
        total = self.cast("count(*)", self.dialect.text_type)
        rows, terms = self.hashed_rows()
        sums = (self.cast(f"coalesce(sum({it}), 0)", self.dialect.text_type) for it in terms)
        digest = " || ' ' || ".join([total, *sums])
        return f"select {digest} as digest from {rows}"

    def hashed_rows(self) -> tuple[str, list[str]]:
        """What follows `from` for the staged rows, and numbers of each that change with any of its values."""
        # Each value is hashed by itself first, as a row's may together be longer than a text can be.
        texts = (self.as_text(self.value(it), self.type_of(it)) for it in self.shape.names)
        cells = " || ".join(f"coalesce(md5('+' || {it}), md5(''))" for it in texts)
        hashes = f"select md5({cells}) as hashed from {self.stage} as s"
        return f"({hashes}) as h", [f"ascii(substring(hashed, {at + 1}, 1))" for at in range(_SUMMED_DIGITS)]

    def update_known(self, merge: Merge, narrowing: str = "", instead: Mapping[str, str] | None = None) -> str:
        """An update, not a delete and an insert, so that users' own columns and child rows stay."""
        condition = f"{self.same_key(merge)} and {self.wins(merge)}{narrowing}"
        condition += f" and ({self.is_same(merge)}) is not true" if merge.is_exact else ""
        values = self._assignments(merge, instead or {})
        return f"update {self.table} as t set {values} from {self.stage} as s where {condition}"

    def insert_unknown(self, merge: Merge) -> str:
        return f"{self.insert()} where not {self.is_stored(merge)}"

    def unknown(self, merge: Merge) -> str:
        """A query for the staged rows whose key the table lacks."""
        return f"select 1 as one from {self.stage} as s where not {self.is_stored(merge)}"

    def merge(self, merge: Merge, narrowing: str, if_matched: str, if_unknown: str) -> str:
        """The update and the insert as one MERGE. `narrowing` is added to the join's condition."""
        names, values = self._new_row()
        return (
            f"merge into {self.table} as t using {self.stage} as s on {self.same_key(merge)}{narrowing} "
            f"when matched and {if_matched} then update set {self._assignments(merge, {})} "
            f"when not matched and {if_unknown} then insert ({names}) values ({values})"
        )

    def outcomes(self, merge: Merge) -> str:
        """Before the merge, a query with a row for each staged row whose key is stored. Its `outcome` is in `OUTCOMES`.

        It `is_marked` if it gives a stored row its missing `_delivery`. A user may have put one key on two stored rows,
        and the staged row still counts once.
        """
        rank = f"case when {self.wins(merge)} then case when {self.is_same(merge)} then 1 else 2 end else 0 end"
        key = ", ".join(term for it in merge.key for term in self.terms(self.value(it), self.type_of(it)))
        lacks_mark = "false" if merge.is_exact else f"t.{self.column(DELIVERY)} is null and {self.wins(merge)}"
        is_marked = f"max(case when {lacks_mark} then 1 else 0 end)"
        return f"select max({rank}) as outcome, {is_marked} as is_marked {self.matched(merge)} group by {key}"

    def matched(self, merge: Merge) -> str:
        """The end of a query for the pairs of a staged and a stored row with the same key."""
        return f"from {self.stage} as s join {self.table} as t on {self.same_key(merge)}"

    def lacking(self, columns: Sequence[str]) -> str:
        """A query for the stored rows that have no value in one of the columns."""
        return f"select * from {self.table} where {' or '.join(f'{self.column(name)} is null' for name in columns)}"

    def repeated_keys(self, merge: Merge) -> str:
        key = ", ".join(map(self.column, merge.key))
        known = " and ".join(f"{self.column(name)} is not null" for name in merge.key)
        return f"select {key}, count(*) as row_count from {self.table} where {known} group by {key} having count(*) > 1"

    def definition(self, name: str) -> str:
        return f"{self.dialect.quote(name)} {self.shape.types[name]}"

    def _is_unrecognisable(self, name: str) -> str | None:
        """A condition on a stored row `o`: staged values of another type may stand for it, and look nothing like it."""
        kind = self.staged_types[source := self.source(name)].lower()
        if source not in self.shape.convert or self.is_text(kind) or "int" in kind:
            return None
        is_date_as_text = kind == "date" and self.is_text(self.type_of(name))
        return f"o.{self.column(name)} not like '____-__-__'" if is_date_as_text else "true"

    def _folded(self, name: str, alias: str) -> str:
        """A row's value without its case, spacing, dashes, commas, leading zeros and a last `.0`."""
        value = f"{alias}.{self.column(name)}"
        if not self.is_text(self.type_of(name)):
            return value
        value = f"lower({self._trimmed(name, value)}) || '|'"
        for mark in (".00|", ".0|", "|", " ", "-", ","):
            value = f"replace({value}, '{mark}', '')"
        return f"ltrim({value}, '0')"

    def _new_row(self) -> tuple[str, str]:
        return ", ".join(map(self.column, self.shape.names)), ", ".join(map(self.value, self.shape.names))

    def _assignments(self, merge: Merge, instead: Mapping[str, str]) -> str:
        names = self._values(merge) or merge.key  # a table may be all key, and SQL needs one assignment
        return ", ".join(f"{self.column(it)} = {instead.get(it) or self.value(it)}" for it in names)

    def _place(self, name: str) -> str:
        return f"'<{[*self.shape.names].index(name)}>'"
