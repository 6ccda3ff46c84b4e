"""Reads the Link header by https://www.rfc-editor.org/rfc/rfc8288#section-3, for `paging`.

httpx's `links` cuts an address at a `;`, and misses a `rel` that is in capitals or follows a `title` with a `=`.
"""

import re
from collections.abc import Iterator
from typing import Any

_PARAMETER = re.compile(r';(?!\s*+<)\s*+([^\s=;,<]*+)\s*+(?:=\s*+(?:"((?:[^"\\]|\\.)*+)"\s*+|([^"<;,]*+)))?+')
_ADDRESS = r"""<([^<>]*+)>|([^\s<;,"']++)(?=;\s*+(?i:rel)\s*+=)"""
"""Some servers leave the brackets out. Only a `rel` right after it shows that such an address is one, and whole."""
_LINK = re.compile(rf"(?:{_ADDRESS})\s*+((?:{_PARAMETER.pattern})*+)(?:[,;][\s,]*+|$)")


def next_links(header: str) -> set[str]:
    """The addresses of the next page, as they are written. Raises ValueError if the header may hide one."""
    links = [(address, it.get("anchor")) for address, it in _links(header.strip(", \t")) if means_next(it.get("rel"))]
    own = {address for address, anchor in links if not anchor}
    if links and not own:
        raise ValueError("an anchor may name this page or another")
    return own


def means_next(relations: Any) -> bool:
    return isinstance(relations, str) and "next" in re.split(r"[\s,']+", relations.lower())


def _links(header: str) -> Iterator[tuple[str, dict[str, str]]]:
    at = 0
    while link := _LINK.match(header, at):
        # Of parameters with one name, the first counts.
        pairs = reversed(_PARAMETER.findall(link[3]))
        parameters = {name.lower(): re.sub(r"\\(.)", r"\1", quoted) or bare.strip() for name, quoted, bare in pairs}
        yield (link[1] or link[2] or "").strip(), parameters
        at = link.end()
    if "next" in header[at:].lower():
        raise ValueError("not a Link header")
