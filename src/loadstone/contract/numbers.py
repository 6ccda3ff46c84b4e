"""Converts numbers in their everyday spellings, exactly or not at all, for `column` and `guess`."""

import math
import re
from dataclasses import replace
from decimal import Decimal
from functools import lru_cache

import pyarrow as pa
import pyarrow.compute as pc

from loadstone.contract.converted import Converted, Fit, combined, lost
from loadstone.errors import counted
from loadstone.rows.arrays import all_between, as_octets, bytes_of, each_distinct, holds, integer, matches, only, text
from loadstone.spec.columns import Column

POINT, COMMA = ".", ","
MONEY, ROUND = "money", "round"
"""Further doubts about a value like 1.250: that it has a currency, and that it ends in a zero."""
_SPACES = " \u00a0\u202f\u2009"
_GAP = f"[{_SPACES}'\u2019]"
_DIGITS = {
    POINT: rf"(\d+|[1-9]\d{{0,2}}((,\d{{3}})+|({_GAP}\d{{3}})+)|[1-9]\d?(,\d\d)+,\d{{3}})(\.\d*)?|\.\d+",
    COMMA: rf"(\d+|[1-9]\d{{0,2}}((\.\d{{3}})+|({_GAP}\d{{3}})+))(,\d*)?|,\d+",
}
_DOUBTFUL = r"[1-9]\d{0,2}\%s\d{3}"
_PIECES = (
    rf"^(?P<before>(?:R[sp]\.|kr\.|Fr\.|[^\d.,]){{0,12}})(?P<digits>[\d.,](?:[\d.,{_GAP[1:-1]}]*[\d.,])?)"
    r"(?P<exponent>(?:[eE][+-]?\d{1,4})?)(?P<after>\D{0,12})$"
)
_CURRENCY = (
    r"[A-Z]{0,2}[$£¥]|[¤₠-₿฿円元￥]|R[sp]\.?|RM|kr\.?|Fr\.|zł|Kč|Ft|lei|"
    "USD|EUR|GBP|JPY|CHF|CAD|AUD|NZD|CNY|HKD|SGD|INR|KRW|SEK|NOK|DKK|PLN|CZK|HUF|RON|TRY|RUB|UAH|BRL|MXN|ZAR|AED|ILS"
)
_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
_LONGEST = 400


def arrow_type(column: Column) -> pa.DataType:
    if column.type == "decimal":
        return pa.decimal128(column.precision, column.scale)
    return pa.int64() if column.type == "integer" else pa.float64()


def read_written(values: pa.Array, column: Column, mark: str) -> Converted:
    """Numbers that came as text, which a spreadsheet may have shortened on the way."""
    converted = read_numbers(values, column, mark)
    if column.type == "float" or b"+" not in bytes_of(values).to_pybytes():
        return converted
    return converted.refusing(lack_digits(values), "has lost its last digits, as in a spreadsheet: export it in full")


def lack_digits(values: pa.Array) -> pa.Array:
    """A spreadsheet writes a number of 12 digits or more like 4.11111E+15, and zeros would take the others' place."""

    def if_short(value: str) -> str | None:
        mantissa, _, exponent = value.upper().partition("E+")
        return value if int(exponent) >= max(11, sum(map(str.isdigit, mantissa))) else None

    return pc.is_valid(each_distinct(only(matches(values, r"[+-]?\d([.,]\d+)?[eE]\+\d{2,3}"), values), if_short))


def read_numbers(values: pa.Array, column: Column, mark: str) -> Converted:
    """Most values are bare digits that surely fit the type. Only the others are taken apart."""
    if column.type == "integer" and _are_short_digits(values):
        return Converted(values.cast(pa.int64()))
    bare = matches(values, _bare_pattern(column, mark))
    if bare.true_count == len(values) - values.null_count:
        return _read_bare(values, column, mark)
    others = pc.and_not(pc.is_valid(values), bare)
    rest = _read_any(values.filter(others), column, mark).spread(others)
    return combined([_read_bare(only(bare, values), column, mark), rest])


def _are_short_digits(values: pa.Array) -> bool:
    digits = all_between(as_octets(bytes_of(values)), ord("0"), ord("9")) or not pc.ascii_is_decimal(values).false_count
    return digits and all_between(pc.binary_length(values), 1, 18)


def _with_points(values: pa.Array) -> pa.Array:
    """One byte for another moves no text, so all are changed at once."""
    validity, offsets, data = values.buffers()
    changed = pa.py_buffer(data.to_pybytes().replace(b",", b"."))
    return pa.Array.from_buffers(pa.string(), len(values), [validity, offsets, changed], offset=values.offset)


def _bare_pattern(column: Column, mark: str) -> str:
    if column.type == "integer":
        return rf"-?\d{{1,18}}(\{mark}00?)?"
    whole, scale = (7, 8) if column.type == "float" else (column.precision - column.scale, column.scale)
    return (rf"-?\d{{1,{whole}}}" if whole else "-?0") + (rf"(\{mark}\d{{1,{scale}}})?" if scale else "")


def _read_bare(values: pa.Array, column: Column, mark: str) -> Converted:
    marked = holds(pc.match_substring(values, mark))
    votes = [(Fit((mark,)), marked)]
    if column.type == "float" or column.scale > 2:
        doubtful = matches(values, "-?" + _DOUBTFUL % mark)
        votes = [(Fit((mark,)), pc.and_not(marked, doubtful)), (Fit((POINT, COMMA), mark), doubtful)]
    if mark == COMMA and marked.true_count:
        values = _with_points(values)
    if column.type == "integer" and marked.true_count:
        values = values.cast(pa.decimal128(20, 2))
    return Converted(values.cast(arrow_type(column)), votes=votes)


def _read_any(values: pa.Array, column: Column, mark: str) -> Converted:
    plain = plain_numbers(values, mark)
    typed = (_floats if column.type == "float" else _exact)(plain.values, column)
    votes = [vote for vote in plain.votes if vote[0].doubt != ROUND or column.type == "integer"]
    return replace(plain, values=typed.values, votes=votes).with_faults(typed.faults)


def plain_numbers(values: pa.Array, mark: str) -> Converted:
    """Numbers as text with nothing but a minus, digits and a point."""
    original = values
    if pc.match_substring_regex(values, "[\uff01-\uff5e]").true_count:
        values = each_distinct(values, lambda value: value.translate(_FULL_WIDTH))
    # An accountant's zero is a dash behind a currency sign.
    dashes = matches(values, rf"({_CURRENCY})[{_SPACES}]*-|-[{_SPACES}]*({_CURRENCY})")
    if dashes.true_count:
        values = pc.if_else(dashes, pc.replace_substring(values, "-", "0"), values)
    values = only(pc.less(pc.binary_length(values), integer(_LONGEST)), values)
    before, digits, exponent, after = pc.extract_regex(values, _PIECES).flatten()
    frames = pc.binary_join_element_wise(before, after, text("0"))
    signs = each_distinct(frames, lambda frame: _frame(frame)[0])
    digits = only(pc.is_valid(signs), digits)
    fits = {each: matches(digits, _DIGITS[each]) for each in (POINT, COMMA)}
    votes = [(Fit((one,)), pc.and_not(fits[one], fits[other])) for one, other in ((POINT, COMMA), (COMMA, POINT))]
    doubtful = {each: matches(digits, _DOUBTFUL % each) for each in (POINT, COMMA)}
    votes += [(Fit((POINT, COMMA), each), rows) for each, rows in doubtful.items()]
    if doubtful[POINT].true_count:
        priced = pc.is_valid(each_distinct(only(doubtful[POINT], frames), lambda frame: _frame(frame)[1]))
        votes += [(Fit((POINT, COMMA), MONEY), priced)]
        votes += [(Fit((POINT, COMMA), ROUND), holds(pc.ends_with(only(doubtful[POINT], digits), "0")))]
    digits = pc.replace_substring(only(fits[mark], digits), COMMA if mark == POINT else POINT, "")
    if pc.match_substring_regex(digits, _GAP).true_count:
        digits = pc.replace_substring_regex(digits, _GAP, "")
    plain = pc.binary_join_element_wise(signs, pc.replace_substring(digits, COMMA, POINT), exponent, text(""))
    scientific = holds(pc.not_equal(exponent, text("")))
    if scientific.true_count:
        plain = pc.if_else(scientific, each_distinct(only(scientific, plain), _without_exponent), plain)
    currencies = each_distinct(only(fits[mark], frames), lambda frame: _frame(frame)[1])
    other_mark = pc.and_not(fits[COMMA if mark == POINT else POINT], fits[mark])
    return (
        Converted(plain, None, votes, currencies)
        .refusing(other_mark, f"is not a number with the decimal mark `{mark}`")
        .refusing(lost(original, plain), "is not a number")
    )


@lru_cache(maxsize=4096)
def _frame(frame: str) -> tuple[str | None, str | None]:
    """The sign and the currency in what stands around a number, which is written as 0. No sign means no number."""
    bare = re.sub(f"[{_SPACES}]", "", frame).replace("\u2212", "-").replace("\u2013", "-")
    currency = re.search(_CURRENCY, bare)
    if currency:
        bare = bare.replace(currency[0], "", 1)
    return {"0": "", "+0": "", "-0": "-", "0-": "-", "(0)": "-"}.get(bare), currency[0] if currency else None


def _without_exponent(number: str) -> str | None:
    exact = Decimal(number)
    return format(exact, "f") if abs(exact.adjusted()) < _LONGEST else None


def digits_of(plain: pa.Array) -> tuple[pa.Array, pa.Array]:
    """The digits before and behind the point, without the zeros that say nothing."""
    halves = pc.split_pattern(pc.binary_join_element_wise(plain, text(""), text(POINT)), POINT)
    whole, fraction = (pc.list_element(halves, integer(place)) for place in (0, 1))
    return pc.ascii_ltrim(whole, "-0"), pc.ascii_rtrim(fraction, "0")


def _exact(plain: pa.Array, column: Column) -> Converted:
    is_integer = column.type == "integer"
    most, scale = (19, 0) if is_integer else (column.precision - column.scale, column.scale)
    whole, fraction = digits_of(plain)
    too_fine = holds(pc.greater(pc.binary_length(fraction), integer(scale)))
    too_large = holds(pc.greater(pc.binary_length(whole), integer(most)))
    negative = pc.starts_with(plain, "-")
    if is_integer:
        beyond = pc.greater(whole, pc.if_else(negative, text(str(2**63)), text(str(2**63 - 1))))
        too_large = pc.or_(too_large, holds(pc.and_(beyond, pc.equal(pc.binary_length(whole), integer(most)))))
    pieces = [pc.if_else(negative, text("-0"), text("0")), whole, *([] if is_integer else [text(POINT), fraction])]
    fitting = only(pc.invert(pc.or_(too_fine, too_large)), pc.binary_join_element_wise(*pieces, text("")))
    fine = "is not a whole number" if is_integer else f"has more decimal places than `scale` allows ({scale})"
    large = "is too large for an integer" if is_integer else f"has more than {counted(most, 'digit')} before the point"
    return Converted(fitting.cast(arrow_type(column))).refusing(too_fine, fine).refusing(too_large, large)


def _floats(plain: pa.Array, column: Column) -> Converted:
    """A float keeps any 15 digits. Longer numbers are tried one by one."""
    floats = plain.cast(pa.float64())
    unsure = pc.and_(pc.greater(pc.binary_length(plain), integer(15)), pc.not_equal(floats.cast(pa.string()), plain))
    unsure = holds(unsure)
    if not unsure.true_count:
        return Converted(floats)
    rounded = pc.is_valid(each_distinct(only(unsure, plain), lambda number: None if _is_a_float(number) else "no"))
    return Converted(floats).refusing(rounded, "has more digits than a float keeps")


def _is_a_float(number: str) -> bool:
    nearest = float(number)
    digits = len(number.lstrip("-").replace(POINT, "").strip("0"))
    spelt = (repr(nearest), f"{nearest:.{max(digits - 1, 0)}e}")
    return math.isfinite(nearest) and any(Decimal(each) == Decimal(number) for each in spelt)
