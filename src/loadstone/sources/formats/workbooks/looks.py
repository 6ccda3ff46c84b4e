"""How a sheet looks, as far as that changes what its cells mean. Each kind of workbook stores it in its own way."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from loadstone.errors import Blocked

MOST_CELLS = 50_000_000
MOST_SPARSE_CELLS = 5_000_000
_SPARSE = 25
_FORMAT_PIECE = re.compile(r'"([^"]*)"|\\(.)|\[\$([^\]-]*)[^\]]*\]|\[[^\]]*\]|[_*].|General|[eE][+-]|(.)')
_UNIT = re.compile(r"[A-Z]{0,2}[$£¥¤₠-₿฿￥]|^\W*([^\W\d_]{1,3}\.?)\W*$")


class Shown(NamedTuple):
    """What a format adds to a number."""

    digits: int
    """Zeros are put before a whole number until it has so many."""
    unit: str | None
    """A currency sign, or a word as short as one: EUR, kr., Dr."""


@dataclass
class Looks:
    """Rows and columns are counted from 0."""

    merged: dict[int, list[range]] = field(default_factory=lambda: defaultdict(list))
    """For each column, the rows of each merged cell that starts in it."""
    shown: dict[int, dict[int, Shown]] = field(default_factory=lambda: defaultdict(dict))
    """By column and row."""
    is_1904: bool = False


@lru_cache(maxsize=1024)
def shown_by(number_format: str) -> Shown | None:
    """Goes by the format's first section, which is for positive numbers."""
    words = pattern = ""
    for quoted, escaped, currency, bare in _FORMAT_PIECE.findall(number_format):
        if bare == ";":
            break
        if bare.isascii() and (bare.isalpha() or bare in set("0#?.,%/@")):
            pattern += bare
        else:
            words += quoted + escaped + currency + bare
    if re.search(r"[ymdhs%@]", pattern, re.IGNORECASE):
        return None
    # A comma behind the digits shows thousands, so a word there is a scale like K or M.
    found = _UNIT.search(words)
    unit = found and (found[0] if not found[1] else None if pattern.endswith(",") else found[1])
    digits = len(pattern) if re.fullmatch("0[0#]+", pattern) else 0
    return Shown(digits, unit) if digits or unit else None


def check_extent(extent: int, filled: int, what: str) -> None:
    """A sheet is held in memory from corner to corner, however few of its cells are filled."""
    is_sparse = extent <= MOST_CELLS and extent > _SPARSE * filled
    if extent > (limit := MOST_SPARSE_CELLS if is_sparse else MOST_CELLS):
        message = f"{what}, which is more than the limit of {limit:,} cells{' for a nearly empty sheet' * is_sparse}."
        raise Blocked(message, hint="Delete stray cells, or save it as CSV.")
