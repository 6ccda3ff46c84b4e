"""A table's deliveries, of which only those near one window have been read. A year may have 100,000.

An `Excerpt` reads the rest as soon as it is asked about them, so code that takes it for all deliveries is only slower.
The functions here answer without that where they can, and the same as for a plain mapping.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import field, replace
from datetime import datetime, timedelta

from loadstone.frozen import frozen
from loadstone.ledger import SHORT_PAUSE, Delivery, Entry, Head, Summary, stretches
from loadstone.ledger.timeline import Timeline
from loadstone.windows import Window

Held = Mapping[str, Delivery]
"""By their ids."""
_DAY = timedelta(days=1)
_MOST_SPANS = 50
_OF_NONE = Summary.model_construct(covered={}, with_rows={})


@frozen
class Span:
    """The ids from `first`, and before `end`. Both are days, which sort alike in every collation."""

    first: str = ""
    end: str = ""

    @classmethod
    def around(cls, window: Window, longest: timedelta) -> "Span":
        """Has all windows that overlap this one. An id begins with the day of its start, in any time zone."""
        return cls(str((window.start - longest - _DAY).date()), str((window.end + 2 * _DAY).date()))

    @classmethod
    def around_all(cls, windows: Iterable[Window], longest: timedelta) -> tuple["Span", ...]:
        """They do not overlap, and are few enough for one query."""
        spans: list[Span] = []
        for span in (cls.around(it, longest) for it in sorted(windows)):
            if spans and (span.first <= spans[-1].end or len(spans) == _MOST_SPANS):
                spans[-1] = cls(spans[-1].first, max(spans[-1].end, span.end))
            else:
                spans.append(span)
        return tuple(spans)

    def has(self, name: str) -> bool:
        return self.first <= name < self.end

    def covers(self, other: "Span") -> bool:
        return self.first <= other.first and other.end <= self.end


def span_to_read(head: Head, window: Window | None) -> Span | None:
    """None for all deliveries, from which the next commit makes a summary that is missing, or lacks a newer field."""
    if not (summary := head.summary) or summary.model_fields_set < type(summary).model_fields.keys():
        return None
    if not window:
        return Span()
    return Span.around(window, summary.longest) if summary.recipes and not summary.files else None


@frozen(eq=False)
class Excerpt(Held):
    summary: Summary
    span: Span
    near: Held
    """All that are stored in `span`."""
    stored: Callable[[], Held]
    """Reads all, once. Raises LedgerMoved if there has been a commit since `near` was read."""
    changes: Mapping[str, Delivery | None] = field(default_factory=dict)
    """What a plan has made of some. `summary` is as of these."""

    def __getitem__(self, name: str) -> Delivery:
        if name not in self.changes:
            return (self.near if self.span.has(name) else self.stored())[name]
        if found := self.changes[name]:
            return found
        raise KeyError(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self.with_changes(self.stored()))

    def __len__(self) -> int:
        return len(self.with_changes(self.stored()))

    def __bool__(self) -> bool:
        """If a window has no neighbours, they may have been deleted behind the summary's back."""
        is_doubtful = self.summary.recipes and self.span != Span() and not self.near
        return len(self) > 0 if is_doubtful else bool(self.summary.recipes)

    @property
    def has_the_latest(self) -> bool:
        """Whether no delivery is stored past its span."""
        return bool(self.summary.until and str((self.summary.until + _DAY).date()) < self.span.end)

    def with_changes(self, stored: Held) -> Held:
        return {name: it for name, it in {**stored, **self.changes}.items() if it} if self.changes else stored


def indexed(entry: Entry) -> Entry:
    """For one that is to be asked about many windows."""
    held = entry.deliveries
    return entry if isinstance(held, Excerpt | Timeline) else replace(entry, deliveries=Timeline(held))


def about_files(entry: Entry, keys: Iterable[str]) -> Entry:
    """With at least the deliveries that `Timeline.of_files` gives for these paths and digests."""
    held = entry.deliveries
    return replace(entry, deliveries=held.of_files(keys)) if isinstance(held, Timeline) else entry


def with_files(held: Held, put: Held) -> Held:
    return amended(dict(held) if isinstance(held, Excerpt) else held, put) if put else held


def amended(held: Held, put: Held, drop: Collection[str] = ()) -> Held:
    if not isinstance(held, Excerpt):
        return (held if isinstance(held, Timeline) else Timeline(held)).amended(put, drop)
    changes = {**held.changes, **dict.fromkeys(drop), **put}
    return replace(held, summary=summary_after(held, put, drop), changes=changes)


def difference(before: Held, after: Held) -> tuple[dict[str, Delivery], frozenset[str]]:
    """What to put and what to drop."""
    if isinstance(before, Excerpt) and isinstance(after, Excerpt) and before.stored is after.stored:
        names = [*after.changes, *before.changes]
        before, after = ({name: each[name] for name in names if name in each} for each in (before, after))
    return {name: it for name, it in after.items() if before.get(name) != it}, frozenset(before.keys() - after.keys())


def summary_after(held: Held, put: Held, drop: Collection[str]) -> Summary:
    if not isinstance(held, Excerpt):
        staying = (it for name, it in held.items() if name not in drop and name not in put)
        return _summed(_OF_NONE, [*staying, *put.values()], [])
    removed = [held[name] for name in {*put, *drop} if name in held]
    if all(any(_makes_up_for(new, old) for new in put.values()) for old in removed):
        return _summed(held.summary, put.values(), removed)
    return summary_after(dict(held), put, drop)  # only the others can tell what is left of a stretch


def _makes_up_for(new: Delivery, old: Delivery) -> bool:
    return stretches.stands_for(new.window, old.window) and (new.rows != 0 or old.rows == 0)


def _summed(before: Summary, added: Collection[Delivery], removed: Collection[Delivery]) -> Summary:
    def count(so_far: int, applies: Callable[[Delivery], object]) -> int:
        return so_far + sum(1 for it in added if applies(it)) - sum(1 for it in removed if applies(it))

    recipes = Counter(before.recipes) + Counter(it.recipe or "" for it in added)
    files = count(before.files, lambda it: it.digest or it.id != it.window.id)
    covered = with_rows = None
    if before.covered is not None and before.with_rows is not None and not files:
        covered = stretches.extended(before.covered, (it.window for it in added))
        with_rows = stretches.extended(before.with_rows, (it.window for it in added if it.rows != 0), SHORT_PAUSE)
    return Summary(
        recipes=recipes - Counter(it.recipe or "" for it in removed),
        reopened=count(before.reopened, lambda it: it.is_reopened),
        with_rejects=count(before.with_rejects, lambda it: it.rejected),
        files=files,
        longest=max([before.longest, *(it.window.end - it.window.start for it in added)]),
        until=max(filter(None, [before.until, *(it.window.end for it in added)]), default=None),
        covered=covered,
        with_rows=with_rows,
    )


def overlapping(held: Held, window: Window) -> list[Delivery]:
    """Those that share some time with a window."""
    is_near = isinstance(held, Excerpt) and held.span.covers(Span.around(window, held.summary.longest))
    if isinstance(held, Excerpt) and is_near and not held.summary.files:
        held = held.with_changes(held.near)
    found = held.near(window.start, window.end) if isinstance(held, Timeline) else held.values()
    return [it for it in found if it.window.overlaps(window)]


def starts_from(held: Held, moment: datetime) -> list[datetime]:
    """Of the windows that start then or later."""
    found: Iterable[Delivery] = held.near(moment, None) if isinstance(held, Timeline) else held.values()
    if isinstance(held, Excerpt):
        until = held.summary.until
        found = overlapping(held, Window(moment, until)) if until and until > moment else []
    return [it.window.start for it in found if it.window.start >= moment]


def recipes_in(held: Held) -> set[str]:
    """An empty one is unknown."""
    if isinstance(held, Timeline):
        return set(held.recipes)
    return set(held.summary.recipes) if isinstance(held, Excerpt) else {it.recipe or "" for it in held.values()}


def reopened(held: Held) -> list[Delivery]:
    has_none = isinstance(held, Excerpt) and not held.summary.reopened
    return [] if has_none else [it for it in _maybe_flagged(held) if it.is_reopened]


def with_rejects(held: Held) -> list[Delivery]:
    has_none = isinstance(held, Excerpt) and not held.summary.with_rejects
    return [] if has_none else [it for it in _maybe_flagged(held) if it.rejected]


def _maybe_flagged(held: Held) -> Iterable[Delivery]:
    return held.flagged() if isinstance(held, Timeline) else held.values()
