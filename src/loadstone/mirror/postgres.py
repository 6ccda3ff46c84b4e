"""A snapshot of PostgreSQL, which can tell the rows that were written since an earlier one.

Each row has the id of the transaction that wrote it, `xmin`. All transactions below a snapshot's `oldest` had ended
when it was taken, so a row with a lesser id was in that snapshot just as it is now.
"""

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import starmap
from typing import Any, NamedTuple

from psycopg import errors

from loadstone.databases.postgres import begin
from loadstone.databases.waiting import WAIT_SETTING, patience
from loadstone.errors import Failed
from loadstone.frozen import frozen
from loadstone.mirror.postgres_catalog import Relation, described, relations, uses
from loadstone.mirror.snapshot import Snapshot, SourceTable
from loadstone.mirror.uses import Uses
from loadstone.ports.reading import Reading
from loadstone.sources.query.postgres import Postgres, open_session
from loadstone.sources.query.postgres_activity import SIGN_AS_READER, XIDS
from loadstone.spec.mirror import Mirror
from loadstone.sqltext import quote

_TRIES = 5
_OLDEST_POSITION = 2**30
"""In transactions. An `xmin` has 32 bits, and can be compared only within half of their range."""
_PLACE = struct.Struct(">IH")
"""A row's `ctid`."""
_MOST_PLACES = 5000
_LARGEST_WITH_PLACES = 2**29
"""In bytes. The server gathers the places in its memory, and all rows may have been written."""
_SETTINGS = "set local jit = off; set local max_parallel_workers_per_gather = 0; set local synchronize_seqscans = off"
"""One process reads, and gives a table's rows in the same order each time."""
_STARTED = """
    select concat_ws(' ', extract(epoch from pg_postmaster_start_time()), extract(epoch from stats_reset))
    from pg_catalog.pg_stat_archiver
"""
"""After a process has crashed, the server keeps its start time, but may have lost commits. It resets its statistics."""
_REWRITTEN = """
    select from pg_catalog.pg_locks left join pg_catalog.pg_class as c on c.oid = relation
    where pid = pg_backend_pid() and locktype = 'relation'
        and (c.oid is null or (relfilenode <> 0 and relfilenode is distinct from pg_relation_filenode(c.oid)))
"""


class Count(NamedTuple):
    total: int
    written: int
    places: bytes | None
    """Where the written rows lie, if they are few."""

    def narrowed(self, condition: str) -> str:
        """The condition that was counted, in a form that spares a second pass over the table."""
        if self.places is None:
            return condition
        places = ",".join(f'"({page},{item})"' for page, item in _PLACE.iter_unpack(self.places))
        return f"ctid = any('{{{places}}}') and {condition}"


@frozen
class PostgresSnapshot(Snapshot):
    session: Postgres
    oldest: int
    following: int
    """The id from which `age` counts in this transaction."""
    epoch: str
    """Ids are comparable only within it. A restore or a failover may use them again, and starts another server."""

    def written_since(self, xid: int) -> str | None:
        """A condition on a table's rows. None if that cannot be told."""
        if not self.following - _OLDEST_POSITION < xid <= self.oldest:
            return None
        return f"age(xmin) <= {self.following - xid} and age(xmin) >= 0"  # most rows fail the first

    def ask(self, sql: str) -> list[Any]:
        return self.session.session.execute(sql).fetchall()

    def count(self, questions: Sequence[tuple[SourceTable, str]]) -> list[Count]:
        """Of each table's rows, and of those that meet a condition. In one round trip."""
        if not questions:
            return []
        answers = self.session.session.execute(";".join(starmap(_counting, questions))).results()
        return [Count(*answer.fetchall()[0]) for answer in answers]


def _counting(table: SourceTable, condition: str) -> str:
    name = f"{quote(table.schema)}.{quote(table.name)}"
    if table.size > _LARGEST_WITH_PLACES:
        return f"select count(*), count(*) filter (where {condition}), null from {name}"
    places = f"coalesce(string_agg(tidsend(ctid), '') filter (where {condition}), '')"
    written = f"length(places) / {_PLACE.size}"
    return (
        f"select total, {written}, case when {written} <= {_MOST_PLACES} then places end "
        f"from (select count(*) as total, {places} as places from {name}) as counted"
    )


@contextmanager
def postgres_snapshot(mirror: Mirror, reading: Reading) -> Iterator[PostgresSnapshot]:
    with open_session(reading.run.connections[mirror.connection], reading) as session:
        link = session.session
        for _ in range(_TRIES):
            taken = relations(link, mirror)
            if _begin_with(session, taken) and relations(link, mirror) == taken:
                break
            link.execute(f"rollback; {begin(session.window.timezone, read_only=True)}")
        else:
            message = f"Tables of `{mirror.connection}` kept being made, dropped or rewritten as the snapshot began."
            raise Failed(message, hint="Run again, or put those tables under `except`.")
        [(oldest, following, _)] = link.execute(XIDS).fetchall()
        [(started,)] = link.execute(_STARTED).fetchall()
        epoch = f"{started} {session.database().aliases}"
        used = uses(link) if mirror.keeps_back else Uses()
        yield PostgresSnapshot(session, described(link, taken), used, oldest, following, epoch)


def _begin_with(session: Postgres, taken: Sequence[Relation]) -> bool:
    """Takes a new snapshot, and says whether it shows these tables truly.

    One that is truncated or rewritten after a snapshot looks empty in it, so a reader's locks are taken first. LOCK
    refuses some relations. A query locks those, and their files then show whether it came too late.
    """
    readable = [it for it in taken if it.is_readable and it.is_populated]
    lockable = {it.id: it.sql for it in readable if it.kind in "rp" and it.is_wholly_readable}
    statements = [
        f"rollback; {begin(session.window.timezone, read_only=True)}; {_SETTINGS}",
        f"set local lock_timeout = {max(1, round(1000 * patience()))}",
        *([f"lock table {', '.join(lockable.values())} in access share mode"] if lockable else []),
        SIGN_AS_READER,
        *(f"select from {it.sql} limit 0" for it in readable if it.id not in lockable),
    ]
    try:
        session.session.execute(";".join(statements))
    except (errors.UndefinedTable, errors.InvalidSchemaName, errors.DeadlockDetected):
        return False
    except errors.LockNotAvailable:
        message = f"A table of the source was locked against readers for {patience():g} s, as by `alter table`."
        raise Failed(message, hint=f"Run again once that has ended. To wait longer, raise {WAIT_SETTING}.") from None
    return not session.session.execute(_REWRITTEN).rowcount
