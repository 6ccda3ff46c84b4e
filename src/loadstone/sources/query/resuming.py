"""Decides, before any row is streamed, where a cursor's read starts and what the ledger is to keep of it."""

from collections.abc import Iterable

from loadstone.frozen import frozen
from loadstone.ledger.bookmark import Bookmark, Database
from loadstone.ports.reading import Reading
from loadstone.records import Position
from loadstone.sources.query.cursor import Cursor
from loadstone.sources.query.pending import Floors, OpenTransactions
from loadstone.sources.query.session import Columns, ReadSession


@frozen
class Resumption:
    start: Position | None
    """None if everything is read."""
    bookmark: Bookmark
    why_everything: str | None
    """What has changed in the source, so that the position no longer holds."""


def resume(cursor: Cursor, session: ReadSession, reading: Reading, database: Database, shape: Columns) -> Resumption:
    """For a cursor that has found its greatest value. `shape` is the source's columns as they are declared."""
    since, held = reading.since, list(reading.bookmarks.values())
    why = (_changed_columns(held, shape) or _fall(held, cursor)) if since else None
    if why or not since:
        since, held = None, []
    now = session.settle({name for bookmark in held for it in bookmark.pending for name in it.transactions})
    if now is None:
        reading.run.warn(
            f"The database of `{reading.name}` does not show its open transactions, so only `lookback` covers them."
        )
    floors = Floors(held, now or OpenTransactions(), cursor.order)
    floor = floors.start()
    start = since.model_copy(update={"value": min(floor, since.value, key=cursor.order)}) if since and floor else None
    facts = {"database": database, "columns": shape, "pending": floors.pending()}
    return Resumption(start, cursor.bookmark().model_copy(update=facts), why)


def _changed_columns(held: Iterable[Bookmark], now: Columns) -> str | None:
    for before in (bookmark.columns for bookmark in held if bookmark.columns):
        changes = [f"it has gained the column `{name}`" for name in now if name not in before]
        changes += [f"it has lost the column `{name}`" for name in before if name not in now]
        changes += [f"its column `{name}` has another type" for name in now if before.get(name, now[name]) != now[name]]
        if changes:
            return changes[0]
    return None


def _fall(held: Iterable[Bookmark], cursor: Cursor) -> str | None:
    now = cursor.bookmark()
    for before in filter(None, (bookmark.position for bookmark in held)):
        if not now.value or now.kind != before.kind or cursor.order(now.value) < cursor.order(before.value):
            return (
                f"its greatest `{now.column}` fell from {before.value} to {now.value or 'none'}, "
                "as after a restore or a delete"
            )
    return None
