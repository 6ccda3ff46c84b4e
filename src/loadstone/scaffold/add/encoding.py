"""Proposes the code page of text that is not Unicode, and shows the words that it gives."""

import codecs
import re
from contextlib import suppress

from loadstone.errors import Problem
from loadstone.sources.formats.garbled import clashes
from loadstone.sources.formats.text import NotUnicode

_WESTERN = "cp1252"
_CLOSE = 0.75
"""The commonest code page wins with this share of the best one's score."""
_MOST_LINES = 1000
_MOST_WORDS = 8


def propose_encoding(error: NotUnicode) -> tuple[str, Problem]:
    """Raises the error again if the bytes are no text."""
    import chardet

    sample = b"\n".join([line for line in error.block.splitlines() if not line.isascii()][:_MOST_LINES])
    found = chardet.detect_all(sample, ignore_threshold=True, encoding_era=chardet.EncodingEra.MODERN_WEB)
    if not found[0]["encoding"]:
        raise error
    close = [it["encoding"] for it in found if it["confidence"] >= _CLOSE * found[0]["confidence"] > 0]
    encoding = _WESTERN if "Windows-1252" in close else codecs.lookup(found[0]["encoding"]).name
    text = sample.decode(encoding, "replace")
    # A few signs or accents give chardet little to go by: it takes £4.20 for Thai, or for Ł4.20.
    with suppress(UnicodeError):
        western = sample.decode(_WESTERN)
        if western == text or clashes(western) < clashes(text) or encoding.startswith("utf"):
            encoding, text = _WESTERN, western
    if encoding.startswith("utf"):
        raise error
    words = dict.fromkeys(word[:20] for word in re.split(r'[\s,;|"]+', text) if not word.isascii())
    message = f"The text is not Unicode, and is read as {encoding}, which gives: {', '.join([*words][:_MOST_WORDS])}."
    return encoding, Problem(message, "If these look wrong, add it again with --encoding.")
