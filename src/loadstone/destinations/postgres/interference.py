"""Fails a load whose rows a trigger, a rule or a row policy has kept or dropped. For `PostgresLink`.

A statement's own count does not show that, so a table that has any of them is looked at after each change.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

from loadstone.destinations.postgres.locks import savepoint
from loadstone.destinations.sql import steps
from loadstone.destinations.sql.dialect import StatementError, Table
from loadstone.destinations.sql.link import LiveLink
from loadstone.errors import Failed, counted
from loadstone.frozen import frozen
from loadstone.rows.staged import DELIVERY
from loadstone.sqltext import literal

INDEX_PREFIX = "_loadstone_index_"
_PROBE = literal("probe")
_COMMANDS = {"r": "select", "w": "update", "d": "delete"}


@frozen
class Surroundings:
    hooks: list[str]
    """The triggers and rules of a table and its partitions, in words."""
    is_plain: bool
    """Whether it is a table of this server's, and no view or foreign table."""
    has_policies: bool
    """Whether row security applies to this user."""
    lacks_identity: bool
    """Whether it is published for logical replication, which refuses updates and deletes as the table has no key."""
    own_indexes: list[str]
    """Those that Loadstone has built, as SQL."""

    @classmethod
    def of(cls, link: LiveLink, table: str) -> "Surroundings":
        [row] = link.query(f"""
            with recursive family(id) as (
                select {literal(table)}::regclass::oid
                union select inhrelid from pg_inherits, family where inhparent = id
            )
            select array(
                select 'the trigger ' || tgname from pg_trigger, family
                where tgrelid = id and not tgisinternal and tgenabled <> 'D'
                union select 'the rule ' || rulename from pg_rewrite, family where ev_class = id
            ),
            relkind in ('r', 'p'),
            row_security_active(oid),
            case when relkind = 'r' and relreplident = 'd' and exists (select from pg_publication) then
                not exists (select from pg_index where indrelid = pg_class.oid and indisprimary) and exists (
                    select from pg_publication_tables join pg_publication using (pubname), pg_namespace
                    where pg_namespace.oid = relnamespace and (schemaname, tablename) = (nspname, relname)
                    and (pubupdate or pubdelete)
                )
            else false end,
            array(
                select indexrelid::regclass::text from pg_index join pg_class as it on it.oid = indexrelid
                where indrelid = pg_class.oid and starts_with(it.relname, {literal(INDEX_PREFIX)})
            )
            from pg_class where oid = {literal(table)}::regclass""").rows
        return cls(*row)


def check_policies(link: LiveLink, step: steps.Change) -> None:
    """Rows that a policy hides can be neither changed nor counted, so the policies must let every row through."""
    policies = list(
        link.query(
            "select polcmd::text, polpermissive, pg_get_expr(polqual, polrelid) from pg_policy "
            f"where polrelid = {literal(link.name(step.table))}::regclass and polqual is not null and exists ("
            "select from unnest(polroles) as role "
            "where case when role = 0 then true else pg_has_role(role, 'usage') end)"
        ).rows
    )
    for command in ("r", "d" if isinstance(step, steps.Delete) else "w"):
        passes = [(permits, _holds_for_all(link, it)) for of, permits, it in policies if of in (command, "*")]
        if (True, True) not in passes or (False, False) in passes:
            raise Failed(
                f"A row security policy may keep this user from seeing or changing some rows of {step.table}, "
                f"which would then stay beside the new ones: none lets it {_COMMANDS[command]} them all.",
                hint="Give the connection's user a policy `for all using (true)` on that table, or BYPASSRLS.",
            )


@contextmanager
def watching(link: LiveLink, step: steps.Change, hooks: list[str], sizes: dict[Table, int]) -> Iterator[None]:
    """Looks at the table before and after the step is taken. Raises Failed if it has not changed as it should.

    It notes in `sizes` how many rows the table must have now.
    """
    everything = f"select 1 from {link.name(step.table)}"
    before = link.count(everything)
    yield
    match step:
        case steps.Delete():
            wrong, growth = link.count(step.doomed), -link.answers[step].count
        case steps.Upsert():
            wrong, growth = _unmerged(link, step), link.answers[step].count
        case steps.Amend():
            wrong, growth = link.count(step.undone) if step.undone else 0, link.answers[step].count * step.adds
        case steps.Insert():
            wrong, growth = 0, step.rows.count
        case steps.Transfer():
            wrong, growth = 0, link.count(f"select 1 from {step.sql.stage} as s")
        case _:
            raise NotImplementedError(type(step))
    sizes[step.table] = before + growth
    _check(step.table, wrong or abs(link.count(everything) - sizes[step.table]), hooks)


def check_deferred(link: LiveLink, sizes: Mapping[Table, int], around: Mapping[Table, Surroundings]) -> None:
    """After the last change: fires the triggers that would wait for the commit, and looks again."""
    if sizes:
        link.execute("set constraints all immediate")
    for table, size in sizes.items():
        _check(table, abs(link.count(f"select 1 from {link.name(table)}") - size), around[table].hooks)


def _check(table: Table, wrong: int, hooks: list[str]) -> None:
    if wrong:
        raise Failed(
            f"{counted(wrong, 'row')} of {table} did not come or go as the load asked, because of "
            f"{' or '.join(sorted(hooks))}.",
            hint="Let it pass the changes of this connection's user, or give the output another `table`.",
        )


def _unmerged(link: LiveLink, step: steps.Upsert) -> int:
    """A trigger may well alter a row's values, so a row that differs counts only if it takes no update at all."""
    sql, merge = step.sql, step.merge
    if missing := link.count(sql.unknown(merge)):
        return missing
    if not (differing := link.count(f"select 1 {sql.matched(merge)} and {sql.is_outdated(merge)}")):
        return 0
    if merge.is_exact:
        return differing
    tag = sql.column(DELIVERY)
    with savepoint(link, keep=False):
        link.execute(sql.update_known(merge, f" and {sql.is_outdated(merge)}", {DELIVERY: _PROBE}))
        return max(0, differing - link.count(f"select 1 from {sql.table} where {tag} = {_PROBE}"))


def _holds_for_all(link: LiveLink, condition: str) -> bool:
    """A condition that names a column cannot be evaluated without a row."""
    with suppress(StatementError), savepoint(link):
        return bool(link.count(f"select 1 where {condition}"))
    return False
