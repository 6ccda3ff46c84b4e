"""Finds a name in SQL, however it is quoted."""

import re


def unquoted(text: str) -> str:
    return re.sub(r"""["'`]+""", " ", text.lower()).strip()


def mentions(text: str, name: str, ending: str = "") -> bool:
    """Both are `unquoted`. `ending` is a pattern that may follow the name."""
    return name in text and bool(re.search(rf"(?<!\w){re.escape(name)}{ending}(?!\w)", text))
