"""What can go wrong, and the exit code that each kind has."""

import difflib
from collections.abc import Iterable
from dataclasses import field
from typing import Any, ClassVar

from loadstone.frozen import frozen


@frozen
class Problem:
    """Where something went wrong, what it was, and what to do next."""

    message: str
    hint: str = ""
    where: str = ""
    rows: list[dict[str, Any]] = field(default_factory=list)
    """A few of the offending rows, as JSON values."""
    printed: list[str] = field(default_factory=list)
    """The last lines of a command that failed."""

    def __str__(self) -> str:
        place = f"{self.where}: " if self.where else ""
        return f"{place}{self.message} {self.hint}".rstrip()


class LoadstoneError(Exception):
    """One or more problems that are told to the user without a traceback."""

    exit_code: ClassVar[int] = 1
    retryable: ClassVar[bool] = False

    def __init__(self, *problems: Problem | str, hint: str = "", where: str = "") -> None:
        self.problems = [Problem(each, hint, where) if isinstance(each, str) else each for each in problems]
        super().__init__(*self.problems)

    def __str__(self) -> str:
        return "\n".join(map(str, self.problems))


class Failed(LoadstoneError):
    """Something outside the data went wrong, and another try may succeed."""

    retryable = True


class Refused(Failed):
    """The staged rows are out of date or were never validated, so only a new run can help."""

    retryable = False


class CannotConnect(Failed):
    """A server gave no connection."""


class Invalid(LoadstoneError):
    """The pipeline or the command is wrong."""

    exit_code = 2


class Blocked(LoadstoneError):
    """The data broke a rule. Trying again with the same data cannot help."""

    exit_code = 3


def suggest(name: str, choices: Iterable[str]) -> str:
    """A hint that names the choice nearest to a wrong name, or else all of them."""
    known = list(choices)
    if nearest := difflib.get_close_matches(name.lower(), known, n=1):
        return f"Did you mean `{nearest[0]}`?"
    return f"Use one of: {', '.join(known)}." if known else ""


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"
