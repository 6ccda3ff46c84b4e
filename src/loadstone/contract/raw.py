"""Turns values of any Arrow type into text, which is what `column` and `guess` work on."""

import pyarrow as pa
import pyarrow.compute as pc

from loadstone.frozen import frozen
from loadstone.rows.arrays import holds, only, text, texts, trimmed
from loadstone.rows.cells import CELLS, Kind, all_of_kind, cells_of

_TYPES = pa.types


@frozen
class Raw:
    text: pa.Array
    kinds: pa.Array | None
    """The kind of each value, unless all are raw text."""
    units: pa.Array | None = None


def simplified(values: pa.Array) -> pa.Array:
    """The same values, without a dictionary, and with the one string type that all of Arrow's functions take."""
    if _TYPES.is_dictionary(values.type):
        values = values.dictionary_decode()
    if _TYPES.is_large_string(values.type) or _TYPES.is_string_view(values.type) or _TYPES.is_null(values.type):
        return values.cast(pa.string())
    return values


def is_json(kind: pa.DataType) -> bool:
    return getattr(kind, "extension_name", "") == "arrow.json"


def raw(values: pa.Array) -> Raw:
    if values.type == pa.string():
        return Raw(values, None)
    return Raw(*as_cells(values).flatten())


def as_cells(values: pa.Array) -> pa.Array:
    kind = values.type
    if kind == CELLS:
        return values
    if is_json(kind):
        return all_of_kind(values.storage.cast(pa.string()), Kind.JSON)
    if _TYPES.is_timestamp(kind):
        plain = values.view(pa.timestamp(kind.unit)).cast(pa.string())
        plain = pc.replace_substring_regex(plain, r"(\.\d*[1-9])0*$|\.0*$", r"\1")
        if kind.tz:
            return all_of_kind(pc.binary_join_element_wise(plain, text("Z"), text("")), Kind.TIMESTAMPTZ)
        return all_of_kind(plain, Kind.TIMESTAMP)
    for is_of_kind, found in (
        (_TYPES.is_string, Kind.TEXT),
        (_TYPES.is_integer, Kind.NUMBER),
        (_TYPES.is_decimal, Kind.NUMBER),
        (_TYPES.is_floating, Kind.FLOAT),
        (_TYPES.is_boolean, Kind.BOOLEAN),
        (_TYPES.is_date, Kind.DATE),
    ):
        if is_of_kind(kind):
            return all_of_kind(values.cast(pa.string()), found)
    try:
        return cells_of(values.to_pylist(maps_as_pydicts="strict"))
    except (KeyError, ValueError, OverflowError):
        described = texts([f"a value of type {kind}"] * len(values))
        return all_of_kind(only(pc.is_valid(values), described), Kind.UNREADABLE)


def without(values: pa.Array, nulls: list[str]) -> pa.Array:
    """Text as it is, but with null for what is listed."""
    if not nulls:
        return values
    return only(pc.invert(pc.is_in(trimmed(values), value_set=texts([each.strip() for each in nulls]))), values)


def cleaned(values: pa.Array, nulls: list[str]) -> pa.Array:
    """Text without the space around it, and with null for what is empty or listed."""
    values = trimmed(values)
    filled = pc.binary_length(values).cast(pa.bool_())
    if nulls:
        filled = pc.and_not(filled, pc.is_in(values, value_set=texts([each.strip() for each in nulls])))
    return only(holds(filled), values) if filled.false_count else values
