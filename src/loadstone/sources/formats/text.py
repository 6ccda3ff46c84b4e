"""Bytes to text, in blocks."""

import codecs
import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import IO

from loadstone.errors import Blocked

BLOCK = 1 << 20
_UNICODE = ["utf_8", "utf_16", "utf_32"]
_END_OF_FILE = b"\x1a"
_ASCII = bytes(range(128))
_UNMARKED_UTF16 = re.compile(rb"(?P<utf_16_le>[^\0]\0[^\0]\0)|(?P<utf_16_be>\0[^\0]\0[^\0])")
"""How two Latin letters start a file that has no byte-order mark. charset-normalizer takes them for UTF-8."""


def utf8_blocks(stream: IO[bytes], declared: str | None) -> Iterator[bytes]:
    """A seekable stream's text as UTF-8. Unicode is read as it is, and anything else in the declared code page."""
    decoder: codecs.IncrementalDecoder | None = None
    encoding = ""
    code_page = codecs.lookup(declared).name if declared else None
    wide = bool(code_page and code_page.startswith(("utf-16", "utf-32", "iso2022")))
    for number, block in enumerate(iter(lambda: _whole_characters(stream), b"")):
        if not number and not wide and (unmarked := _UNMARKED_UTF16.match(block)):
            encoding = str(unmarked.lastgroup)
            decoder = codecs.getincrementaldecoder(encoding)()
        if decoder is None and (wide or not block.isascii()):
            encoding = _encoding_of(block, code_page, wide=wide) or ""
            decoder = codecs.getincrementaldecoder(encoding or "utf_8")()
        if decoder and not (encoding == "utf_8" and block.isascii()):
            try:
                text = decoder.decode(block, final=len(block) < BLOCK)
            except UnicodeError as error:
                stream.seek(0)  # only an error needs the lines counted
                before = chain(islice(utf8_blocks(stream, declared), number), [block[: getattr(error, "start", 0)]])
                raise _undecodable(1 + sum(each.count(b"\n") for each in before), encoding or code_page) from None
            block = (text if number else text.removeprefix("\ufeff")).encode()
        yield block


def _whole_characters(stream: IO[bytes]) -> bytes:
    """Two ASCII bytes end a character in every encoding."""
    pieces = [stream.read(BLOCK)]
    while not pieces[-1][-2:].isascii() and len(pieces) < BLOCK:
        pieces.append(stream.read(4))
    return b"".join(pieces)


def _encoding_of(block: bytes, code_page: str | None, *, wide: bool) -> str | None:
    from charset_normalizer import from_bytes

    if wide and block.isascii() and (b"\0" in block or b"\x1b" in block):
        return code_page
    found = from_bytes(block, steps=1, chunk_size=8, threshold=100, cp_isolation=_UNICODE, preemptive_behaviour=False)
    if unicode := found.best():
        return unicode.encoding
    return code_page if wide or not _is_mostly_utf8(block) else "utf_8"


def _is_mostly_utf8(block: bytes) -> bool:
    """A UTF-8 file with a few broken bytes must not be garbled by a code page."""
    readable = block.decode(errors="ignore").encode()
    return len(readable.translate(None, _ASCII)) > 3 * (len(block) - len(readable))


class NotUnicode(Blocked):
    """The text is in a code page that nobody has named."""


def _undecodable(line: int, encoding: str | None) -> Blocked:
    if not encoding:
        hint = "Name its code page, most likely with `encoding: cp1252`, or save it as UTF-8."
        return NotUnicode(f"Line {line:,} is not Unicode text.", hint=hint)
    if encoding.startswith("utf"):
        name = encoding.upper().replace("_", "-")
        hint = "It is cut off, or mixes encodings. Save it again as UTF-8."
        return Blocked(f"The file is {name}, but line {line:,} is not.", hint=hint)
    return Blocked(f"Line {line:,} is not {encoding} text.", hint="Set `encoding` to the file's code page.")


def whole_lines(blocks: Iterator[bytes], longest: int) -> Iterator[bytes]:
    """Blocks that each end with a line end."""
    rest = b""
    for block in blocks:
        if end := after_last_line(block, 0, len(block) - block.endswith(b"\r")):
            yield b"".join((rest, memoryview(block)[:end]))
        rest = block[end:] if end else rest + block
        if len(rest) > longest:
            message = f"A line is longer than the limit of {longest >> 20} MB."
            raise Blocked(message, hint="Check the file's `format`.")
    if rest := rest.removesuffix(_END_OF_FILE):
        yield rest + b"\n"


def line_count(data: bytes, start: int = 0, end: int | None = None) -> int:
    """How many lines end in a stretch of text, whatever their line ends."""
    count = data.count(b"\n", start, end)
    if data.find(b"\r", start, end) >= 0:
        count += data.count(b"\r", start, end) - data.count(b"\r\n", start, end)
    return count


def after_last_line(data: bytes, start: int = 0, end: int | None = None) -> int:
    """The offset behind the last line end in a stretch of text, or 0."""
    feed = data.rfind(b"\n", start, end)
    return max(feed, data.rfind(b"\r", max(start, feed), end)) + 1
