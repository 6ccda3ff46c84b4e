"""Guesses the narrowest type that loses nothing of a column's text. `profile` calls it for `loadstone add`."""

import re
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from loadstone.contract.column import OWN_NUMBERS, OWN_TIMES
from loadstone.contract.converted import Converted, Fit, in_groups
from loadstone.contract.days import ISO
from loadstone.contract.numbers import COMMA, MONEY, POINT, lack_digits, plain_numbers, read_numbers
from loadstone.contract.own_types import Digits
from loadstone.contract.raw import Raw, cleaned
from loadstone.contract.spelling import Ballot, DateCells
from loadstone.contract.times import plain_times
from loadstone.errors import counted
from loadstone.rows.arrays import flags, holds, matches, only, texts
from loadstone.rows.cells import Kind, is_kind
from loadstone.spec.columns import Column

_CODE_NAME = re.compile(
    r"(^|_)(zip|zipcode|postal|postcode|plz|phone|telephone|tel|mobile|fax|sku|ean|upc|gtin|isbn|barcode"
    r"|version|sort_code)\d*(_code|_number|$)"
)
_MONEY_NAME = re.compile(r"(^|_)(amount|price|cost|revenue|sales|profit|fee|tax|balance|subtotal|betrag|preis)$")
_DATE_NAME = re.compile(r"date|datum|fecha|(^|_)(day|dt|dob|on|at|time|timestamp|created|updated)$")
_CODE = r"-?0\d.*|\+ ?\d{7,}|\+ ?\d+( \d+)+|\d+[eE]\d+|[A-Za-z]+\d+|\d+( \d+){2,}|\d{3}( \d+)+"
"""Spellings that a number would lose: leading zeros, phone numbers, and codes like 12E3."""
_FORMULA = r'^="(.*)"$'
"""How an export keeps a spreadsheet from taking 00420 for a number."""
WITHOUT_FORMULA = """if(value like '="%"', replace(value[3:-2], '""', '"'), value)"""
_BOOLEANS = r"(?i:true|false|yes|no)|t|f"
_LONGEST_DECIMAL_SCALE = 9
_FIRST_VALUES = 256
_NULL_MARKS = ("NA", "NULL", "null", "NaN", "nan", "NaT", "\\N", "#N/A")
"""What R, pandas, spreadsheets and databases write where a value is missing."""


@dataclass
class _Trial:
    """How well the values fit one kind of type. It is given up once many do not."""

    misfits: int = 0
    example: str = ""
    given_up: bool = False

    def note(self, values: pa.Array, fitting: pa.Array, seen: int) -> None:
        others = values.filter(pc.invert(fitting)).drop_null()
        self.misfits += len(others)
        self.example = self.example or (others[0].as_py() if len(others) else "")
        self.given_up = self.misfits > 100 and 2 * self.misfits > seen


@dataclass
class Guess:
    """Gathers what a column's values show, by `add`, and then proposes its type, by `column`."""

    name: str
    seen: int = 0
    errors: set[str] = field(default_factory=set)
    """The error values of a sheet."""
    _null_marks: set[str] = field(default_factory=set)
    marks: Ballot = field(default_factory=lambda: Ballot(POINT))
    days: Ballot = field(default_factory=lambda: Ballot(ISO))
    _date_cells: DateCells = field(default_factory=DateCells)
    _number: _Trial = field(default_factory=_Trial)
    _time: _Trial = field(default_factory=_Trial)
    _boolean: _Trial = field(default_factory=_Trial)
    _digits: dict[str, Digits] = field(default_factory=lambda: {POINT: Digits(), COMMA: Digits()})
    _currencies: set[str] = field(default_factory=set)
    _spellings: list[pa.Array] = field(default_factory=list)
    """The different values that are written as bare numbers."""
    _traits: set[str] = field(default_factory=set)
    """What at least one value has shown."""

    def add(self, given: Raw, parts: pa.Array | int) -> None:
        """A few first values rule out most types, so that the rest need not be tried."""
        for rows in (slice(None),) if self.seen else (slice(_FIRST_VALUES), slice(_FIRST_VALUES, None)):
            some = Raw(given.text[rows], None if given.kinds is None else given.kinds[rows])
            self._add(some, parts if isinstance(parts, int) else parts[rows])

    def _add(self, given: Raw, parts: pa.Array | int) -> None:
        values = cleaned(given.text, [])
        if (formulas := holds(pc.starts_with(values, '="'))).true_count:
            self._mark("formula", pc.and_(formulas, matches(values, _FORMULA)))
            self._mark("code", matches(values, r'="\d+"'))
            values = cleaned(pc.replace_substring_regex(values, _FORMULA, r"\1"), [])
        if given.kinds is not None:
            broken = is_kind(given.kinds, Kind.SHEET_ERROR)
            self.errors.update(pc.unique(values.filter(broken)).to_pylist())
            values = only(pc.invert(broken), values)
            self._mark("long number", is_kind(given.kinds, Kind.LONG_NUMBER))
            self._mark("float", is_kind(given.kinds, Kind.FLOAT))
        if all(trial.given_up for trial in (self._boolean, self._number, self._time)) and given.kinds is None:
            return
        if (marked := pc.is_in(values, value_set=texts(_NULL_MARKS))).true_count:
            self._null_marks.update(pc.unique(values.filter(marked)).to_pylist())
            values = only(pc.invert(marked), values)
        if values.null_count == len(values):
            return
        self.seen += len(values) - values.null_count
        if not self._boolean.given_up:
            self._boolean.note(values, matches(values, _BOOLEANS), self.seen)
            # A column of NO alone may be Norway, and one of f alone may be female.
            self._mark("surely boolean", pc.and_not(pc.is_valid(values), matches(values, "NO|f")))
        for trial, attempt, kinds in (
            (self._number, self._as_numbers, OWN_NUMBERS),
            (self._time, self._as_times, OWN_TIMES),
        ):
            if not trial.given_up:
                own = flags([False] * len(values)) if given.kinds is None else is_kind(given.kinds, *kinds)
                trial.note(values, attempt(values, own, parts), self.seen)

    def _mark(self, trait: str, mask: pa.Array) -> None:
        if mask.true_count:
            self._traits.add(trait)

    def _as_numbers(self, values: pa.Array, own: pa.Array, parts: pa.Array | int) -> pa.Array:
        whole = matches(values, r"-?\d+")
        self._mark("whole number", whole)
        self._mark("cents", matches(values, r".*[.,]\d\d\D*"))
        self._mark("code", pc.and_not(matches(values, _CODE), own))
        self._mark("comma", holds(pc.match_substring(values, COMMA)))
        self._mark("cut", pc.and_not(lack_digits(values), own))
        self._spellings.append(pc.unique(values.filter(pc.and_not(matches(values, r"\d+(\.\d+)?"), own))))
        readings = {}
        for mark in (POINT, COMMA):
            readings[mark] = in_groups(
                values,
                [
                    (whole, Converted),
                    (pc.and_not(own, whole), lambda some: Converted(plain_numbers(some, POINT).values)),
                    (pc.invert(pc.or_(own, whole)), lambda some, mark=mark: plain_numbers(some, mark)),  # type: ignore[misc]
                ],
            )
            self._digits[mark].widen(readings[mark].values)
            if (signs := readings[mark].currencies) is not None:
                self._currencies.update(pc.unique(signs.drop_null()).to_pylist())
            digits = self._digits[mark]
            if digits.scale > _LONGEST_DECIMAL_SCALE or digits.whole > 15:
                floats = read_numbers(readings[mark].values, Column(type="float"), POINT)
                self._traits.update(() if floats.faults is None else [f"no float by {mark}"])
        votes = readings[POINT].votes
        thousands = [rows for fit, rows in votes if fit.doubt == POINT and rows.true_count]
        self._traits.update("one dot" for _ in thousands)
        if _MONEY_NAME.search(self.name):
            votes = votes + [(Fit((POINT, COMMA), MONEY), rows) for rows in thousands]
        self.marks.count(votes, values, parts)
        return pc.or_(*(pc.is_valid(each.values) for each in readings.values()))

    def _as_times(self, values: pa.Array, own: pa.Array, parts: pa.Array | int) -> pa.Array:
        written = only(pc.invert(own), values)
        self._date_cells.note(values.filter(own))
        votes = plain_times(written, Column(type="date"), ISO, pinned=False).votes
        self.days.count(votes, written, parts)
        timed = holds(pc.match_substring(values, ":"))
        zoned = matches(only(timed, values), r".*:\d\d(\.\d+)? ?([AP]M ?)?(Z|UTC|GMT|(UTC|GMT)?[+-][\d:]+)")
        self._mark("zoned", zoned)
        self._mark("local", pc.and_not(pc.is_valid(values), zoned))
        self._mark("clock", timed)
        self._traits.update("two-digit year" for fit, rows in votes if "%y" in fit.spellings[0] and rows.true_count)
        fitting = own
        for _, rows in votes:
            fitting = pc.or_(fitting, rows)
        return fitting

    @property
    def is_time(self) -> bool:
        compact = not self._number.misfits
        mixed = {"zoned", "local"} <= self._traits
        # 1.20.10 may be a version, and 20-10-11 a sort code.
        unlikely = not self._has_a_date_name and (
            compact or ("two-digit year" in self._traits and _CODE_NAME.search(self.name))
        )
        return bool(self.seen) and not self._time.misfits and not mixed and not unlikely

    @property
    def is_number(self) -> bool:
        coded = "code" in self._traits or len(self._currencies) > 1 or _CODE_NAME.search(self.name)
        return bool(self.seen) and not self._number.misfits and not coded and not self.is_time

    @property
    def may_be_whole(self) -> bool:
        """Beside 12, a 1,234 is more likely a count than a number with three places."""
        return "whole number" in self._traits or ("one dot" in self._traits and not self._digits[POINT].scale)

    @property
    def has_formulas(self) -> bool:
        return "formula" in self._traits

    def _twins(self) -> list[str]:
        """Two values, if there are any, that are one number and differ only in their last zeros."""
        written = pc.unique(pa.chunked_array(self._spellings, pa.string()))
        padded = written.filter(pc.and_(pc.ends_with(written, "0"), pc.match_substring(written, POINT)))
        bare = pc.ascii_rtrim(pc.ascii_rtrim(padded, "0"), POINT)
        spelt = {each: each for each in written.filter(pc.is_in(written, value_set=bare)).to_pylist()}
        for number, value in zip(bare.to_pylist(), padded.to_pylist(), strict=True):
            if spelt.setdefault(number, value) != value:
                return [spelt[number], value]
        return []

    @property
    def _has_a_date_name(self) -> bool:
        return bool(_DATE_NAME.search(self.name))

    def nulls(self, column: Column) -> list[str]:
        """In text, NA may be Namibia. Among numbers, dates or booleans it is a missing value."""
        return sorted(self.errors | (set() if column.type == "text" else self._null_marks))

    def column(self, mark: str, *, local: bool) -> tuple[Column, str]:
        """The type, and what a person should know about it."""
        if self._date_cells.look_swapped(self.days):
            return Column(), "part dates and part text, as when a spreadsheet has swapped day and month"
        if self.is_time:
            kind = "timestamptz" if "zoned" in self._traits else "timestamp" if "clock" in self._traits else "date"
            return Column.model_validate(kind), ""
        # In a comma-separated file, 192.168.100.200 is no number.
        if self.is_number and (mark == POINT or local or self._currencies or self._traits & {"comma", "one dot"}):
            column, note = self._numeric(mark)
            # A later file may be in another currency throughout.
            currency = next(iter(self._currencies), None) if column.type != "text" else None
            return column.model_copy(update={"currency": currency}), note
        if self.seen and not self._boolean.misfits and "surely boolean" in self._traits:
            return Column(type="boolean"), ""
        if len(self._currencies) > 1 and not self._number.misfits:
            return Column(), f"amounts in several currencies: {' '.join(sorted(self._currencies))}"
        for trial, what in ((self._time, "dates"), (self._number, "numbers")):
            if 0 < 2 * trial.misfits < self.seen and not trial.given_up and "code" not in self._traits:
                example = " ".join(trial.example.split())[:30]
                return Column(), f"{what} but for {counted(trial.misfits, 'value')} like `{example}`"
        return Column(), ""

    def _numeric(self, mark: str) -> tuple[Column, str]:
        digits = self._digits[mark]
        money = bool(self._currencies or _MONEY_NAME.search(self.name))
        if "long number" in self._traits:
            return Column(type="float"), "the sheet keeps only 15 digits of these"
        if "cut" in self._traits:
            if digits.scale and f"no float by {mark}" not in self._traits:
                return Column(type="float"), ""
            return Column(), "a spreadsheet has cut these numbers short, and their last digits are lost"
        if digits.scale and mark == POINT and not money and (twins := self._twins()):
            return Column(), f"{' and '.join(twins)} would be one number. If they are, make it a decimal"
        if not digits.scale and not money and not self._traits & {"cents", "float"}:
            counts_time = self._has_a_date_name and digits.whole in (5, 10, 13)
            spelling = {5: "excel", 10: "epoch", 13: "epoch_ms"}.get(digits.whole)
            note = f"if these are times: {{type: timestamp, format: {spelling}}}" if counts_time else ""
            return (Column(type="integer"), note) if digits.whole <= 19 else (Column(), "")
        decimal = digits.decimal(least_scale=2)
        measured = "float" in self._traits or digits.scale > _LONGEST_DECIMAL_SCALE
        if (decimal is None or (measured and not money)) and f"no float by {mark}" not in self._traits:
            return Column(type="float"), ""
        return decimal or Column(), ""
