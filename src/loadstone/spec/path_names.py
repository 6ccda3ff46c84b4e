"""What a file's path says: the values of the names in braces, and its dates."""

import re
from collections.abc import Callable, Iterable, Mapping, Set
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache, cached_property
from pathlib import PurePath, PurePosixPath

from loadstone.errors import Blocked
from loadstone.frozen import frozen
from loadstone.spec import templates
from loadstone.spec.columns import NUMERIC, TEMPORAL, Column
from loadstone.spec.path_dates import dates_in

_PIECE = re.compile(
    rf"{templates.NAME}|(?P<folders>(?<![^/])\*\*(?:/|$))|(?P<any>\*)|(?P<one>\?|\[!?.[^\]/]*\])|.", re.DOTALL
)
_START = re.compile(r"^(sftp://[^/]*|\w+:/|~[^/]*|.*(?<![^/])\.\.)?/")
"""What a listing may spell otherwise than the pipeline does."""
_SAMPLE = datetime(2025, 11, 12, 13, 14, 15, tzinfo=UTC)


@frozen
class Label:
    """What a path says about its file."""

    names: tuple[str, ...] = ()
    """The values of the names in braces. A path that does not fit the source's has none."""
    dates: frozenset[str] = frozenset()

    def agrees_with(self, other: "Label") -> bool:
        """A path may gain a date and stay the same delivery, as when its file is archived."""
        same_names = self.names == other.names or not (self.names and other.names)
        return same_names and (self.dates <= other.dates or other.dates <= self.dates)


class Naming:
    """Reads paths by a source's `file`. A file in another folder, as from `--source`, needs only the same ending."""

    def __init__(self, template: str, columns: Mapping[str, Column] | None = None) -> None:
        self._written, self._columns = template, columns or {}

    def label(self, path: str, *, may_lie_elsewhere: bool = True) -> Label:
        found = self._match(path)
        if found and self._names and not may_lie_elsewhere and found.re is not self._endings[0]:
            found = None
        values = found.groupdict() if found else {}
        windows = "/".join(text for name, text in values.items() if name.startswith("window"))
        names = tuple(self._as_compared(*each) for each in self._named(found).items()) if found else ()
        dates = dates_in(path) | (dates_in(windows) or {f"?{windows}"} if windows else set())
        return Label(names, frozenset(dates))

    def _as_compared(self, name: str, text: str) -> str:
        """Where the name is a day, `2026-03-01 (1)` is no other one than `2026-03-01`."""
        is_day = name in self._columns and self._columns[name].type == "date"
        days = [day for day in dates_in(text) if len(day) == len("2026-03-01")] if is_day else []
        return days[0] if len(days) == 1 else text

    def values(self, path: str, *, is_stand_in: bool = False) -> dict[str, str]:
        """Raises Blocked if the path can be split in several ways. A stand-in may have the values as columns."""
        if not self._names:
            return {}
        if not (found := self._match(path)):
            if is_stand_in:
                return {}
            message = f"The path does not fit {self._written}: a name has one value wherever it stands."
            raise Blocked(message, hint="Rename or move the file, or change `file`.")
        if (other := self._longest(path, found)) != (own := self._named(found)):
            if not (fitting := self._by_the_contract(path)):
                name = next(name for name in own if own[name] != other[name])
                raise Blocked(
                    f"By {self._written}, `{name}` may be {own[name]} or {other[name]}.",
                    hint=f"Give the column `{name}` the `pattern` or the `allowed` values that tell which.",
                )
            return fitting
        return own

    @cached_property
    def _folders(self) -> list[str]:
        if not (self._names or templates.window_names(self._written)):
            return []
        folders = _START.sub("", templates.render(self._written)).split("/")
        return [each for each in folders if each not in ("", ".")]

    @cached_property
    def _names(self) -> list[str]:
        return templates.column_names(self._written)

    @cached_property
    def _endings(self) -> list[re.Pattern[str]]:
        """From the whole path down to the shortest ending that has every placeholder."""
        first = next((index for index, each in enumerate(self._folders) if re.search(templates.NAME, each)), -1)
        return [self._compiled("/".join(self._folders[start:]), "?") for start in range(first + 1)]

    def _match(self, path: str) -> re.Match[str] | None:
        found = next(filter(None, (each.search(path) for each in self._endings)), None)
        return None if found and self._takes_any_folder(path, found) else found

    def _takes_any_folder(self, path: str, found: re.Match[str]) -> bool:
        """By `drop/{partner}/stock.csv`, `fixed/west/stock.csv` names a partner, and `fixed/stock.csv` does not.

        Nor does a folder outside the project, such as that of one's downloads.
        """
        start = self._endings.index(found.re)
        is_a_name = self._folders[start] in {f"{{{name}}}" for name in self._names}
        depth = len(PurePosixPath(path[: found.start()]).parts)
        mirrors_the_source = 0 < depth <= start and not PurePath(path).is_absolute()
        return is_a_name and 0 < start < len(self._folders) - 1 and not mirrors_the_source

    def _named(self, found: re.Match[str]) -> dict[str, str]:
        return {name: found[f"name{index}"] for index, name in enumerate(self._names)}

    def _longest(self, path: str, found: re.Match[str]) -> dict[str, str]:
        """The split in which each wildcard takes as much as it can, where `found` has each take as little."""
        longest = self._greedy[self._endings.index(found.re)].search(path)
        return self._named(longest or found)

    @cached_property
    def _greedy(self) -> list[re.Pattern[str]]:
        return [self._compiled("/".join(self._folders[start:]), "") for start in range(len(self._endings))]

    def _by_the_contract(self, path: str) -> dict[str, str] | None:
        shapes = {name: _shape(column) for name, column in self._columns.items()}
        with suppress(re.error):  # a `pattern` that only the contract's own engine knows
            for start in range(len(self._endings)):
                ending = "/".join(self._folders[start:])
                least, most = (self._compiled(ending, lazy, shapes).search(path) for lazy in ("?", ""))
                if least and most:
                    return self._named(least) if self._named(least) == self._named(most) else None
        return None

    def _compiled(self, template: str, lazy: str, shapes: Mapping[str, str | None] | None = None) -> re.Pattern[str]:
        seen: set[str] = set()

        def expression(piece: re.Match[str]) -> str:
            name = piece["name"]
            if name in templates.WINDOW_NAMES:
                return f"(?P<window{piece.start()}>{_any_window(name, piece['format'])})"
            if name in self._names:
                group, is_repeated = f"name{self._names.index(name)}", name in seen
                seen.add(name)
                shape = (shapes or {}).get(name) or "[^/]*{lazy}"
                return f"(?P={group})" if is_repeated else f"(?P<{group}>{shape.replace('{lazy}', lazy)})"
            if piece["folders"]:
                return f"(?:[^/]*/)*{lazy}" if piece[0].endswith("/") else ".*"
            return f"[^/]*{lazy}" if piece["any"] else "[^/]" if piece["one"] else re.escape(piece[0])

        return re.compile(rf"(?<![^/]){_PIECE.sub(expression, template)}\Z", re.IGNORECASE)


def labeller(
    template: str, days: Iterable[str] = (), named_otherwise: Set[str] = frozenset()
) -> Callable[[str], Label]:
    """`days` are the names in braces whose columns are dates.

    A path that was loaded under other names must fit as a whole, or any folder of it would be taken for a value.
    """
    naming = Naming(template, {name: Column(type="date") for name in days})
    return cache(lambda path: naming.label(path, may_lie_elsewhere=path not in named_otherwise))


def sender_of(values: Iterable[str]) -> str:
    """From the values of a path's names in braces: those that are no dates."""
    return "/".join(it for it in values if not dates_in(it))


def _shape(column: Column) -> str | None:
    """What a column's values look like in a path."""
    if column.pattern:
        return column.pattern.removeprefix("^").removesuffix("$")
    if column.allowed and column.type == "text":
        return "|".join(re.escape(str(each)) for each in column.allowed)
    if column.type in TEMPORAL:
        return _any_window("date", column.format) if "%" in (column.format or "") else r"\d{4}[-_.]?\d\d[-_.]?\d\d"
    return r"\d+{lazy}" if column.type in NUMERIC else None


def _any_window(name: str, spelling: str | None) -> str:
    """The ledger has the paths of other windows than the run's."""

    def expression(piece: re.Match[str]) -> str:
        text = piece[0]
        return rf"\d{{1,{len(text)}}}" if text.isdigit() else "[a-z]+" if text.isalpha() else "[^/\\w]"

    sample = _SAMPLE.strftime(spelling) if spelling else (_SAMPLE.date() if name == "date" else _SAMPLE).isoformat()
    return re.sub(r"\d+|[a-zA-Z]+|[^/\w]", expression, sample)
