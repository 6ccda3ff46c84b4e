"""The keys that a merged table's latest loads have brought, as far as the store still has their rows.

With them a repair tells a row that was deleted by hand from one that is new in its source.
"""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice, takewhile

from loadstone.ledger import Head
from loadstone.ledger.journal import StagedRows
from loadstone.records import digest_of
from loadstone.rows import engine
from loadstone.rows.staged import Rows
from loadstone.steps.journal import read_journal
from loadstone.steps.rereading import key_columns
from loadstone.workspace.manifests import TRANSFORM, Manifest, Transformed
from loadstone.workspace.run import Attempt, Run
from loadstone.workspace.store import Store

_MOST_LOADS = 100
"""A pipeline that runs every few minutes has thousands in the store."""


def loaded_keys(attempt: Attempt[Manifest], table: str, head: Head) -> Rows | None:
    """Each is sure to be among the head's `loaded_rows`."""
    found: list[Rows] = []
    with suppress(FileNotFoundError):  # the older rows have left the store
        for kept in islice(_merged(attempt.run.store, digest_of(table), head), _MOST_LOADS):
            built = Run(attempt.run.workspace, kept.run).manifest(TRANSFORM, Transformed)
            if built and (rows := built.staged[kept.output].rows):
                found.append(key_columns(rows.for_table(attempt.fetch_from(kept.run), []), head.key))
    if not found:
        return None
    alike = takewhile(lambda it: it.columns == found[0].columns, found)
    sql = f"select distinct * from ({' union all by name '.join(it.sql for it in alike)})"
    with engine.session() as session:
        return Rows(sql, found[0].columns, engine.value_of(session, f"select count(*) from ({sql})"))


def _merged(store: Store, table: str, head: Head) -> Iterator[StagedRows]:
    """The newest first, back to where rows were deleted, or the table was counted without any that it had lost."""
    key = head.key
    while head.last_load and (journal := read_journal(store, head.last_load)):
        if journal.unkept or table not in journal.targets:
            return
        for reversal in (it for it in journal.reversals if it.table == table and not it.companion):
            if isinstance(reversal.after, StagedRows):
                yield reversal.after
            if not reversal.identity:  # it is no merge, and so has deleted rows
                return
        before = journal.targets[table].head
        if not before or before.loaded_rows is None or before.key != key:
            return
        head = before
