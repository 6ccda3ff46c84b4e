"""Keeps the secrets that this process has seen out of logs, records and alerts."""

import base64
import html
import json
import re
from typing import Any
from urllib.parse import quote, quote_plus

MASK = "***"
_SHORTEST_SECRET = 4  # masking anything shorter would shred ordinary text
_SECRET_NAME = re.compile(
    r"passw|passphrase|secret|token|api.?key|(^|[_-])key($|[_-])|credential|authorization|keyfile", re.I
)
_URL_PASSWORD = re.compile(r"(://[^/\s:@]*:)[^/\s@]+(?=@)")
_spellings: set[str] = set()


def names_a_secret(name: str) -> bool:
    return bool(_SECRET_NAME.search(name))


def remember_secret(secret: str | None) -> None:
    """Mask this text from now on, also where it is escaped or encoded."""
    if not secret or len(secret) < _SHORTEST_SECRET:
        return
    encoded = quote(secret, safe="")
    _spellings.update(
        {
            secret,
            encoded,
            re.sub(r"%[0-9A-F]{2}", lambda escape: escape[0].lower(), encoded),
            quote(secret),
            quote_plus(secret),
            html.escape(secret),
            json.dumps(secret)[1:-1],
            repr(secret)[1:-1],
            base64.b64encode(secret.encode()).decode().rstrip("="),
        }
    )


def known_secrets() -> list[str]:
    """Every spelling of every secret, longest first, so that none is left half masked."""
    return sorted(_spellings, key=len, reverse=True)


def mask(text: str) -> str:
    for spelling in known_secrets():
        text = text.replace(spelling, MASK)
    return _URL_PASSWORD.sub(rf"\1{MASK}", text) if "@" in text else text


def mask_all(value: Any) -> Any:
    """Mask each text inside a JSON value."""
    if isinstance(value, str):
        return mask(value)
    if isinstance(value, dict):
        return {key: mask_all(each) for key, each in value.items()}
    if isinstance(value, list):
        return [mask_all(each) for each in value]
    return value
