"""Refuses text that decoding may have garbled. `text.py` calls these checks where a code page is in play.

A code page's own words can be valid UTF-8 by chance, as SPÓŁKA is in cp1250 and 学校 in GBK. So a value that is
valid UTF-8 is read in both ways, and the reading that looks more like writing wins.
"""

import re
from contextlib import suppress
from functools import lru_cache
from unicodedata import category, name, normalize

import pyarrow as pa
import pyarrow.compute as pc

from loadstone.errors import Blocked
from loadstone.rows.arrays import integers

_CHARACTER = r"(?:[\xc2-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}|[\xf0-\xf4][\x80-\xbf]{3})"
_UTF8_LINE = rf"(?m)^[^\n\x80-\xff]*(?:{_CHARACTER}[^\n\x80-\xff]*)+$"
_VALUES_AS_LINES = bytes.maketrans(b',;|"\t\r', b"\n" * 6)
# A character that none of these code pages has is rare.
_EVERYDAY = [f"cp{number}" for number in (1250, 1251, 1252, 1253, 1254, 1255, 1256, 1257, 874)] + ["iso8859_16"]
_EVERYDAY_ROWS = {"gb2312": range(0xB0, 0xD8), "euc_jp": [0x8E, *range(0xA4, 0xD0)], "euc_kr": range(0xB0, 0xC9)}
"""The first bytes under which these code pages keep their commonest characters."""
_QUOTE = "[\u2018“”„«»…]"
_QUOTE_AT_AN_EDGE = re.compile(f"(?<![^ -@]){_QUOTE}|{_QUOTE}(?![^ -@])")
_BETWEEN_LETTERS = "’。，、（）：！？"  # noqa: RUF001
_FEW_LETTERS = 4


def refuse_if_ambiguous(sample: bytes, code_page: str) -> None:
    """Raises Blocked if these bytes are valid both as UTF-8 and in the code page, and either may be meant."""
    with suppress(UnicodeError):
        if sample.decode() != sample.decode(code_page) and (
            _has("日", code_page) or find_utf8(sample, code_page) is None
        ):
            hint = "Save it as UTF-8 with a byte-order mark. If all files are UTF-8, remove `encoding`."
            raise Blocked(f"The text is valid both as UTF-8 and in its `encoding`, {code_page}.", hint=hint)


def find_utf8(block: bytes, code_page: str) -> int | None:
    """The offset of the first value that was written in UTF-8, and that the code page would garble."""
    if block.isascii() or not pc.match_substring_regex(_as_array(block), _CHARACTER).true_count:
        return None
    lines = block.translate(_VALUES_AS_LINES)
    # Arrow cannot list a pattern's matches, so they are set between carriage returns, of which no other is left.
    valid = pc.replace_substring_regex(_as_array(lines), _UTF8_LINE, "\r\\0\r")[0].as_py().split(b"\r")[1::2]
    first = next((value for value in valid if _is_utf8(value, code_page)), None)
    return None if first is None else (b"\n%b\n" % lines).index(b"\n%b\n" % first)


def _as_array(data: bytes) -> pa.Array:
    buffers = [None, integers([0, len(data)]).buffers()[1], pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_binary(), 1, buffers)


@lru_cache(maxsize=1 << 14)
def _is_utf8(value: bytes, code_page: str) -> bool:
    as_utf8, as_declared = normalize("NFC", value.decode(errors="replace")), value.decode(code_page, "replace")
    is_long = len(as_utf8) - len(as_utf8.encode("ascii", "ignore")) >= _FEW_LETTERS
    against_utf8 = clashes(as_utf8) + (0 if is_long else max(map(_rarity, as_utf8)))
    against_declared = clashes(as_declared) + sum(map(_rarity, as_declared))
    # Chance is likely only for a few pairs of bytes, and only in a script whose letters are all beyond ASCII.
    may_be_chance = not is_long and max(as_utf8) < "\u0800" and _has("яαאا日ก", code_page)
    return against_utf8 < against_declared if may_be_chance else against_utf8 <= against_declared


def clashes(text: str) -> int:
    """Counts what words seldom have: two scripts, a sign among letters, a late change of case, or one lone letter."""
    count, text = 0, _QUOTE_AT_AN_EDGE.sub(" ", text.replace("\u00a0", ""))
    for a, b, c in zip(f" {text}", text, f"{text[1:]} ", strict=False):
        if not (script := _script(b)):
            continue
        if _script(c) and not (b + c).isascii():
            ends_capitals = a.isupper() and b.isupper() and c.islower()
            count += (script != _script(c) or script == "sign") * (1 if "CJK" in (script, _script(c)) else 2)
            count += (b.islower() and c.isupper()) or ends_capitals
        count += not (b.isascii() or _script(a) or _script(c) or script in ("CJK", "CYRILLIC", "sign"))
    return count


@lru_cache(maxsize=1 << 12)
def _script(character: str) -> str:
    """Empty for what may stand beside any letter."""
    if category(character)[0] not in "LM":
        return "" if character.isascii() or character in _BETWEEN_LETTERS else "sign"
    return "CJK" if character >= "\u3000" else name(character, "sign").partition(" ")[0]


@lru_cache(maxsize=1 << 12)
def _rarity(character: str) -> int:
    if category(character) in ("Cc", "Cn", "Co") or character == "\ufffd":
        return 0 if character.isascii() else 3
    is_common = any(character.encode(page, "replace")[0] in rows for page, rows in _EVERYDAY_ROWS.items())
    return not (is_common or any(_has(character, page) for page in _EVERYDAY))


def _has(characters: str, code_page: str) -> bool:
    """Whether the code page has any of them."""
    return bool(characters.encode(code_page, "ignore"))
