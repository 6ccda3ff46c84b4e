"""Merges into PostgreSQL in one pass, where a count, an update and an insert take three. For `PostgresLink`."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

from loadstone.destinations.postgres.locks import savepoint
from loadstone.destinations.sql.link import LiveLink
from loadstone.destinations.sql.statements import OUTCOMES, Statements
from loadstone.destinations.sql.steps import Answer, Upsert
from loadstone.ports.writes import Merge
from loadstone.rows import engine
from loadstone.rows.staged import DELIVERY
from loadstone.sqltext import literal, quote

_JOIN_MEMORY = "'32MB'"
"""With the server's default of 4 MB, a large merge is joined in pieces, and each piece writes the same pages again."""
_FOR_A_MERGE = {"jit": "off", "default_statistics_target": "10"}
_INTEGERS = {"smallint", "integer", "bigint"}
_WITHOUT_EQUALITY = {"json", "jsonpath", "xml", "point", "line", "lseg", "box", "path", "polygon", "circle"}
"""They have no `=`, or one that compares areas or is vague."""
_HASHES = {
    **dict.fromkeys(_INTEGERS, "hashint8extended({}, {})"),
    **dict.fromkeys(("date", "timestamp with time zone", "tstzrange"), "hash_array_extended(array[{}], {})"),
    "timestamp with time zone[]": "hash_array_extended({}, {})",
    "timestamp without time zone": "timestamp_hash_extended({}, {})",
}
"""They spare the way through text, which depends on the time zone. A numeric's hash would ignore its sign."""
_HASH_OF_TEXT = 'hashtextextended(cast({} as text) collate "C", {})'
_SIEVED_ROWS = range(30_000, 1_000_000)
"""With fewer staged rows the join fits the processor's cache anyway, and with more the sieve does not fit it."""


class PostgresStatements(Statements):
    def create(self, *, is_updated_later: bool, key: Sequence[str] = ()) -> str:
        """With room on each page, a changed row stays on it, and the table's indexes need no change.

        A key's columns are `not null` from the start, or adding the key would read the table once more.
        """
        required = {self.shape.names[self.source(it)] for it in key}
        columns = (self.definition(it) + (" not null" if it in required else "") for it in self.shape.add)
        plain = f"create table {self.table} ({', '.join(columns)})"
        return f"{plain} with (fillfactor = 85)" if is_updated_later else plain

    def insert_as_it_was(self) -> str:
        names = ", ".join(map(self.column, self.shape.names))
        return f"insert into {self.table} ({names}) overriding system value {self.staged_values()}"

    def drop_key(self) -> Iterator[str]:
        """Its columns may then be null again, as one that the source has lost will be."""
        table = f"{literal(self.table)}::regclass"
        program = f"""
            declare it record;
            begin for it in
                select conname, attname from pg_constraint join pg_attribute on attrelid = conrelid
                where conrelid = {table} and contype = 'p' and attnum = any(conkey)
            loop
                execute format('alter table %s drop constraint if exists %I', {table}, it.conname);
                execute format('alter table %s alter column %I drop not null', {table}, it.attname);
            end loop; end"""
        yield f"do {literal(program)}"

    def add_key(self, key: Sequence[str]) -> Iterator[str]:
        yield f"alter table {self.table} add primary key ({', '.join(map(self.column, key))})"

    def is_same(self, merge: Merge) -> str:
        """In a mirror, 1.0 is not 1.00, and one day is not 24 hours. So the values' bytes are compared."""
        if not merge.is_exact:
            return super().is_same(merge)
        stored, staged = (f"t.{self.column(it)}" for it in self.shape.names), map(self.value, self.shape.names)
        return f"record_image_eq(row({', '.join(stored)}), row({', '.join(staged)}))"

    def _assignments(self, merge: Merge, instead: Mapping[str, str]) -> str:
        """Likewise, an equal key may be spelt otherwise."""
        return super()._assignments(replace(merge, key=[]) if merge.is_exact else merge, instead)

    def hashed_rows(self) -> tuple[str, list[str]]:
        """Each column has a seed of its own, so that two values cannot change places unnoticed."""
        kinds = {it: re.sub(r"\(\d\)", "", self.type_of(it)) for it in self.shape.names}  # as in timestamp(3)
        cells = (
            f"coalesce({_HASHES.get(kinds[it], _HASH_OF_TEXT).format(self.value(it), seed)}, 0)"
            for seed, it in enumerate(self.shape.names, 1)
        )
        return f"{self.stage} as s", [f"hashint8extended({' # '.join(cells)}, 0)"]

    def terms(self, value: str, kind: str) -> list[str]:
        return [f"cast({value} as text)" if kind.removesuffix("[]") in _WITHOUT_EQUALITY else value]


def merge_settings(step: Upsert) -> str:
    """Turns off JIT and takes a small sample of the staged keys, since more of either costs more than it saves."""
    key = ", ".join(quote(step.sql.source(name)) for name in step.merge.key)
    return f"{_tuning(_FOR_A_MERGE, True)}; analyze {step.sql.stage} ({key})"


@contextmanager
def tuned_for(link: LiveLink, step: Upsert) -> Iterator[None]:
    link.execute(merge_settings(step))
    yield
    link.execute(_tuning(_FOR_A_MERGE, False))


def bulk_settings(is_on: bool, *, by_index: bool = False) -> str:
    """With no statistics, the planner may take a million rows for a few, and compare each with each.

    That is a nested loop, and so is a join through an index.
    """
    return _tuning(_FOR_A_MERGE | {"enable_nestloop": "on" if by_index else "off", "enable_mergejoin": "off"}, is_on)


def _tuning(settings: Mapping[str, str], is_on: bool) -> str:
    if not is_on:
        return ";".join(f"set local {name} to default" for name in (*settings, "work_mem"))
    return "".join(f"set local {name} = {value};" for name, value in settings.items()) + (
        f"select set_config('work_mem', {_JOIN_MEMORY}, true) "
        f"where pg_size_bytes(current_setting('work_mem')) < pg_size_bytes({_JOIN_MEMORY})"
    )


def merge_in_one_pass(link: LiveLink, step: Upsert, narrowing: str) -> Answer | None:
    """MERGE gives only one count, so its conditions count each kind of row in a sequence.

    Gives None, having changed nothing, unless each staged row was counted once. One that meets two stored rows is not.
    """
    sql, merge = step.sql, step.merge
    tick = {kind: f"nextval('pg_temp._loadstone_{kind}')" for kind in ("inserted", "marked", *OUTCOMES)}
    # The second `when` is never true.
    if_matched = (
        f"case when ({sql.wins(merge)}) is not true then {tick['superseded']} < 0 "
        f"when case when t.{sql.column(DELIVERY)} is null then {tick['marked']} < 0 end then false "
        f"when {sql.is_same(merge)} then {tick['unchanged']} > 0 else {tick['updated']} > 0 end"
    )
    with suppress(_Miscounted), savepoint(link):
        link.execute(";".join(f"create temporary sequence _loadstone_{kind} cache 1000000" for kind in tick))
        written = link.execute(sql.merge(merge, narrowing, if_matched, f"{tick['inserted']} > 0"))
        [counts] = link.query(f"select {', '.join(f'{each} - 1' for each in tick.values())}").rows
        link.execute(f"drop sequence {', '.join(f'pg_temp._loadstone_{kind}' for kind in tick)}")
        inserted, marked, superseded, unchanged, updated = counts
        if sum(counts) - marked != step.rows.count or written != inserted + unchanged + updated:
            raise _Miscounted
        return Answer(inserted, updated=updated, unchanged=unchanged, superseded=superseded, marked=marked)
    return None


class _Miscounted(Exception):
    pass


def sieve(step: Upsert) -> str:
    """A further join condition that all stored rows with a staged key meet, and few others.

    It tests the low bits of an integer key in a bitmap of the staged keys, which costs far less than a look-up.
    """
    sql, rows = step.sql, step.rows
    key = map(sql.source, step.merge.key)
    whole = (it for it in key if {sql.staged_types[it], sql.shape.types[sql.shape.names[it]]} <= _INTEGERS)
    if rows.count not in _SIEVED_ROWS or not (column := next(whole, None)):
        return ""
    mask = 2 ** (8 * rows.count).bit_length() - 1
    with engine.session() as session:
        # The two databases count a byte's bits from opposite ends.
        marks = f"bitstring_agg(xor(cast({quote(column)} as bigint) & {mask}, 7), 0, {mask})"
        bits = engine.value_of(session, f"select hex(cast({marks} as blob)) from ({rows.sql})")
    place = f"t.{quote(sql.shape.names[column])} & {mask}"
    return f" and get_bit(bytea '\\x{bits}', {place}) <> 0"  # not `= 1`, which the planner takes to be rarely true
