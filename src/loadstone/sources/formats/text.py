"""Turns a file's bytes into blocks of UTF-8 and of whole lines, for the CSV and JSON readers and for HTTP pages."""

import codecs
import json
import os
from collections.abc import Iterator
from itertools import islice
from typing import IO

from loadstone.errors import Blocked
from loadstone.sources.formats.garbled import find_utf8, refuse_if_ambiguous

BLOCK = 1 << 20
_END_OF_FILE = b"\x1a"


class NotUnicode(Blocked):
    """The text is in a code page that nobody has named. `add` catches this, to propose one from the `block`."""

    block = b""


def utf8_blocks(stream: IO[bytes], declared: str | None) -> Iterator[bytes]:
    """A seekable stream's text as UTF-8. Raises Blocked for text that cannot be decoded, or may be garbled."""
    size = stream.seek(0, os.SEEK_END)
    encoding = _encoding_of(stream, declared and codecs.lookup(declared).name)
    decoder = codecs.getincrementaldecoder(encoding)()
    for number, block in enumerate(_blocks(stream)):
        if not encoding.startswith("utf") and (offset := find_utf8(block, encoding)) is not None:
            line = _line_at(stream, number, block[:offset], encoding)
            message = f"Line {line:,} holds UTF-8, which `encoding: {declared}` would garble."
            raise Blocked(message, hint="The file mixes encodings, or is damaged. Save all of it as UTF-8.")
        try:
            is_ready = encoding == "utf-8" and block.isascii()
            yield block if is_ready else decoder.decode(block, final=stream.tell() == size).encode()
        except UnicodeError as error:
            line = _line_at(stream, number, block[: getattr(error, "start", 0)], encoding)
            raise _undecodable(line, block, encoding, declared) from None


def preview(head: bytes) -> str:
    """The start of a file, to tell its format or to quote in a message. What is not Unicode is replaced."""
    return head.decode(json.detect_encoding(head), "replace")


def _encoding_of(stream: IO[bytes], declared: str | None) -> str:
    """The form of Unicode that the first bytes show. Only plain UTF-8 has no mark, and so may be a code page."""
    stream.seek(0)
    unicode = json.detect_encoding(stream.read(4))
    if unicode != "utf-8" or declared is None or declared.startswith("utf-8"):
        return unicode
    from charset_normalizer import from_bytes

    is_code_page = not declared.startswith("utf")
    sample = next((block for block in _blocks(stream) if not (is_code_page and block.isascii())), b"")
    if is_code_page:
        refuse_if_ambiguous(sample, declared)
    # All of the sample must decode, but only its start is rated: by its looks, a lone € would lose to mojibake.
    best = from_bytes(sample, steps=1, chunk_size=8, threshold=100, cp_isolation=["ascii", "utf_8", declared]).best()
    return unicode if sample and best and best.encoding in ("ascii", "utf_8") else declared


def _blocks(stream: IO[bytes]) -> Iterator[bytes]:
    """All of a stream. A block goes on until two ASCII bytes, which end a character in every encoding."""
    stream.seek(0)
    while block := stream.read(BLOCK):
        pieces = [block]
        while not pieces[-1][-2:].isascii() and len(pieces) < BLOCK:
            pieces.append(stream.read(4))
        yield b"".join(pieces)


def _line_at(stream: IO[bytes], blocks_before: int, rest: bytes, encoding: str) -> int:
    """Lines are counted only for an error, by reading the file again."""
    decoder = codecs.getincrementaldecoder(encoding)("replace")
    before = sum(decoder.decode(block).count("\n") for block in islice(_blocks(stream), blocks_before))
    return 1 + before + decoder.decode(rest).count("\n")


def _undecodable(line: int, block: bytes, encoding: str, declared: str | None) -> Blocked:
    if encoding == "utf-8" and not declared:
        hint = "Save it as UTF-8, or name its code page with `encoding`, such as cp1252 (Western), cp1251 or gbk."
        error = NotUnicode(f"Line {line:,} is not Unicode text.", hint=hint)
        error.block = block
        return error
    if encoding.startswith("utf"):
        hint = "It is cut off, or mixes encodings, which no `encoding` can read. Save it again as UTF-8."
        return Blocked(f"The file is {encoding.upper().removesuffix('-SIG')}, but line {line:,} is not.", hint=hint)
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
