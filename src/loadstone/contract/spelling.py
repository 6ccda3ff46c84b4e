"""Decides a column's date format or decimal mark: each value votes for those that fit it.

`column` counts the votes as it converts. `apply_contract` and `profile` ask for the decision at the end.
"""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from loadstone.contract import days
from loadstone.contract.converted import Fit
from loadstone.contract.numbers import COMMA, MONEY, POINT, ROUND
from loadstone.errors import Blocked, Problem
from loadstone.frozen import frozen


@dataclass
class Ballot:
    """What the values of one column say, part by part. Rows are converted by the spelling that leads so far."""

    latest: str
    """The spelling to try first: at the start, the plain one."""
    votes: dict[int, Counter[Fit]] = field(default_factory=lambda: defaultdict(Counter))
    examples: dict[int, str] = field(default_factory=dict)
    """For each part, a value that can be read in two ways."""
    used: dict[int, set[str]] = field(default_factory=lambda: defaultdict(set))
    decided: dict[int, str] | None = None
    senders: Mapping[int, str] = field(default_factory=dict)
    """By part, where its path names one. One sender's spelling says nothing about another's."""

    def count(self, votes: Iterable[tuple[Fit, pa.Array]], values: pa.Array, parts: pa.Array | int) -> set[int]:
        """Counts some votes, and gives the parts that they came from."""
        voters: set[int] = set()
        for fit, rows in (vote for vote in votes if vote[1].true_count):
            counts = {parts: rows.true_count} if isinstance(parts, int) else tally(parts.filter(rows))
            for part, count in counts.items():
                self.votes[part][fit] += count
            if fit.doubt and counts.keys() - self.examples.keys():
                for part, place in first_of_each_part(rows, parts).items():
                    self.examples.setdefault(part, values[place].as_py())
            voters |= counts.keys()
        return voters

    def leaders(self, part: int) -> list[str]:
        """The spellings that fit the most values."""
        if len(votes := self.votes[part]) == 1:
            return list(next(iter(votes)).spellings)
        fitting: dict[str, int] = {}
        for fit, count in votes.items():
            fitting |= {spelling: fitting.get(spelling, 0) + count for spelling in fit.spellings}
        most = max(fitting.values(), default=0)
        return [spelling for spelling, count in fitting.items() if count == most]

    def choose(self, part: int) -> str:
        leaders = self.leaders(part)
        self.latest = self.latest if self.latest in leaders else leaders[0]
        self.used[part].add(self.latest)
        return self.latest

    def doubts(self, part: int) -> set[str]:
        """What the leading spellings disagree about."""
        leaders = set(self.leaders(part))
        return {fit.doubt for fit in self.votes[part] if fit.doubt and len(leaders.intersection(fit.spellings)) > 1}

    def clear(self) -> dict[int, str]:
        """The parts in which one spelling fits more values than any other."""
        return {part: leaders[0] for part in self.votes if len(leaders := self.leaders(part)) == 1}

    @property
    def misread(self) -> bool:
        """Whether some rows were converted by another spelling than the one decided."""
        return any(self.used[part] != {spelling} for part, spelling in (self.decided or {}).items())


@dataclass
class DateCells:
    """A spreadsheet that opens 03/04 and 25/03 the other way round makes 4 March of one, and leaves the other text."""

    swappable: bool = False
    late_in_a_month: bool = False

    def note(self, plain: pa.Array) -> None:
        for day in pc.unique(pc.utf8_slice_codeunits(plain.drop_null(), 5, 10)).to_pylist():
            self.swappable |= day[:2] != day[3:]
            self.late_in_a_month |= day[3:] > "12"

    def look_swapped(self, beside: Ballot) -> bool:
        fits = [fit for votes in beside.votes.values() for fit in votes]
        left_as_text = any(re.match(r"%[dm].%[dm]", fit.spellings[0]) for fit in fits)
        return self.swappable and not self.late_in_a_month and left_as_text and not any(fit.doubt for fit in fits)


def tally(values: pa.Array) -> dict[Any, int]:
    """How often each value occurs, in the order of their first places."""
    found, counts = pc.value_counts(values).flatten()
    return dict(zip(found.to_pylist(), counts.to_pylist(), strict=True))


def first_of_each_part(rows: pa.Array, parts: pa.Array | int) -> dict[int, int]:
    """The place of each part's first row in a mask."""
    if not rows.true_count:
        return {}
    counts = {parts: rows.true_count} if isinstance(parts, int) else tally(parts.filter(rows))
    places, firsts = pc.indices_nonzero(rows), accumulate(counts.values(), initial=0)
    return {part: places[first].as_py() for part, first in zip(counts, firsts, strict=False)}


@frozen
class Doubt:
    """A column of one part that can be read in several ways."""

    column: str
    part: int
    example: str
    option: str
    meanings: dict[str, str]
    """What the example means under each value of the option."""
    or_text: str = ""
    """What else it may be, which only text can hold."""

    def problem(self, where: str) -> Problem:
        ways = {
            f"`{self.option}: {choice if choice.isalnum() else json.dumps(choice)}`": meaning
            for choice, meaning in self.meanings.items()
        } | ({"`type: text`": self.or_text} if self.or_text else {})
        count = "two" if len(ways) == 2 else "three"
        message = f"`{self.column}` can be read in {count} ways: {self.example} is {' or '.join(ways.values())}."
        settings = (f"{setting} if it is {meaning}" for setting, meaning in ways.items())
        return Problem(message, f"Give the column {', or '.join(settings)}.", where)


class OddYear(Blocked):
    """`add` catches this, to have the doubts settled."""

    doubts: Sequence[Doubt] = ()


def decide_dates(name: str, ballot: Ballot) -> Doubt | None:
    """A part that does not show its order of day and month has that of its sender's other parts, if they agree."""
    clear = ballot.clear()
    for part, spelling in clear.items():
        if spelling.startswith("%y") and _has_few_of_its_own(spelling, ballot.votes[part]):
            return _doubt_about_order(name, part, ballot.examples[part], [])
    shown = {(ballot.senders.get(part), spelling) for part, spelling in clear.items()}
    ballot.decided = dict(clear)
    for part in sorted(ballot.votes.keys() - clear.keys()):
        leaders = ballot.leaders(part)
        agreed = {each for each in leaders if (ballot.senders.get(part), each) in shown}
        if len(agreed) != 1 and ballot.doubts(part):
            return _doubt_about_order(name, part, ballot.examples[part], leaders)
        ballot.decided[part] = min(agreed) if len(agreed) == 1 else days.ISO if days.ISO in leaders else leaders[0]
    return None


def _has_few_of_its_own(spelling: str, votes: Counter[Fit]) -> bool:
    """One mistyped 31/04/26, which only fits as 2031, must not put the year first in all the other dates."""
    return sum(count for fit, count in votes.items() if fit.doubt) >= max(1, votes[Fit((spelling,))])


def _doubt_about_order(name: str, part: int, example: str, leaders: list[str]) -> Doubt:
    """Without `leaders`, every reading of the example is a choice."""
    dates = days.readings(days.without_clock(example))
    meanings = {each: f"{day.day} {day:%B %Y}" for each, day in dates.items() if each in leaders or not leaders}
    return Doubt(name, part, example, "format", meanings or dict(zip(leaders, leaders, strict=True)))


def decide_marks(ballots: Mapping[str, Ballot], integers: set[str], local: Sequence[bool]) -> list[Doubt]:
    """Decides all number columns. `local` says which parts may come from a place that writes decimal commas."""
    clear = {name: ballot.clear() for name, ballot in ballots.items()}
    doubts: dict[str, Doubt] = {}
    for name, ballot in ballots.items():
        ballot.decided = {}
        shown = {(ballot.senders.get(part), local[part], mark) for part, mark in clear[name].items()}
        for part in sorted(ballot.votes):
            mark = clear[name].get(part)
            if mark is None:
                elsewhere = {it for it in (POINT, COMMA) if (ballot.senders.get(part), local[part], it) in shown}
                beside = {marks[part] for marks in clear.values() if part in marks}
                mark = _likely_mark(ballot.doubts(part), elsewhere, beside, whole=name in integers, local=local[part])
            elif mark == COMMA and not local[part] and _rests_on_a_few(ballot.votes[part]):
                mark = None
            if mark is None:
                doubts.setdefault(name, _doubt_about_mark(name, part, ballot.examples[part]))
            ballot.decided[part] = mark or POINT
    return list(doubts.values())


def _likely_mark(doubts: set[str], elsewhere: set[str], beside: set[str], *, whole: bool, local: bool) -> str | None:
    """The mark of values like 1.234, from the column in other files, or else from the other columns of this file."""
    if len(elsewhere) == 1:
        return min(elsewhere)
    if beside == {COMMA} and (whole or POINT not in doubts):
        return COMMA
    # Few prices have three places, and a whole number needs none: $1.250 and 15.000 may well be thousands.
    if MONEY in doubts or (whole and ROUND in doubts and beside != {POINT}):
        return None
    if beside == {POINT} or not doubts or (not local and not beside and (whole or COMMA not in doubts)):
        return POINT
    return None


def _rests_on_a_few(votes: Counter[Fit]) -> bool:
    """One mistyped 1,5 must not turn every 1.234 of a comma-separated file into thousands."""
    return votes[Fit((COMMA,))] < votes[Fit((POINT, COMMA), POINT)]


def _doubt_about_mark(name: str, part: int, example: str) -> Doubt:
    digits = "".join(each for each in example if each.isdigit())
    fraction = f"a number between {int(digits[:-3])} and {int(digits[:-3]) + 1}"
    fraction = digits[:-3] if digits.endswith("000") else fraction
    meanings = {mark: fraction if mark in example else digits for mark in (POINT, COMMA)}
    return Doubt(name, part, example, "decimal_mark", meanings)
