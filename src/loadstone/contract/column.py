"""Converts one column of a source to its declared type. `row_pass` calls it for each bundle of rows."""

import json
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from functools import partial

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from loadstone.contract import numbers, times
from loadstone.contract.converted import Converted, first_of, in_groups, lost
from loadstone.contract.days import ISO
from loadstone.contract.raw import Raw, cleaned, raw, without
from loadstone.contract.rules import judged
from loadstone.contract.spelling import Ballot, DateCells, tally
from loadstone.contract.sql import Sql
from loadstone.contract.units import in_units
from loadstone.contract.years import OddYears
from loadstone.errors import Invalid
from loadstone.rows.arrays import (
    all_between,
    as_octets,
    bytes_of,
    each_distinct,
    flags,
    holds,
    integers,
    only,
    text,
    texts,
)
from loadstone.rows.cells import Kind, is_kind
from loadstone.rows.quotients import PLACES
from loadstone.spec.columns import NUMERIC, TEMPORAL, Column

_QUOTIENT = pa.decimal128(38, PLACES)
TRUE = ("true", "t", "yes", "y", "1", "1.0", "on", "wahr", "ja", "vrai", "oui", "verdadero", "sí", "si", "sim")
FALSE = ("false", "f", "no", "n", "0", "0.0", "off", "falsch", "nein", "nee", "faux", "non", "falso", "não")
OWN_NUMBERS = (Kind.NUMBER, Kind.FLOAT, Kind.LONG_NUMBER)
OWN_TIMES = (Kind.DATE, Kind.TIMESTAMP, Kind.TIMESTAMPTZ)
_FAULTY_KINDS = {
    Kind.LONG_NUMBER: "has more digits than a spreadsheet keeps: store it as text",
    Kind.SHEET_ERROR: "is an error in the sheet",
    Kind.REPEATED_KEY: "comes from a key that the record has twice",
    Kind.UNREADABLE: "cannot be read as text or as JSON",
}


def arrow_type(column: Column) -> pa.DataType:
    if column.type in NUMERIC:
        return numbers.arrow_type(column)
    return {**times.ARROW_TYPES, "text": pa.string(), "boolean": pa.bool_(), "json": pa.json_()}[column.type]


class ColumnReader:
    """Converts by the spelling that leads so far. Once `ballot` is decided, it converts by that."""

    def __init__(self, name: str, column: Column, mark: str | None, nulls: list[str], sql: Sql) -> None:
        self.name, self.column, self._sql = name, column, sql
        self._nulls = [*nulls, *column.nulls]
        self._plain = ISO if column.type in TEMPORAL else numbers.POINT
        self._pinned = column.format if column.type in TEMPORAL else column.decimal_mark or mark
        self.ballot = Ballot(self._plain) if column.type in NUMERIC + TEMPORAL and not self._pinned else None
        self.date_cells = DateCells()
        self.odd_years = OddYears()
        self.currencies: Counter[str] = Counter()
        self.currency = column.currency
        self._default = self._converted_default()

    def read(self, values: pa.Array, parts: pa.Array | int) -> Converted:
        """`parts` gives the part of each value, or of all."""
        column, absent, earlier = self.column, None, Converted(values)
        if column.default is not None and (kinds := raw(values).kinds) is not None:
            absent = is_kind(kinds, Kind.ABSENT)
        if column.parse:
            given, earlier = self._cleaned(values)
            parsed = self._sql.parse(column.parse, given.text, self.name)
            values, earlier = parsed.values, earlier.with_faults(parsed.faults)
        if values.type == _QUOTIENT and (column.type == "float" or (column.parse and column.type == "text")):
            # Its last places are no measurement, so a float need not keep them, nor text show their zeros.
            values = values.cast(pa.string()).cast(pa.float64())
        converted, plain = self._as_it_is(values), None
        if converted is None or column.pattern:
            given, unreadable = self._cleaned(values)
            earlier, plain = earlier.with_faults(unreadable.faults), given.text
            converted = converted or self._from_text(given, parts)
        converted = replace(converted, faults=earlier.with_faults(converted.faults).faults)
        if absent is not None and absent.true_count:
            faults = None if converted.faults is None else only(pc.invert(absent), converted.faults)
            converted = replace(converted, values=pc.if_else(absent, self._default, converted.values), faults=faults)
        converted = judged(converted, plain, self.name, column, self._sql)
        if plain is not None:
            self.odd_years.note(converted, plain, parts)
        if column.type == "json":
            return replace(converted, values=pa.ExtensionArray.from_storage(pa.json_(), converted.values))
        return converted

    def _converted_default(self) -> pa.Scalar:
        given = self.column.default
        if given is None:
            return text(None)
        plain = texts([None if given == "" else self.column.plain(given)])
        spelt = self.column.type in NUMERIC + TEMPORAL
        converted = self._own(plain) if spelt else self._from_text(Raw(plain, None), 0)
        if converted.faults is not None:
            message = f"The `default` of `{self.name}` {converted.faults[0]}."
            raise Invalid(message, hint="Make it fit the column's type.", where=f"source {self._sql.source}")
        return converted.values[0]

    def _cleaned(self, values: pa.Array) -> tuple[Raw, Converted]:
        """The text of the values, and the faults of those that have no true text."""
        given = raw(values)
        checked = Converted((cleaned if self.column.trim is True else without)(given.text, self._nulls))
        if given.kinds is not None:
            for kind in _FAULTY_KINDS.keys() & pc.unique(given.kinds).to_pylist():
                if kind != Kind.LONG_NUMBER or self.column.type != "float":
                    faulty = pc.and_(is_kind(given.kinds, Kind(kind)), pc.is_valid(checked.values))
                    checked = checked.refusing(faulty, _FAULTY_KINDS[Kind(kind)])
        return replace(given, text=checked.values), checked

    def _as_it_is(self, values: pa.Array) -> Converted | None:
        """Values whose own type is the column's, or casts to it without loss."""
        kind, wanted, types = values.type, arrow_type(self.column), pa.types
        exact = types.is_integer(kind) or types.is_decimal(kind)
        if self.column.type == "decimal" and types.is_integer(kind):
            values = values.cast(pa.decimal128(20, 0))
        fits = (
            (kind == wanted and self.column.type not in ("text", "json"))
            or (exact and self.column.type in ("integer", "decimal"))
            or (types.is_timestamp(kind) and types.is_timestamp(wanted) and bool(kind.tz) == bool(wanted.tz))
        )
        if fits and not self._nulls and self.column.era != "buddhist":
            with suppress(pa.ArrowInvalid):
                converted = Converted(values.cast(wanted))
                return times.within_the_calendar(converted) if self.column.type in TEMPORAL else converted
        return None

    def _from_text(self, given: Raw, parts: pa.Array | int) -> Converted:
        values = given.text
        match self.column.type:
            case "text":
                return _without_nul(values)
            case "boolean":
                return _booleans(values)
            case "json":
                return _json(given)
        if given.kinds is None:
            return self._in_one_currency(self._spelt(values, parts))
        values, signs = in_units(given, self.column)
        own = is_kind(given.kinds, *(OWN_TIMES if self.column.type in TEMPORAL else OWN_NUMBERS))
        written = pc.invert(own)
        if self.ballot and self.column.type in TEMPORAL:
            self.date_cells.note(values.filter(own))
        spelt = partial(self._spelt, parts=parts if isinstance(parts, int) else parts.filter(written))
        converted = in_groups(values, [(own, self._own), (written, spelt)])
        return self._in_one_currency(replace(converted, currencies=first_of([converted.currencies, signs])))

    def _own(self, values: pa.Array) -> Converted:
        if self.column.type in TEMPORAL:
            return times.read_times(values, self.column, ISO, self._sql.window.timezone, pinned=False)
        return numbers.read_numbers(values, self.column, numbers.POINT)

    def _by(self, spelling: str, values: pa.Array) -> Converted:
        if self.column.type in NUMERIC:
            return numbers.read_written(values, self.column, spelling)
        return times.read_times(values, self.column, spelling, self._sql.window.timezone, pinned=not self.ballot)

    def _spelt(self, values: pa.Array, parts: pa.Array | int) -> Converted:
        ballot = self.ballot
        if ballot is None:
            return self._by(self._pinned or self._plain, values)
        if ballot.decided is None:
            tried = ballot.latest
            converted = self._by(tried, values)
            chosen = {part: ballot.choose(part) for part in sorted(ballot.count(converted.votes, values, parts))}
            if set(chosen.values()) <= {tried}:
                return converted
        else:
            present = [parts] if isinstance(parts, int) else tally(parts)
            chosen = {part: ballot.decided.get(part, self._plain) for part in present}
        spellings = list(dict.fromkeys(chosen.values())) or [self._plain]
        if len(spellings) == 1:
            return self._by(spellings[0], values)
        masks = [pc.is_in(parts, integers(part for part in chosen if chosen[part] == each)) for each in spellings]
        # The first spelling also takes the parts whose values read alike under all.
        masks[0] = pc.or_(masks[0], pc.invert(pc.is_in(parts, integers(chosen))))
        return in_groups(values, [(mask, partial(self._by, each)) for mask, each in zip(masks, spellings, strict=True)])

    def _in_one_currency(self, converted: Converted) -> Converted:
        signs = converted.currencies
        if signs is None or signs.null_count == len(signs) or self.currency == "any":
            return converted
        self.currencies.update(tally(signs.drop_null()))
        self.currency = self.currency or self.currencies.most_common(1)[0][0]
        foreign = holds(pc.not_equal(signs, text(self.currency)))
        return converted.refusing(foreign, f"is in another currency than the column's {self.currency}")

    def settle_currency(self) -> bool:
        """Takes the commonest currency, and says whether rows were judged by another."""
        if self.column.currency or not self.currencies:
            return False
        guessed, self.currency = self.currency, self.currencies.most_common(1)[0][0]
        return guessed != self.currency


def _without_nul(values: pa.Array) -> Converted:
    if all_between(as_octets(bytes_of(values)), 1, None):
        return Converted(values)
    has_nul = holds(pc.match_substring(values, "\0"))
    return Converted(values).refusing(has_nul, "holds a NUL character, which databases cannot store")


def _booleans(values: pa.Array) -> Converted:
    places = pc.index_in(pc.utf8_lower(values), value_set=texts(TRUE + FALSE))
    booleans = flags(each in TRUE for each in TRUE + FALSE).take(places)
    return Converted(booleans).refusing(lost(values, booleans), "is neither true nor false")


def _json(given: Raw) -> Converted:
    values = given.text
    if given.kinds is not None:
        documents = holds(pc.match_substring_regex(values, r"^[\[{]"))
        words = pc.or_(pc.and_not(is_kind(given.kinds, Kind.STRING), documents), is_kind(given.kinds, *OWN_TIMES))
        quoted = each_distinct(only(words, values), partial(json.dumps, ensure_ascii=False))
        values = pc.coalesce(quoted, values)
    has_nul = holds(pc.match_substring_regex(values, r"(^|[^\\])(\\\\)*\\u0000"))
    broken = flags(each is not None and not _is_json(each) for each in values.to_pylist())
    converted = Converted(values).refusing(broken, "is not JSON")
    return converted.refusing(has_nul, "holds a NUL character, which databases cannot store")


_SKIMMER = msgspec.json.Decoder(msgspec.Raw)


def _is_json(document: str) -> bool:
    try:
        _SKIMMER.decode(document)
    except (msgspec.DecodeError, RecursionError):
        return False
    return True
