"""A table's deliveries as a plan amends them, window by window. For `excerpt`.

A refresh may have thousands of windows, so neither an amendment nor a look for neighbours goes through all of them.
"""

from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Collection, ItemsView, Iterable, Iterator, Mapping, ValuesView
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property

from loadstone.frozen import frozen
from loadstone.ledger import Delivery


@dataclass
class _Log:
    """What all versions of a timeline share. It only grows, so the earlier ones stay as they were."""

    changes: dict[str, list[tuple[int, Delivery | None]]] = field(default_factory=dict)
    """By id: each version that has put or dropped it."""
    latest: int = 0
    starts: list[tuple[datetime, str]] = field(default_factory=list)
    """In order, with the ids."""
    longest: timedelta = timedelta()
    flagged: dict[str, None] = field(default_factory=dict)
    """The ids of those that are reopened or have rejects, in any version."""
    by_file: dict[str, list[str]] = field(default_factory=dict)
    """For each path and each digest, the ids of those that have or had it, in any version."""
    vague: dict[str, None] = field(default_factory=dict)
    """The ids of those that lack a fact which is noted of each file today, in any version."""

    def index(self, name: str, delivery: Delivery) -> None:
        for key in filter(None, (delivery.path, delivery.digest, *delivery.aliases, *delivery.former_digests)):
            self.by_file.setdefault(key, []).append(name)
        if not delivery.aliases or delivery.copies_until is None or delivery.rows is None:
            self.vague[name] = None
        insort(self.starts, (delivery.window.start, name))
        self.longest = max(self.longest, delivery.window.end - delivery.window.start)
        if delivery.is_reopened or delivery.rejected:
            self.flagged[name] = None


@frozen(eq=False)
class Timeline(Mapping[str, Delivery]):
    first: Mapping[str, Delivery]
    """Before any amendment."""
    version: int = 0
    _amended: tuple[_Log, Counter[str]] | None = None

    def __getitem__(self, name: str) -> Delivery:
        for version, found in reversed(self._log.changes.get(name, []) if self.version else []):
            if version <= self.version:
                if found is None:
                    raise KeyError(name)
                return found
        return self.first[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._whole())

    def __len__(self) -> int:
        return self.recipes.total() if self.version else len(self.first)

    def values(self) -> ValuesView[Delivery]:
        return self._whole().values()

    def items(self) -> ItemsView[str, Delivery]:
        return self._whole().items()

    @cached_property
    def recipes(self) -> Counter[str]:
        """How many each has built. An empty one is unknown."""
        return self._amended[1] if self._amended else Counter(it.recipe or "" for it in self.first.values())

    def amended(self, put: Mapping[str, Delivery], drop: Collection[str]) -> "Timeline":
        log, changes = self._log, {**dict.fromkeys(drop), **put}
        if log.latest != self.version:  # it has been amended otherwise before
            return Timeline(self._whole()).amended(put, drop)
        removed = Counter(self[name].recipe or "" for name in changes if name in self)
        log.latest += 1
        for name, delivery in changes.items():
            log.changes.setdefault(name, []).append((log.latest, delivery))
            if delivery:
                log.index(name, delivery)
        recipes = self.recipes + Counter(it.recipe or "" for it in put.values()) - removed
        return Timeline(self.first, log.latest, (log, recipes))

    def near(self, start: datetime, end: datetime | None) -> list[Delivery]:
        """All that share some time with this stretch, and perhaps a few more."""
        starts = self._log.starts
        begin = bisect_left(starts, (start - self._log.longest,))
        names = dict.fromkeys(name for _, name in starts[begin : bisect_left(starts, (end,)) if end else None])
        return [self[name] for name in names if name in self]

    def of_files(self, keys: Iterable[str]) -> dict[str, Delivery]:
        """All that have or had one of these paths or digests, all that an earlier version noted, and perhaps more."""
        log = self._log
        names = {*log.vague, *(name for key in keys for name in log.by_file.get(key, ()))}
        return {name: it for name in sorted(names) if (it := self.get(name))}

    def flagged(self) -> list[Delivery]:
        """All that are reopened or have rejects, and perhaps a few more."""
        return [self[name] for name in self._log.flagged if name in self]

    @cached_property
    def _log(self) -> _Log:
        if self._amended:
            return self._amended[0]
        log = _Log()
        for name, delivery in sorted(self.first.items(), key=lambda it: (it[1].window.start, it[0])):
            log.index(name, delivery)
        return log

    def _whole(self) -> Mapping[str, Delivery]:
        if not self.version:
            return self.first
        return {name: it for name in {**self.first, **self._log.changes} if (it := self.get(name))}
