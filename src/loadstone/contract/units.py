"""Applies the units of a sheet's cells for `column`: the currency in a cell's format, and the workbook's calendar."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from loadstone.contract.raw import Raw
from loadstone.rows.arrays import each_distinct, holds, only, text
from loadstone.rows.cells import DAYS_FROM_1904
from loadstone.spec.columns import NUMERIC, Column

_DAYS_FROM_1900_TO_1904 = 1462


def in_units(given: Raw, column: Column) -> tuple[pa.Array, pa.Array | None]:
    """The values' text with no unit before it and with days counted from 1900, and their currencies."""
    values, units = given.text, given.units
    if units is None or units.null_count == len(units):
        return values, None
    from_1904 = holds(pc.equal(units, text(DAYS_FROM_1904)))
    if column.type in NUMERIC:
        signs = only(pc.and_not(pc.is_valid(values), from_1904), units)
        return pc.if_else(pc.is_valid(signs), pc.replace_substring_regex(values, r"^\S+ ", ""), values), signs
    if column.format == "excel":
        return pc.if_else(from_1904, each_distinct(values, _from_1900), values), None
    return values, None


def _from_1900(serial: str) -> str:
    return re.sub(r"^\d{1,7}(?=([.,]\d+)?$)", lambda days: str(int(days[0]) + _DAYS_FROM_1900_TO_1904), serial)
