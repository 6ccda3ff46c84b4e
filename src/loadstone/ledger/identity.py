"""When two files are the same delivery: they hold the same, and their paths differ in no date and no name in braces."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Set
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from typing import Generic, TypeVar

from loadstone.ledger import Delivery, Entry
from loadstone.spec.path_names import Label, labeller
from loadstone.spec.templates import column_names

T = TypeVar("T")


Labeller = Callable[[str], Label]


class Register(Generic[T]):
    """Finds what a file is a copy of. A mark is a digest of a file's bytes, or of its cells."""

    def __init__(self, label: Labeller) -> None:
        self._label = label
        self._by_mark: dict[str, list[tuple[str, T]]] = defaultdict(list)
        self._by_date: dict[str, dict[str, list[tuple[str, T]]]] = {}

    def add(self, marks: Iterable[str], path: str, value: T) -> None:
        for mark in marks:
            self._by_mark[mark].append((path, value))
            if mark in self._by_date:
                self._file_by_date(mark, path, value)

    def find(self, marks: Set[str], path: str) -> Iterator[T]:
        return iter(()) if self._by_mark.keys().isdisjoint(marks) else self._agreeing(marks, path)

    def _agreeing(self, marks: Set[str], path: str) -> Iterator[T]:
        for mark in sorted(filter(self._by_mark.__contains__, marks)):
            for other, value in self._near(mark, path):
                if other == path or self._label(other).agrees_with(self._label(path)):
                    yield value

    def _near(self, mark: str, path: str) -> list[tuple[str, T]]:
        """A sender may send the same each day for years, so many equal files are looked up by their dates."""
        found = self._by_mark[mark]
        if len(found) < 2 or not (dates := self._label(path).dates):
            return found
        if mark not in self._by_date:
            self._by_date[mark] = defaultdict(list)
            for each in found:
                self._file_by_date(mark, *each)
        return [each for date in ("", *sorted(dates)) for each in self._by_date[mark].get(date, ())]

    def _file_by_date(self, mark: str, path: str, value: T) -> None:
        for date in self._label(path).dates or [""]:
            self._by_date[mark][date].append((path, value))


@dataclass
class Present:
    """The files that a source has now."""

    digests: dict[str, str]
    """That of each file's bytes, by its path."""
    template: str
    """The source's `file`."""
    days: list[str]
    """The names in it that are dates."""
    now: datetime
    cells: dict[str, str] = field(default_factory=dict)
    """For the files that were read: the digest of their cells, by that of their bytes."""
    waiting_since: dict[str, datetime] = field(default_factory=dict)
    """When those were first seen that have been set aside."""
    waited_at: dict[str, str] = field(default_factory=dict)
    """The earlier path of each such file that has been moved since, by its path now."""
    named_otherwise: set[str] = field(default_factory=set)
    """The paths that were loaded before the names in braces were edited."""

    packed: dict[str, str] = field(default_factory=dict)
    """For files that pack one which an earlier version loaded: that one's digest, by their own."""
    unseen: set[str] = field(default_factory=set)
    """The paths that were written after an earlier version's last run."""
    seen_until: str | None = None
    """In the first run after an earlier version's: the latest date of a file that it may have seen."""

    @cached_property
    def label(self) -> Labeller:
        return labeller(self.template, self.days, self.named_otherwise)

    def without(self, paths: Collection[str]) -> "Present":
        return replace(self, digests={path: it for path, it in self.digests.items() if path not in paths})

    def marks(self, path: str) -> set[str]:
        digest = self.digests.get(path)
        return {digest, self.cells.get(digest, digest), self.packed.get(digest, digest)} if digest else set()

    def aliases(self, path: str) -> list[str]:
        digest = self.digests[path]
        return sorted(self.groups[self.cells[digest]] - {digest}) if digest in self.cells else []

    @cached_property
    def groups(self) -> dict[str, set[str]]:
        """By the digest of some cells, all digests that stand for them."""
        groups: dict[str, set[str]] = defaultdict(set)
        for digest, cells in self.cells.items():
            groups[cells] |= {cells, digest, self.packed.get(digest, digest)}
        return groups

    def still_has(self, delivery: Delivery) -> bool:
        """Whether it is under its own path, as it was loaded."""
        return not self.marks(delivery.path or "").isdisjoint(delivery.marks)

    def copy_of(self, delivery: Delivery) -> str | None:
        """A file that holds the delivery, its own if possible."""
        if self.still_has(delivery):
            return delivery.path
        return next(self._register.find(delivery.marks, delivery.path or ""), None)

    @cached_property
    def _register(self) -> Register[str]:
        register = Register[str](self.label)
        for path in self.digests:
            register.add(self.marks(path), path, path)
        return register


class Known:
    """Looks files up among the deliveries of a ledger entry."""

    def __init__(self, entry: Entry, label: Labeller) -> None:
        self._entry, self._label = entry, label
        self.at_path = latest_by_path(entry)

    def holder(self, marks: Set[str], path: str) -> Delivery | None:
        """The delivery that holds what this file does."""
        if (own := self.at_path.get(path)) and not marks.isdisjoint(own.marks):
            return own
        return next(self._current.find(marks, path), None) if self.at_path else None

    def former_holder(self, marks: Set[str], path: str) -> Delivery | None:
        """The delivery that held it before a correction."""
        return next(self._former.find(marks, path), None) if self.at_path else None

    def skipped_for(self, marks: Set[str], path: str, *, is_unseen: bool) -> Delivery | None:
        """The delivery whose copy an earlier version took this file for, as it did not look at dates."""
        for each in (self._of_earlier_versions[mark] for mark in marks if mark in self._of_earlier_versions):
            own, other = self._label(path), self._label(each.path or "")
            was_there = not is_unseen if each.copies_until is None else latest_date([own]) <= each.copies_until
            if was_there and Label(own.names).agrees_with(Label(other.names)):
                return each
        return None

    @cached_property
    def _of_earlier_versions(self) -> dict[str, Delivery]:
        old = (it for it in self._entry.deliveries.values() if it.copies_until != "")
        return {mark: it for it in old for mark in (*it.former_digests, *it.marks)}

    @cached_property
    def _current(self) -> Register[Delivery]:
        return self._registered(lambda delivery: delivery.marks)

    @cached_property
    def _former(self) -> Register[Delivery]:
        return self._registered(lambda delivery: delivery.former_digests)

    def _registered(self, marks: Callable[[Delivery], Iterable[str]]) -> Register[Delivery]:
        register = Register[Delivery](self._label)
        for each in self._entry.deliveries.values():
            register.add(marks(each), each.path or "", each)
        return register


def latest_by_path(entry: Entry) -> dict[str, Delivery]:
    return {each.path: each for _, each in sorted(entry.deliveries.items()) if each.path}


def named_otherwise(entries: Iterable[Entry], template: str) -> set[str]:
    names = column_names(template)
    return {it.path for entry in entries for it in entry.deliveries.values() if it.path and len(it.names) != len(names)}


def latest_date(labels: Iterable[Label]) -> str:
    return max((date for label in labels for date in label.dates if date[0].isdigit()), default="")
