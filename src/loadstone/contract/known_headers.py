"""Shape cannot tell a header from a first row of plain words, but the source's other files can. For `edges`."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import field

from loadstone.contract.below import Table
from loadstone.errors import Blocked, Problem
from loadstone.frozen import frozen


class UnknownHeaders(Blocked):
    """It tells of the first such file."""

    files: Mapping[str, Problem]


@frozen
class Header:
    keys: frozenset[str]
    table: Table
    """That of the first file which has it."""
    lines: dict[str, int] = field(default_factory=dict)
    """Its line in each file."""

    @property
    def may_be_a_row(self) -> bool:
        return not self.table.pattern.words_for_figures(self.table.header)


def refuse_unknown(headers: Sequence[Header], known: frozenset[str]) -> None:
    """`known` are the keys of the files that were loaded before."""
    if not known and len(headers) < 2:
        return
    if sure := known.union(*(it.keys for it in headers if known & it.keys or not it.may_be_a_row)):
        doubted = [it for it in headers if sure.isdisjoint(it.keys)]
    else:
        times = Counter(key for it in headers for key in it.keys)
        most, second = sorted((len(it.lines) for it in headers), reverse=True)[:2]
        lone = (it for it in reversed(headers) if all(times[key] == 1 for key in it.keys))
        doubted = [it for it in lone if len(it.lines) < most or most == second]
    if files := {name: _problem(name, line) for it in doubted for name, line in it.lines.items()}:
        error = UnknownHeaders(next(iter(files.values())))
        error.files = files
        raise error


def _problem(file: str, line: int) -> Problem:
    message = f"Row {line} names none of the columns of the source's other files, so it or they may lack a header."
    return Problem(message, f"Add the missing header. If all have one, set `header_row: {line}`.", file)
