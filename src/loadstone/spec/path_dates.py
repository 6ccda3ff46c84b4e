"""The dates in a path, which tell the equal files of different days apart."""

import re
from functools import cache

_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec".split()  # noqa: SIM905
_YEAR, _MONTH, _DAY = r"(?:19|20)\d\d", r"(?:0[1-9]|1[0-2])", r"(?:0[1-9]|[12]\d|3[01])"
_GAP = r"(?:[-_. ]|/(?:[a-z]+=)?)"
_WORD = rf"(?<![a-z])(?P<word>{'|'.join(_MONTHS)})(?:uary|ruary|ch|il|[ey]|ust|t|t?ember|ober)?(?![a-z])"
_CLOCK = rf"(?:(?:T|{_GAP})?(?P<clock>[0-2]\d(?:[-_.:]?[0-5]\d){{0,2}}))?"
_SPELLINGS = [
    rf"(?<!\d)(?:{each})(?!\d)"
    for each in (
        rf"(?P<year>{_YEAR})(?P<month>{_MONTH})(?P<day>{_DAY}){_CLOCK}",
        rf"(?P<year>{_YEAR}){_GAP}(?P<month>{_MONTH}|[1-9]){_GAP}(?P<day>{_DAY}|[1-9]){_CLOCK}",
        rf"(?P<either>[0-3]?\d[-_.][0-3]?\d|{_DAY}{_DAY})[-_.]?(?P<year>{_YEAR}){_CLOCK}",
        rf"(?P<year>{_YEAR})[-_. ]{_WORD}(?:[-_. ]?(?P<day>{_DAY}|[1-9]))?",
        rf"{_WORD}[-_. ]?(?P<day>{_DAY}|[1-9]),?[-_. ](?P<year>{_YEAR})",
        rf"(?:(?P<day>{_DAY}|[1-9])[-_. ]?)?{_WORD}[-_. ]?(?P<year>{_YEAR})",
        rf"(?P<year>{_YEAR})(?:{_GAP}?(?P<month>{_MONTH})|[-_ ]?(?P<period>[wq]\d\d?))",
        rf"(?:(?P<month>{_MONTH})|(?P<period>[wq]\d\d?))[-_. ](?P<year>{_YEAR})",
        rf"(?P<short>{_DAY}[-_.]{_DAY}[-_.]\d\d|\d\d[-_.]?{_MONTH}[-_.]?{_DAY})",
    )
]
"""The fuller ones first."""
_THREE_DIGITS = re.compile(r"\d\d\D?\d")


def dates_in(path: str) -> set[str]:
    """Each starts with its year, and is the same however its parts are separated.

    A day and a month that come before their year keep their order, since either may be meant.
    """
    dates = set()
    for spelling in map(_compiled, _SPELLINGS):
        if not _THREE_DIGITS.search(path):
            break
        dates |= {_plain(found.groupdict()) for found in spelling.finditer(path)}
        path = spelling.sub("|", path)
    return dates


@cache
def _compiled(spelling: str) -> re.Pattern[str]:
    """Only when it is needed, which in most runs none is."""
    return re.compile(spelling, re.IGNORECASE)


def _plain(parts: dict[str, str | None]) -> str:
    word = parts.get("word")
    month = str(_MONTHS.index(word.lower()) + 1) if word else parts.get("month")
    written = [month, *(parts.get(each) for each in ("day", "either", "short", "clock"))]
    numbers = [number.zfill(2) for each in written for number in re.findall(r"\d\d?", each or "")]
    return "-".join(filter(None, [parts.get("year"), (parts.get("period") or "").lower(), *numbers]))
