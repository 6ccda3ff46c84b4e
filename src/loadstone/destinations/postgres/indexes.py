"""The indexes by which a small load finds its rows in a large table. For `Postgres`.

One is built when a load first needs it, so a table that only gets large loads pays nothing. No row depends on an
index, so whatever keeps one away fails no load.
"""

import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress

from loadstone.destinations.postgres.catalog import oid_of
from loadstone.destinations.postgres.interference import INDEX_PREFIX
from loadstone.destinations.postgres.link import PostgresLink
from loadstone.destinations.postgres.locks import LockTimeout
from loadstone.destinations.postgres.reckoning import estimate
from loadstone.destinations.sql.dialect import StatementError, Table
from loadstone.destinations.sql.sightings import SEEN_TO
from loadstone.destinations.sql.site import companion_of
from loadstone.frozen import frozen
from loadstone.ports.keyed_writes import Deleting, Versions
from loadstone.ports.publishing import Publication
from loadstone.ports.writes import Write
from loadstone.sqltext import quote

_LARGE_TABLE = 10_000
_ROWS_PER_LOADED_ROW = 100
"""With fewer, reading them all costs no more than the load's own rows do."""
_FEW_ROWS = 10_000
"""A wrong estimate may have the server compare each of them with each."""


@frozen
class _Index:
    name: str
    columns: list[str]
    is_unique: bool
    is_partial: bool

    @property
    def is_own(self) -> bool:
        return self.name.startswith(INDEX_PREFIX)

    def is_on(self, columns: Sequence[str]) -> bool:
        return {*self.columns[: len(columns)]} == {*columns} or (self.is_unique and {*self.columns} <= {*columns})


class Indexing:
    def __init__(self, link: PostgresLink, publication: Publication, tables: Mapping[str, Table]) -> None:
        self._link = link
        self._missing: list[tuple[Table, Sequence[str]]] = []
        self._needless: list[tuple[Table, str]] = []
        """Those of tables that are to be filled anew, which is quicker without them."""
        self.looked_up: set[Table] = set()
        """For `Link.looked_up`."""
        for name, writes in _writes_by_table(publication).items():
            first, head = writes[0], publication.expected[name].entry.head
            lookups = [*dict.fromkeys(tuple(it.lookup) for it in writes if it.lookup)]
            self._consider(tables[name], writes, lookups, head.columns if head else {})
            if companion := companion_of(tables[name], first, link.dialect):
                ends = isinstance(first, Versions) and first.sighting and first.sighting.tells_of_all_keys
                self._consider(companion, writes, [*lookups, (SEEN_TO,)] if lookups and ends else lookups, None)

    @property
    def is_due(self) -> bool:
        return bool(self._missing or self._needless)

    def carry_out(self) -> None:
        """Building keeps no reader out. Dropping does until the commit, so it comes last, and that must follow."""
        link = self._link
        for table, columns in self._missing:
            name = f"{INDEX_PREFIX}{uuid.uuid4().hex}"
            create = f"create index {quote(name)} on {link.name(table)} ({', '.join(map(quote, columns))})"
            with suppress(LockTimeout, StatementError):
                try:
                    link.locks.alter(table, f"{create}; analyze {link.name(table)}", seconds=0)
                except StatementError:  # as for a key that is too long. An empty one keeps later loads from trying
                    link.locks.alter(table, f"{create} where false", seconds=0)
        for table, name in self._needless:
            with suppress(LockTimeout, StatementError):
                link.locks.alter(table, f"drop index {link.name(Table(table.schema, name))}", seconds=0)

    def _consider(
        self, table: Table, writes: Sequence[Write], lookups: Sequence[Sequence[str]], own: Mapping[str, str] | None
    ) -> None:
        """`own` are the columns that Loadstone made. None stands for all."""
        link, count = self._link, sum(map(_count, writes))
        stored = [*link.columns(table)]
        names = {name.lower(): name for name in stored}
        needed = [[names.get(it.lower(), it) for it in each] for each in lookups]
        if writes[0].reshape:
            unused = (it for it in self._indexes(table) if it.is_own and not any(map(it.is_on, needed)))
            self._needless += [(table, it.name) for it in unused]
            return
        if not stored or any(it not in stored for each in needed for it in each):
            return
        if estimate(link, f"select from {link.name(table)}") < max(_LARGE_TABLE, _ROWS_PER_LOADED_ROW * count):
            return
        indexes = self._indexes(table)
        lacking = [each for each in needed if not any(it.is_on(each) and not it.is_partial for it in indexes)]
        if not lacking and len(writes) == 1 and count <= _FEW_ROWS:
            self.looked_up.add(table)
        lacking = [each for each in lacking if not any(it.is_on(each) and it.is_own for it in indexes)]
        if lacking and (own is None or stored[0] in own) and self._may_index(table):
            self._missing += [(table, each) for each in lacking]

    def _may_index(self, table: Table) -> bool:
        is_allowed = "relkind = 'r' and pg_has_role(relowner, 'usage') and has_schema_privilege(relnamespace, 'create')"
        return bool(self._link.count(f"select 1 from pg_class where oid = {oid_of(table)} and {is_allowed}"))

    def _indexes(self, table: Table) -> list[_Index]:
        found = self._link.query(f"""
            select relname, array(
                select coalesce(attname::text, '') from unnest(indkey) with ordinality as key(number, place)
                left join pg_attribute on (attrelid, attnum) = (indrelid, number)
                where place <= indnkeyatts order by place
            ), indisunique, indpred is not null
            from pg_index join pg_class on pg_class.oid = indexrelid join pg_am on pg_am.oid = relam
            where indrelid = {oid_of(table)} and indisvalid and amname = 'btree'""")
        return [_Index(*row) for row in found.rows]


def _writes_by_table(publication: Publication) -> dict[str, list[Write]]:
    """For the tables whose indexes matter. A mirror's copy has its source's primary key."""
    found: dict[str, list[Write]] = {}
    for it in publication.table_changes:
        is_mirrored = isinstance(it, Write) and (it.new_key or (it.merge and it.merge.is_exact))
        if isinstance(it, Write) and publication.expected[it.table].exists and not is_mirrored:
            found.setdefault(it.table, []).append(it)
    return {name: writes for name, writes in found.items() if any(it.lookup or it.reshape for it in writes)}


def _count(write: Write) -> int:
    return write.rows.count + (write.deletions.count if isinstance(write, Deleting) and write.deletions else 0)
