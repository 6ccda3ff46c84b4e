"""When two headers are the same, and the column name that a header gives."""

import re
import unicodedata
from functools import lru_cache

MOST_COLUMNS = 5_000
_WORD_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[0-9])(?=[A-Z][a-z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_NTH = re.compile(r"(.*)#([1-9][0-9]?)", re.DOTALL)


def _words(header: str) -> list[str]:
    plain = unicodedata.normalize("NFKC", header).replace("'", "").replace("\u2019", "")
    return "".join(each if unicodedata.category(each)[0] in "LMN" else " " for each in plain).split()


@lru_cache(maxsize=4 * MOST_COLUMNS)
def header_key(header: str) -> str:
    """What is left of a header without its case, spacing and punctuation."""
    return "".join(_words(header)).casefold() or header.strip()


@lru_cache(maxsize=4 * MOST_COLUMNS)
def snake_case(header: str) -> str:
    return "_".join(_words(_WORD_BREAK.sub(" ", header))).lower()


def numbered(place: int) -> str:
    """The name of a column that has no header, from its index."""
    return f"column_{place + 1}"


def nth(wanted: str) -> tuple[str, int]:
    """`Notes#2` is the second header `Notes`. Gives the header and its count, or 0 if there is no count."""
    found = _NTH.fullmatch(wanted)
    return (found[1], int(found[2])) if found else (wanted, 0)
