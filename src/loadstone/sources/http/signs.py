"""Knows how APIs commonly report an error, or that there are more pages, for `page` and `paging`."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from loadstone.rows.headers import header_key
from loadstone.sources.http.links import means_next
from loadstone.sources.http.spec import HttpSource

_ERROR = re.compile(r"errors?|err(or)?(message|msg|code|description)|exception|fault")
_NO_ERROR = ("ok", "0", "none", "null", "false", "success")
_MESSAGE = re.compile(r"message|msg|detail|reason|note|information")
_BESIDE_A_MESSAGE = re.compile(r"code|status|statuscode|type|title|timestamp|path|requestid|documentationurl")
_NEXT = re.compile(
    r"(odata)?next(page|records)?(url|uri|link|href|cursor|token|offset|marker|key|number)?|continuation(token)?"
)
_MORE = re.compile(
    r"has(more|next)(pages?|results|items|records)?|more(results|items|records)?|istruncated|exceededtransferlimit"
)
_LAST = re.compile(r"(is)?last(page)?")
_TOKEN = re.compile(r"cursor|after|offset|scrollid|pagetoken|bookmark")
_TOTAL = re.compile(r"(wp|odata)?(count|total(count|results|records|items|entries|elements|size|rows|hits)?|numfound)")
_PAGES = re.compile(r"(wp)?totalpages|pagecount|pages|lastpage|numpages|nbpages")
_DEEPEST = 4


@dataclass(frozen=True)
class Sign:
    """What shows that a last page is not the last."""

    what: str
    keys: str = "`page_param`, `offset_param` or `next`"
    """Those that would read on."""
    next: str | None = None
    """The path to the next page's URL, if that is all it takes."""


def is_true(flag: Any) -> bool:
    return flag.strip().lower() not in ("", "false", "0", "no") if isinstance(flag, str) else bool(flag)


def reports_an_error(document: Any, spec: HttpSource) -> bool:
    """A key that holds the records, or that a column reads, is data whatever its name."""
    if not isinstance(document, dict):
        return False
    paths = [spec.records] if spec.records else [column.from_ or name for name, column in spec.columns.items()]
    data = {header_key(path.partition(".")[0]) for path in paths}
    said = {header_key(key): value for key, value in document.items() if header_key(key) not in data}
    only_a_message = len(said) == len(document) and all(
        _MESSAGE.fullmatch(key) or _BESIDE_A_MESSAGE.fullmatch(key) for key in said
    )
    codes = [said.get(key) for key in ("status", "statuscode", "code")] if spec.records else []
    return (
        any(_ERROR.fullmatch(key) and value and str(value).lower() not in _NO_ERROR for key, value in said.items())
        or any(said.get(key) is False for key in ("ok", "success"))
        or str(said.get("status")).lower() in ("error", "fail", "failure")
        or any(type(code) is int and 400 <= code < 600 for code in codes)
        or (only_a_message and has_a_message(document))
    )


def has_a_message(document: Any) -> bool:
    pairs = document.items() if isinstance(document, dict) else ()
    return any(_MESSAGE.fullmatch(header_key(key)) and isinstance(value, str) and value for key, value in pairs)


def sign_of_more(envelope: Any, headers: Mapping[str, str], count: int, *, guess: bool) -> Sign | None:
    """With `guess`, counts and bare cursors are signs too. An API that is paged rightly may give those at its end."""
    own = [(name, header_key(name.removeprefix("x-")), value) for name, value in headers.items() if name[:2] == "x-"]
    facts = [*_facts(envelope), *own]
    if any(
        (_MORE.fullmatch(key) and not is_true(value)) or (_LAST.fullmatch(key) and value is True)
        for _, key, value in facts
    ):
        return None
    for path, key, value in facts:
        is_token = guess and _TOKEN.fullmatch(key) and isinstance(value, str) and not value.isdecimal()
        if (_NEXT.fullmatch(key) or is_token) and value is not True and is_true(value):
            if re.match(r"https?://|[/?]|.*\.json$", str(value)):
                return Sign(f"`{path}` leads on", f"`next: {path}`", path)
            return Sign(f"`{path}` leads on", f"`next: {path}` and `token_param`")
    for path, key, value in facts:
        number = int(value) if re.fullmatch(r"\d{1,18}", str(value)) else 0
        if (
            _MORE.fullmatch(key)
            or (_NEXT.fullmatch(key) and value is True)
            or (_LAST.fullmatch(key) and value is False)
        ):
            return Sign(f"`{path}` is {str(value).lower()}")
        if guess and ((_TOTAL.fullmatch(key) and number > count) or (_PAGES.fullmatch(key) and number > 1)):
            return Sign(f"`{path}` is {number:,}")
    return None


def _facts(node: Any, above: str = "", parent: str = "") -> Iterator[tuple[str, str, Any]]:
    """The path, the plain key and the value of everything that stands beside the records."""
    for name, value in node.items() if isinstance(node, dict) and above.count(".") < _DEEPEST else ():
        key = header_key(name)
        if isinstance(value, dict):
            yield from _facts(value, f"{above}{name}.", key)
        elif isinstance(value, list):
            for index, link in enumerate(value if key == "links" else ()):
                if isinstance(link, dict) and means_next(link.get("rel")):
                    yield f"{above}{name}.{index}.href", "next", link.get("href")
        else:
            yield above + name, parent if _NEXT.fullmatch(parent) else key, value
