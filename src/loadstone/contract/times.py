"""Converts dates and times in their everyday spellings, exactly or not at all, for `column` and `guess`."""

from contextlib import suppress
from dataclasses import replace
from datetime import UTC

import pyarrow as pa
import pyarrow.compute as pc

from loadstone.contract import days, years, zones
from loadstone.contract.converted import Converted, Fit, in_groups, lost
from loadstone.contract.days import ISO
from loadstone.contract.numbers import POINT, lack_digits, read_numbers
from loadstone.rows.arrays import all_between, each_distinct, flags, holds, integer, matches, only, text, texts
from loadstone.spec.columns import COUNTED_FORMATS, Column

ARROW_TYPES = {"date": pa.date32(), "timestamp": pa.timestamp("us"), "timestamptz": pa.timestamp("us", "UTC")}
_DAY = r"[^:]*\d"
_HOURS = r"([01]\d|2[0-3])"
_ISO_CLOCK = rf"{_HOURS}:[0-5]\d(:[0-5]\d(\.\d{{1,6}})?)?( ?(Z|[+-]{_HOURS}(:?[0-5]\d)?))?"
_DAY_AND_CLOCK = r"^(?P<day>[^:]*?)(?:(?:[ ,]+(?:at )?|T)(?P<clock>\d\d?:.*))?$"
_EPOCH_SCALES = {"epoch": 6, "%s": 6, "epoch_ms": 3, "epoch_us": 0}
_EXCEL_1970 = 25_569
_EXCEL_DAYS = (61, 2_958_466)
"""Before March 1900, spreadsheets count a leap day that never was."""


def read_times(values: pa.Array, column: Column, spelling: str, timezone: str, *, pinned: bool) -> Converted:
    """`spelling` is the column's `format` if it is pinned, or else one of the formats that `days` knows."""
    kind, values = column.type, years.in_common_era(values, spelling, column)
    if spelling in COUNTED_FORMATS:
        converted = _read_counted(values, kind, spelling, timezone)
    elif spelling == ISO and (typed := _cast_iso(values, kind)) is not None:
        converted = Converted(typed, votes=[(Fit((ISO,)), pc.is_valid(values))])
    elif day_format := days.day_format(spelling):
        if spelt := _to_the_second(values, column, day_format, pinned=pinned):
            typed = _from_clocks(spelt.values, kind, timezone)
        else:
            spelt = plain_times(values, column, day_format, pinned=pinned)
            typed = _from_plain(spelt.values, kind, timezone)
        converted = replace(spelt, values=typed.values).with_faults(typed.faults)
    else:
        plain = each_distinct(values, lambda value: _by_whole_format(value, spelling, column))
        converted = _from_plain(plain, kind, timezone)
    if converted.values.null_count > values.null_count:
        what = "a date" if kind == "date" else "a time"
        reason = f"is not {what} in the format {spelling}" if pinned or spelling != ISO else f"is not {what}"
        converted = converted.refusing(lost(values, converted.values), reason)
    return within_the_calendar(replace(converted, sightings=years.odd_years(converted.values, spelling, column)))


def within_the_calendar(converted: Converted) -> Converted:
    is_date = converted.values.type == pa.date32()
    counts, unit = converted.values.view(pa.int32() if is_date else pa.int64()), zones.DAY if is_date else 1
    least, most = zones.EARLIEST // unit, zones.LATEST // unit
    found = pc.min_max(counts).as_py()
    if found["min"] is None or least <= found["min"] <= found["max"] <= most:
        return converted
    outside = holds(pc.or_(pc.less(counts, integer(least)), pc.greater(counts, integer(most))))
    return converted.refusing(outside, "is not between the years 1 and 9999")


def _cast_iso(values: pa.Array, kind: str) -> pa.Array | None:
    """Arrow's own cast is strict and quick, but takes an hour without minutes, and is slow to fail."""
    if kind == "date" or (pc.min(pc.binary_length(values)).as_py() or 19) >= (20 if kind == "timestamptz" else 16):
        with suppress(pa.ArrowInvalid):
            values[:16].cast(ARROW_TYPES[kind])
            return values.cast(ARROW_TYPES[kind])
    return None


def _to_the_second(values: pa.Array, column: Column, spelling: str, *, pinned: bool) -> Converted | None:
    """Microseconds on the wall clock, if all values end like ` 09:30:00`. Arrow reads that as a time on day zero."""
    if not all_between(pc.binary_length(values), 10, None):
        return None
    raw = values.view(pa.binary())
    try:
        for some in (raw[:16], raw):  # the cast is slow to fail
            clocks = pc.binary_replace_slice(some, 0, -9, "1970-01-01").view(pa.string()).cast(ARROW_TYPES["timestamp"])
    except pa.ArrowInvalid:
        return None
    encoded = pc.dictionary_encode(pc.binary_slice(raw, 0, -9).view(pa.string()))
    if matches(encoded.dictionary, _DAY).false_count:
        return None
    plain, votes = _distinct_days(encoded, column, spelling, pinned=pinned)
    midnights = plain.cast(ARROW_TYPES["timestamp"]).view(pa.int64()).take(encoded.indices)
    return Converted(pc.add(midnights, clocks.view(pa.int64())), votes=votes)


def plain_times(values: pa.Array, column: Column, spelling: str, *, pinned: bool) -> Converted:
    """The values as ISO 8601 text."""
    day_texts, clocks = _split(values)
    encoded = pc.dictionary_encode(day_texts)
    plain, votes = _distinct_days(encoded, column, spelling, pinned=pinned)
    plain = plain.take(encoded.indices)
    if clocks is None:
        return Converted(plain, votes=votes)
    too_fine = holds(pc.equal(clocks, text(days.TOO_FINE)))
    clocks = only(pc.invert(too_fine), clocks) if too_fine.true_count else clocks
    converted = Converted(pc.binary_join_element_wise(plain, clocks, text(" ")), votes=votes)
    return converted.refusing(too_fine, "has digits finer than a microsecond")


def _distinct_days(
    encoded: pa.DictionaryArray, column: Column, spelling: str, *, pinned: bool
) -> tuple[pa.Array, list[tuple[Fit, pa.Array]]]:
    """Each different day as ISO 8601 text, and the votes of all rows. A column has few, so Python reads those."""
    distinct = encoded.dictionary.to_pylist()
    votes = []
    if pinned:
        dates = [moment and moment.date() for moment in (days.parse(each, spelling) for each in distinct)]
    else:
        readings = [days.readings(each) for each in distinct]
        dates = [each.get(spelling) for each in readings]
        fits = [Fit(tuple(each), "order" if len(set(each.values())) > 1 else "") for each in readings]
        for fit in dict.fromkeys(each for each in fits if each.spellings):
            votes.append((fit, holds(flags(each == fit for each in fits).take(encoded.indices))))
    dates = [years.in_its_century(each, spelling, column) for each in dates]
    return texts([each.isoformat() if each else None for each in dates]), votes


def _split(values: pa.Array) -> tuple[pa.Array, pa.Array | None]:
    """The text of each day, and its time of day as ISO 8601 writes it, unless no value has one."""
    if not pc.match_substring(values, ":").true_count:
        return values, None
    day_texts, clocks = pc.extract_regex(values, _DAY_AND_CLOCK).flatten()
    clocks = pc.if_else(pc.equal(clocks, text("")), text("00:00"), clocks)
    iso = matches(clocks, _ISO_CLOCK)
    others = each_distinct(only(pc.invert(iso), clocks), days.plain_clock)
    return day_texts, pc.if_else(iso, pc.replace_substring(clocks, " ", ""), others)


def _by_whole_format(value: str, spelling: str, column: Column) -> str | None:
    moment = years.in_its_century(days.parse(value, spelling), spelling, column)
    if moment and column.type == "timestamptz" and not moment.tzinfo and spelling.endswith(("Z", "UTC", "GMT")):
        moment = moment.replace(tzinfo=UTC)
    offset = moment and moment.utcoffset()
    return None if moment is None or (offset and offset.seconds % 60) else moment.isoformat(sep=" ")


def _from_plain(plain: pa.Array, kind: str, timezone: str) -> Converted:
    def local(some: pa.Array) -> Converted:
        return _from_clocks(some.cast(ARROW_TYPES["timestamp"]).view(pa.int64()), kind, timezone)

    def with_offset(some: pa.Array) -> Converted:
        if kind == "timestamptz":
            return Converted(some.cast(ARROW_TYPES[kind]))
        reason = f"has an offset, which a {kind} would lose: use timestamptz"
        return Converted(pa.nulls(len(some), ARROW_TYPES[kind])).refusing(pc.is_valid(some), reason)

    if all_between(pc.binary_length(plain), 10, 10):  # dates alone
        return local(plain)
    zoned = holds(pc.match_substring_regex(plain, r"(Z|:\d\d(\.\d+)?[+-][\d:]+)$"))
    return in_groups(plain, [(pc.invert(zoned), local), (zoned, with_offset)])


def _from_clocks(clocks: pa.Array, kind: str, timezone: str) -> Converted:
    if kind == "date":
        count = pc.divide(clocks, integer(zones.DAY))
        timed = holds(pc.not_equal(pc.multiply(count, integer(zones.DAY)), clocks))
        dates = Converted(count.cast(pa.int32()).view(pa.date32()))
        return dates.refusing(timed, "has a time of day, which a date would lose: use timestamp")
    converted = zones.to_instants(clocks, timezone) if kind == "timestamptz" else Converted(clocks)
    return replace(converted, values=converted.values.view(ARROW_TYPES[kind]))


def _read_counted(values: pa.Array, kind: str, spelling: str, timezone: str) -> Converted:
    if spelling == "excel":
        serials = pc.replace_substring(only(matches(values, r"\d{1,7}([.,]\d+)?"), values), ",", ".").cast(pa.float64())
        known = pc.and_(pc.greater_equal(serials, integer(_EXCEL_DAYS[0])), pc.less(serials, integer(_EXCEL_DAYS[1])))
        # A serial is a binary fraction of a day, and spreadsheets keep milliseconds.
        millis = pc.round(pc.multiply(pc.subtract(only(known, serials), integer(_EXCEL_1970)), integer(86_400_000)))
        return _from_clocks(pc.multiply(millis.cast(pa.int64()), integer(1000)), kind, timezone)
    count = Column(type="decimal", precision=18, scale=_EPOCH_SCALES[spelling])
    numbers = read_numbers(only(pc.and_not(matches(values, r"-?[\d.eE+]+"), lack_digits(values)), values), count, POINT)
    instants = numbers.values.view(pa.decimal128(18, 0)).cast(pa.int64())
    if kind == "timestamptz":
        return Converted(instants.view(ARROW_TYPES[kind]))
    return _from_clocks(zones.to_clocks(instants, timezone), kind, timezone)
