"""The keys that a merged table's latest loads have brought, as far as the store still has their rows.

With all of them, a repair tells a row that was added by hand from a loaded one that has lost its `_delivery`.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice, takewhile

from loadstone.ledger import Head
from loadstone.ledger.journal import Reversal, StagedRows
from loadstone.ports.comparing import Loaded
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


def loaded_keys(attempt: Attempt[Manifest], table: str, head: Head) -> Loaded:
    """If the store has all loads since the table was empty, their keys give the number of its loaded rows too.

    The head's number may be missing, or too high. Otherwise only those keys are given that are sure to be in it.
    """
    loads = [*islice(_merged(attempt.run.store, digest_of(table), head), _MOST_LOADS)]
    # Only a load that wrote all rows notes their number. What a repair has added is in no journal.
    if loads and loads[-1][1].size is not None and not head.repaired_at:
        found = _keys_of([it for _, it in loads], attempt, head.key)
        if len(found) == len(loads) and (keys := _distinct(found)):
            return Loaded(keys.count, keys)
    counted = [it for _, it in takewhile(lambda load: load[0].loaded_rows is not None, loads)]
    return Loaded(head.loaded_rows, _distinct(_keys_of(counted, attempt, head.key)))


def _merged(store: Store, table: str, head: Head) -> Iterator[tuple[Head, Reversal]]:
    """Each load's rows with the head after it, the newest first, back to where rows were deleted."""
    key = head.key
    while head.last_load and (journal := read_journal(store, head.last_load)):
        if journal.unkept or table not in journal.targets:
            return
        own = [it for it in journal.reversals if it.table == table and not it.companion]
        for reversal in own or [_unchanged(table, head, head.last_load.run)]:
            yield head, reversal
            if not reversal.identity:  # it is no merge, and so has deleted rows
                return
        before = journal.targets[table].head
        if not before or before.key != key:
            return
        head = before


def _unchanged(table: str, head: Head, run: str) -> Reversal:
    """A merge that found all its rows in the table has nothing to undo, so its journal does not name them."""
    rows = StagedRows(run=run, output=min(head.produced)) if len(head.produced) == 1 else None
    return Reversal(table=table, after=rows, identity=head.key)


def _keys_of(loads: Sequence[Reversal], attempt: Attempt[Manifest], key: Sequence[str]) -> list[Rows]:
    """Of those whose rows are in the store, back to where the key had other types."""
    found: list[Rows] = []
    with suppress(FileNotFoundError):  # the older rows have left the store
        for kept in (it.after for it in loads if isinstance(it.after, StagedRows)):
            built = Run(attempt.run.workspace, kept.run).manifest(TRANSFORM, Transformed)
            if built and kept.output in built.staged and (rows := built.staged[kept.output].rows):
                found.append(key_columns(rows.for_table(attempt.fetch_from(kept.run), []), key))
    return [*takewhile(lambda it: it.columns == found[0].columns, found)]


def _distinct(keys: Sequence[Rows]) -> Rows | None:
    if not keys:
        return None
    sql = f"select distinct * from ({' union all by name '.join(it.sql for it in keys)})"
    with engine.session() as session:
        return Rows(sql, keys[0].columns, engine.value_of(session, f"select count(*) from ({sql})"))
