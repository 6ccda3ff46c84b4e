"""What PostgreSQL's catalog says of a mirror's tables, in a few queries for all of them."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import psycopg
from psycopg.rows import namedtuple_row

from loadstone.errors import Problem
from loadstone.mirror.snapshot import SourceColumn, SourceTable, is_taken
from loadstone.mirror.uses import Place, Use, Uses, View
from loadstone.spec.mirror import Mirror
from loadstone.sqltext import quote

_FIRST_OWN_OID = 10_000
"""Types below it are built in, and the same on every server."""
_RELATIONS = """
    select c.oid, nspname::text, relname::text, relkind::text, relispopulated,
        has_schema_privilege(n.oid, 'usage') and has_any_column_privilege(c.oid, 'select'),
        has_table_privilege(c.oid, 'select'),
        not (relispartition or relkind = 'f' or c.oid in (
            select objid from pg_catalog.pg_depend where classid = 'pg_class'::regclass and deptype = 'e'))
    from pg_catalog.pg_class as c join pg_catalog.pg_namespace as n on n.oid = relnamespace
    where relkind in ('r', 'p', 'v', 'm', 'f') and nspname !~ '^pg_' and nspname <> 'information_schema'
    order by 2, 3
"""
# A rewrite, a truncation and a refresh each give a table a new file. Only the heap (2) is known to keep xmin.
_STORAGE = """
    with recursive family(top, id) as (
        select id, id from unnest(%s::oid[]) as id
        union select top, inhrelid from family join pg_catalog.pg_inherits on inhparent = id
    )
    select top as id, string_agg(id || ':' || relfilenode, ' ' order by id) as files, count(*) as members,
        bool_and(relkind in ('r', 'p', 'm') and relam in (0, 2)) as has_xmin, row_security_active(top) as has_policies,
        bool_or(relpersistence = 'u') and pg_is_in_recovery() as is_not_replicated,
        sum(case when has_table_privilege(top, 'select') then pg_relation_size(id) end)::bigint as size,
        exists (select from pg_catalog.pg_inherits where inhrelid = top) as has_parent,
        (select conkey from pg_catalog.pg_constraint where conrelid = top and contype = 'p') as key
    from family join pg_catalog.pg_class on oid = id group by top
"""
_COLUMNS = """
    select attrelid as id, attname::text as name, attnum as number, atttypid as type,
        format_type(atttypid, atttypmod) as spelt, attgenerated = 'v' as is_virtual,
        has_column_privilege(attrelid, attnum, 'select') as is_readable
    from pg_catalog.pg_attribute where attrelid = any(%s::oid[]) and attnum > 0 and not attisdropped order by attnum
"""
_TYPES = """
    with recursive used(id) as (
        select unnest(%s::oid[])
        union select unnest(array[typbasetype, typelem]) from used join pg_catalog.pg_type on oid = id
    )
    select id, typname::text as name, typtype::text as kind, typsend <> 0 as has_binary_form,
        typbasetype as base, format_type(typbasetype, typtypmod) as base_spelt,
        case when typlen = -1 then typelem else 0::oid end as element,
        (select string_agg(e.oid || enumlabel, ' ' order by e.oid) from pg_catalog.pg_enum as e where enumtypid = id)
            as labels
    from used join pg_catalog.pg_type on oid = id
"""
# Column 0 stands for any. pg_depend leaves out a whole row, as in to_json(t), and what a function's body reads.
# Some functions run a query that they get as text, and one that claims to be immutable may still read a table.
_USES = f"""
    with table_words as (
        select substring(lower(relname) from '\\w+') from pg_catalog.pg_class
        where oid >= {_FIRST_OWN_OID} and relkind in ('r', 'p', 'v', 'm', 'f')
    ), readers as (
        select oid from pg_catalog.pg_proc
        where proname ~ '^(crosstab|connectby|dblink|ts_stat$|(query|table|cursor|schema|database)_to_xml)'
            or prolang not in (select oid from pg_catalog.pg_language where lanname in ('c', 'internal'))
            and oid >= {_FIRST_OWN_OID} and (
                provolatile <> 'i' or prosrc ~* '\\mexecute\\M'
                or prosrc ~* '\\m(from|table)\\M' and exists (
                    select from regexp_split_to_table(lower(prosrc), '\\W+') as word where word in (table table_words))
                or oid in (
                    select objid from pg_catalog.pg_depend
                    where classid = 'pg_proc'::regclass and refclassid = 'pg_class'::regclass))
    ), views as (
        select oid, ev_class as id, ev_action::text as tree, ev_action::text ~ ':varattno 0 ' as takes_rows
        from pg_catalog.pg_rewrite where ev_type = '1' and ev_class >= {_FIRST_OWN_OID}
    ), numbered(id, number, of_id, of_number) as (
        select id, 0, refobjid, case when takes_rows then 0 else refobjsubid end from views
        join pg_catalog.pg_depend on classid = 'pg_rewrite'::regclass and objid = views.oid
        where refclassid = 'pg_class'::regclass and refobjid <> id and (takes_rows or refobjsubid > 0)
        union select id, 0, 0, 0 from views, regexp_matches(tree, 'funcid (\\d+)', 'g') as called
        where called[1]::oid in (select oid from readers)
        union select adrelid, adnum, adrelid, refobjsubid from pg_catalog.pg_attrdef as a join pg_catalog.pg_depend
            on refclassid = 'pg_class'::regclass and refobjid = adrelid and refobjsubid not in (0, adnum)
            and (classid::regclass::text, objid, objsubid) in (('pg_attrdef', a.oid, 0), ('pg_class', adrelid, adnum))
    ), named(id, name, of_id, of_name) as (
        select id, coalesce(a.attname::text, ''), of_id, coalesce(b.attname::text, '') from numbered
        left join pg_catalog.pg_attribute as a on (a.attrelid, a.attnum) = (id, number)
        left join pg_catalog.pg_attribute as b on (b.attrelid, b.attnum) = (of_id, of_number)
        union all select inhparent, null, inhrelid, null from pg_catalog.pg_inherits
        union all select inhrelid, null, inhparent, null from pg_catalog.pg_inherits
    ), places as (
        select c.oid, nspname::text, relname::text
        from pg_catalog.pg_class as c join pg_catalog.pg_namespace as n on n.oid = relnamespace
        union all select 0, '', ''
    )
    select a.nspname, a.relname, name, b.nspname, b.relname, of_name
    from named join places as a on a.oid = id join places as b on b.oid = of_id
"""
"""A table and those that inherit from it show the same rows."""
_VIEW = """
    select pg_get_viewdef(c.oid), array(
        select attname::text from pg_catalog.pg_attribute where attrelid = c.oid and attnum > 0 order by attnum)
    from pg_catalog.pg_class as c join pg_catalog.pg_namespace as n on n.oid = relnamespace
    where nspname = %s and relname = %s and relkind in ('v', 'm')
"""


class Relation(NamedTuple):
    id: int
    schema: str
    name: str
    kind: str
    is_populated: bool
    is_readable: bool
    is_wholly_readable: bool

    @property
    def sql(self) -> str:
        return f"{quote(self.schema)}.{quote(self.name)}"


def relations(session: psycopg.Connection[Any], mirror: Mirror) -> list[Relation]:
    """Those that the mirror takes. A partition, a foreign table and an extension's table must be named in full."""
    found = session.execute(_RELATIONS).fetchall()
    return [Relation(*it[:-1]) for it in found if is_taken(mirror, it[1], it[2], by_pattern=it[-1])]


def described(session: psycopg.Connection[Any], taken: Sequence[Relation]) -> list[SourceTable]:
    cursor, ids = session.cursor(row_factory=namedtuple_row), [it.id for it in taken]
    storage: dict[int, Any] = {it[0]: it for it in cursor.execute(_STORAGE, [ids])}
    columns: list[Any] = cursor.execute(_COLUMNS, [ids]).fetchall()
    types = {it[0]: it for it in cursor.execute(_TYPES, [[*{it.type for it in columns}]])}
    tables = {it.id: _table(it, storage[it.id]) for it in taken}
    names = {(it.id, it.number): it.name for it in columns}
    for it in columns:
        own_type, version = _carried(types, it.type, it.spelt)
        version = None if version is None or it.is_virtual else f"{it.number} {it.type} {it.spelt} {version}"
        tables[it.id].columns[it.name] = SourceColumn(it.is_readable, own_type, own_type != it.spelt, version)
    for each in taken:
        # A parent's key does not hold for the tables that inherit from it, whose rows it shows too.
        if each.kind == "p" or storage[each.id].members == 1:
            tables[each.id].key = [names[each.id, number] for number in storage[each.id].key or ()]
    return [*tables.values()]


def uses(session: psycopg.Connection[Any]) -> Uses:
    def view_at(place: Place) -> View | None:
        return next((View(sql, columns, "postgres") for sql, columns in session.execute(_VIEW, place) if sql), None)

    return Uses([Use(*it) for it in session.execute(_USES)], view_at)


def _table(relation: Relation, storage: Any) -> SourceTable:
    table = SourceTable(relation.schema, relation.name, has_policies=storage.has_policies)
    table.is_borrowed = relation.kind in "vm" or storage.has_parent
    if not relation.is_readable:
        table.obstacle = Problem("may not be read", "Grant the connection's user SELECT on it and USAGE on its schema")
    elif not relation.is_populated:
        table.obstacle = Problem("is a materialized view that was never filled", "Refresh it")
    elif storage.is_not_replicated:
        table.obstacle = Problem("is unlogged, so a standby does not have its rows", "Connect to the primary")
    if storage.has_xmin and relation.is_wholly_readable and not storage.has_policies:
        table.version, table.size = storage.files, storage.size or 0
    return table


def _carried(types: Mapping[int, Any], oid: int, spelt: str) -> tuple[str, str | None]:
    """The type that a column has in a copy, and what its values depend on beside the row. None if that is unknown."""
    own = types[oid]
    if own.kind == "d":
        return _carried(types, own.base, own.base_spelt)
    if own.element:
        inner, version = _carried(types, own.element, element := spelt.removesuffix("[]"))
        is_kept = oid < _FIRST_OWN_OID and inner == element
        return spelt if is_kept else f"{inner.removesuffix('[]')}[]", version
    # Such a value is a number that stands for a name in this server's catalog.
    names_an_object = own.name.startswith(("reg", "pg_")) and own.name != "pg_lsn"
    if oid < _FIRST_OWN_OID and own.kind in "brm" and own.has_binary_form and not names_an_object:
        return spelt, ""
    is_an_extensions = own.kind == "b" and oid >= _FIRST_OWN_OID
    return "text", "" if is_an_extensions else own.labels
