"""Keeps the secrets that this process has seen out of logs, records and alerts.

A value is secret by where it came from: a connection, .env or a `${NAME}`. Its looks decide only where it may be
replaced, since `prod` or an e-mail address also stands in sentences, commands and rows by its own right.
"""

import base64
import html
import json
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any
from urllib.parse import quote, quote_plus, unquote

MASK = "***"
_SHORTEST_SECRET = 4  # masking anything shorter would shred ordinary text
_SHORTEST_KEY = 8
_NO_PART_OF_A_WORD = 12  # from this length on
_LEAST_READ_AHEAD = 100  # for each character shown, so that a URL's password is seen to its end
_SECRET_NAME = re.compile(
    r"passw|passphrase|secret|token|api.?key|(^|[_-])(key|pass|pwd)($|[_-])|credential|authorization|keyfile", re.I
)
_URL_PASSWORD = re.compile(r"(://[^/\s:@]*:)(?!\$\{\w+\}@)[^/\s@]+(?=@)")
_RANDOM = re.compile(r"(?=[A-Za-z0-9]{10})[A-Za-z0-9]*?[A-Za-z][0-9]+[A-Za-z]")
_COMMON = re.compile(
    r"true|false|none|null|prod(uction)?|test(ing)?|stag(e|ing)|develop(ment)?|live|local(host)?|public|main|default"
    r"|data|files?|rows?|tables?|runs?|load|full|(in|out)puts?|sources?|pipelines|warehouse|reports?|info|debug"
    r"|error|warning|json|parquet|hourly|daily|weekly|monthly|\d{1,5}|\d{4}-\d\d-\d\d",
    re.I,
)
_OURS = r"\$\{\w+\}|\bloadstone [a-z]+\b|(?<![\w-])--[a-z][a-z-]*\b(?![\w-])|\b\d{8}-\d{6}-\w{8}\b"
"""What is masked already, commands, their options and runs' ids."""


class _Reach(IntEnum):
    """Where a value is masked. Each takes in those before it."""

    ADDRESSES = 1
    TEXT = 2
    HINTS = 3
    DATA = 4


@dataclass
class _Known:
    spellings: dict[str, tuple[str, _Reach]] = field(default_factory=dict)
    """What each is shown as, and where."""
    own_names: set[str] = field(default_factory=set)
    patterns: dict[_Reach, re.Pattern[str] | None] = field(default_factory=dict)


_known = _Known()


def names_a_secret(name: str) -> bool:
    return bool(_SECRET_NAME.search(name))


def remember_secret(secret: str | None) -> None:
    """Mask this text from now on, also where it is escaped or encoded."""
    if secret:
        _remember(secret, MASK, _Reach.DATA if _is_a_key(secret) else _Reach.HINTS)


def remember_setting(name: str, value: str) -> None:
    """Show this value as `${NAME}` from now on."""
    value, shown = value.strip(), f"${{{name}}}"
    if _RANDOM.search(value) and "@" not in value:
        reach = _Reach.DATA
    elif names_a_secret(name) and not _COMMON.fullmatch(value):
        reach = _Reach.DATA if _is_a_key(value) else _Reach.TEXT
    else:
        reach = _Reach.ADDRESSES if _COMMON.fullmatch(value) else _Reach.TEXT
    _remember(value, shown, reach)
    for piece in _pieces(value):
        _remember(piece, shown, min(reach, _Reach.TEXT))


def remember_own_names(names: Iterable[str]) -> None:
    """A setting that equals the name of a pipeline, a source or an output does not hide that name."""
    _known.own_names.update(names)
    _known.patterns = {}


def known_secrets() -> list[str]:
    """Every spelling of what may be masked blindly, longest first, so that none is left half masked."""
    return sorted((it for it, (_, reach) in _known.spellings.items() if reach >= _Reach.HINTS), key=len, reverse=True)


def mask(text: str) -> str:
    return _without_url_passwords(_masked(text, _Reach.TEXT))


def masked_start(text: str, length: int) -> str:
    """Masked and cut, in a time that does not grow with the text.

    Half a secret would not be recognised, so it masks enough to fill the length even if all of it is secrets.
    """
    start = mask(text[: length * max([_LEAST_READ_AHEAD, *map(len, _known.spellings)])])
    return start if len(start) <= length else start[:length] + "…"


def mask_address(address: str) -> str:
    """Common words too are shown by their settings' names."""
    return _without_url_passwords(_masked(address, _Reach.ADDRESSES))


def mask_credentials(text: str) -> str:
    """For hints and attachments. Ordinary settings stay, so that a command can be pasted and a row is true."""
    return _without_url_passwords(_masked(text, _Reach.HINTS))


def mask_data(text: str) -> str:
    """For rows that may be loaded again: only keys that cannot be there by chance."""
    return _masked(text, _Reach.DATA)


def keys_in_data() -> list[str]:
    """The texts that `mask_data` replaces."""
    return [spelling for spelling, (_, reach) in _known.spellings.items() if reach is _Reach.DATA]


def mask_all(value: Any, how: Callable[[str], str] = mask) -> Any:
    """Mask each text inside a JSON value."""
    if isinstance(value, str):
        return how(value)
    if isinstance(value, dict):
        return {key: mask_all(each, how) for key, each in value.items()}
    if isinstance(value, list):
        return [mask_all(each, how) for each in value]
    return value


def mask_problem(fields: dict[str, Any]) -> dict[str, Any]:
    return {**mask_all(fields), "hint": mask_credentials(fields["hint"])}


def _is_a_key(value: str) -> bool:
    """Rather than a word or a column's name, as in SORT_KEY=order_date."""
    return len(value) >= _SHORTEST_KEY and not re.fullmatch(r"[a-z_]{,15}", value)


def _pieces(value: str) -> list[str]:
    """What is shown of it one at a time: the lines of a key, or an address without its login or last slash."""
    pieces = [line.strip() for line in value.splitlines() if len(line.strip()) >= _NO_PART_OF_A_WORD]
    if url := re.fullmatch(r"(\w+://)(?:[^/@]*@)?([^/?]+)(.*)", value):
        pieces.append(url[1] + url[2].lower() + url[3].rstrip("/"))
        pieces += [unquote(part) for part in re.split(r"[/?&=]", url[3]) if _RANDOM.search(part)]
    return [piece for piece in pieces if piece != value]


def _remember(secret: str, shown: str, reach: _Reach) -> None:
    if len(secret) < _SHORTEST_SECRET:
        return
    raw = secret.encode(errors="replace")
    encoded = quote(raw, safe="")
    spellings = {
        secret,
        encoded,
        re.sub(r"%[0-9A-F]{2}", lambda escape: escape[0].lower(), encoded),
        quote(raw),
        quote(raw, safe="!$%&'()*+,/:;=?@[]"),
        quote_plus(raw),
        html.escape(secret),
        json.dumps(secret)[1:-1],
        repr(secret)[1:-1],
        secret.replace("'", "''"),
        base64.b64encode(raw).decode().rstrip("="),
    }
    for spelling in spellings:
        before = _known.spellings.get(spelling, (MASK, reach))
        after = (shown if before[0] == MASK else before[0], max(reach, before[1]))
        if _known.spellings.get(spelling) != after:
            _known.spellings[spelling], _known.patterns = after, {}


def _masked(text: str, reach: _Reach) -> str:
    patterns = _known.patterns
    if reach not in patterns:
        patterns[reach] = _pattern(reach)
    pattern, spellings = patterns[reach], _known.spellings
    return pattern.sub(lambda it: spellings[it[0]][0] if it[0] in spellings else it[0], text) if pattern else text


def _pattern(least: _Reach) -> re.Pattern[str] | None:
    """All in one pass and the longest first, so that nothing is masked by half or twice."""
    choices = []
    for spelling, (_, reach) in sorted(_known.spellings.items(), key=lambda item: -len(item[0])):
        if reach < least or (reach < _Reach.HINTS and spelling in _known.own_names):
            continue
        is_word = reach < _Reach.HINTS and len(spelling) < _NO_PART_OF_A_WORD
        start = r"(?:(?<![^\W_])|(?<=%[0-9A-F]{2})|(?<=\\n))" if is_word and spelling[0].isalnum() else ""
        end = r"(?![^\W_])" if is_word and spelling[-1].isalnum() else ""
        choices.append(start + re.escape(spelling) + end)
    return re.compile("|".join([_OURS, *choices])) if choices else None


def _without_url_passwords(text: str) -> str:
    return _URL_PASSWORD.sub(rf"\1{MASK}", text) if "@" in text else text
