"""Refuses text that decoding may have garbled. `text.py` calls these checks where a code page is in play."""

import re
from contextlib import suppress
from unicodedata import category

import pyarrow as pa
import pyarrow.compute as pc

from loadstone.errors import Blocked
from loadstone.rows.arrays import integers

# Patterns over bytes. A code page's own words can be valid UTF-8 by chance, as SPÓŁKA is in cp1250 and 学校 in GBK,
# so a value counts as UTF-8 only if all of it is valid, and it holds one of the signs below.
_LONG = r"(?:[\xe0-\xef][\x80-\xbf]{2}|[\xf0-\xf4][\x80-\xbf]{3})"
_CHARACTER = rf"(?:[\xc2-\xdf][\x80-\xbf]|{_LONG})"
_REST_OF_VALUE = rf'(?:[^,;|"\t\r\n\x80-\xff]|{_CHARACTER})*'
_SEPARATOR = r'[,;|"\t\r\n]'
_FEW_LETTERS = 4
_EMOJI = r"\xf0\x9f[\x80-\xbf]{2}"
_SIGNS_AMONG_SINGLE_BYTES = (
    r"[\xc2-\xc6\xce-\xd1][\x80-\xbf]|\xc8[\x98-\x9b]|\xe1[\xb8-\xbb][\x80-\xbf]",  # Latin, Greek and Cyrillic
    r"\xcc[\x80-\x83\x88]",  # an accent that is stored apart from its letter
    r"[\xe2\xef][\x80-\xbf]{2}",  # punctuation, currency signs and the byte-order mark
    _CHARACTER * 2,
    _EMOJI,
)
_SIGNS_AMONG_SEVERAL_BYTES = (
    r"[A-Za-z]{2}\xc3[\x80-\xbf]|\xc3[\x80-\xbf][a-z]{2}",  # an accent in a Latin word
    _LONG * 2,
    _EMOJI,
)


def refuse_if_ambiguous(sample: bytes, code_page: str) -> None:
    """Raises Blocked if these bytes are valid both as UTF-8 and in the code page, and either may be meant."""
    with suppress(UnicodeError):
        as_utf8, as_declared = sample.decode(), sample.decode(code_page)
        if as_utf8 != as_declared and (
            _has_several_bytes(code_page)
            or _may_be_a_short_word(as_utf8, as_declared, code_page)
            or find_utf8(sample, code_page) is None
        ):
            hint = "Save it as UTF-8 with a byte-order mark. If all files are UTF-8, remove `encoding`."
            raise Blocked(f"The text is valid both as UTF-8 and in its `encoding`, {code_page}.", hint=hint)


def find_utf8(block: bytes, code_page: str) -> int | None:
    """The offset of the first value that was written in UTF-8, and that the code page would garble."""
    if block.isascii():
        return None
    signs = "|".join(_SIGNS_AMONG_SEVERAL_BYTES if _has_several_bytes(code_page) else _SIGNS_AMONG_SINGLE_BYTES)
    pattern = f"(?:^|{_SEPARATOR}){_REST_OF_VALUE}(?:{signs}){_REST_OF_VALUE}(?:{_SEPARATOR}|$)"
    buffers = [None, integers([0, len(block)]).buffers()[1], pa.py_buffer(block)]
    start: int = pc.find_substring_regex(pa.Array.from_buffers(pa.large_binary(), 1, buffers), pattern)[0].as_py()
    return None if start < 0 else start + 1


def would_garble_as_western(block: bytes) -> bool:
    """Whether most bytes beyond ASCII stand in runs, as whole words of another script do, and accents do not."""
    runs = [len(run) for run in re.findall(rb"[\x80-\xff]+", block)]
    return 2 * sum(length for length in runs if length > 3) > sum(runs)


def _may_be_a_short_word(as_utf8: str, as_declared: str, code_page: str) -> bool:
    """In another script than Latin, a short word or two can be valid UTF-8 by chance, as รถ is in cp874."""
    is_latin = bool("é".encode(code_page, "ignore"))
    are_letters = all(category(it)[0] in "LM" for it in as_declared if not it.isascii())
    return are_letters and not is_latin and len({it for it in as_utf8 if not it.isascii()}) < _FEW_LETTERS


def _has_several_bytes(code_page: str) -> bool:
    """Every Chinese, Japanese and Korean code page has this character, and no other does."""
    return bool("日".encode(code_page, "ignore"))
