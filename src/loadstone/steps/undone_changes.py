"""For a mirror, which clears its staged rows away: whether a commit makes all the changes of one that was undone."""

from collections.abc import Callable, Sequence
from pathlib import Path

from loadstone.ledger.journal import Image, Reversal
from loadstone.ports.keyed_writes import VALID_FROM, VALID_TO
from loadstone.rows import engine
from loadstone.rows.images import saved_rows

Fetch = Callable[[str], Path]


def repeats(undone: Sequence[Reversal], fetch_undone: Fetch, now: Sequence[Reversal], fetch: Fetch) -> bool:
    """In doubt it does, as where the destination holds the rows itself."""
    for old in (it for it in undone if not it.companion):
        alike = [it for it in now if _kind(it) == _kind(old)]
        if not (alike and (_has_all(old, fetch_undone, alike, fetch) if old.scope else _is_same(old, alike[0]))):
            return False
    return True


def _kind(reversal: Reversal) -> tuple[object, ...]:
    return reversal.table, reversal.companion, bool(reversal.scope), bool(reversal.scope and reversal.after)


def _is_same(old: Reversal, new: Reversal) -> bool:
    """For whole tables. A history's digest tells nothing, as its versions start when they are read."""
    one, other = old.digest, new.digest
    is_made_alike = one and other and (one.columns, one.hashing) == (other.columns, other.hashing)
    if one and other and is_made_alike and isinstance(one.value, str) and VALID_FROM not in one.columns:
        return one.value == other.value
    return old.size == new.size


def _has_all(old: Reversal, fetch_undone: Fetch, alike: Sequence[Reversal], fetch: Fetch) -> bool:
    then, *now = (it.after or it.before for it in (old, *alike))
    images = [it for it in now if isinstance(it, Image) and it.file]
    if not (isinstance(then, Image) and then.file and images):
        return True
    # A history's versions start when they are read.
    names = [
        it for it in then.columns if it not in (VALID_FROM, VALID_TO) and all(it in each.columns for each in images)
    ]

    def rows(image: Image, fetch: Fetch) -> str:
        values = ", ".join(f"c{[*image.columns].index(name)}" for name in names)
        saved = saved_rows(fetch(image.file or ""), len(image.columns), image.count or 0)
        return f"select {values} from ({saved.sql})"

    with engine.session() as session:
        lacking = " except ".join([rows(then, fetch_undone), *(rows(it, fetch) for it in images)])
        return not engine.value_of(session, f"select count(*) from ({lacking})")
