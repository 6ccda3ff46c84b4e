"""Finds where CSV records end, for `delimited`, and rewrites their quotes in the one form that Arrow reads."""

import re
from dataclasses import dataclass, field
from functools import cache

import pyarrow as pa
import pyarrow.compute as pc

from loadstone.errors import Blocked
from loadstone.frozen import frozen
from loadstone.rows.arrays import as_octets, octets
from loadstone.sources.formats.text import after_last_line, line_count

# Before 3.11.5, Python's `(...)*+` keeps part of a round that fails: https://github.com/python/cpython/issues/106052
# So such a group is atomic, `(?>...)`, unless it can fail only on its first letters.
_QUOTED = re.compile(rb'"([^"]*+(?:""[^"]*+)*+)"')
_BACKSLASHED = re.compile(rb'"((?>[^"\\\r\n]|\\[^\r\n])*+)"')
_LINE_END = re.compile(rb"[\r\n]|\Z")
_DIGIT = re.compile(rb"[0-9]")


@dataclass
class Records:
    """Whole records, with regular quotes and on their own lines."""

    data: bytes
    used: int
    """How many bytes of the input they took."""
    continued: set[int] = field(default_factory=set)
    """The lines, from 0, that start inside a quoted value."""
    broken: set[int] = field(default_factory=set)
    """The lines on which a record starts whose quotes make no sense."""


@frozen
class Quoting:
    separator: bytes
    fields: int
    trust_line_breaks: bool

    def records(self, data: bytes, first_line: int, *, final: bool) -> Records:
        """The records in some whole lines. Unless they are final, a record that is still open is left."""
        regular, field_end, bare = _patterns(self.separator)
        found = Records(b"", len(data))
        edits: list[tuple[int, int, bytes]] = []
        position = start = line = 0
        while (quote := _end(regular, data, position)) < len(data):
            if behind := after_last_line(data, position, quote):
                line, start = line + line_count(data, start, behind), behind
            opening = quote
            while opening > position and data[opening - 1] in b" \t" and data[opening - 1] != self.separator[0]:
                opening -= 1
            if opening and data[opening - 1] not in self.separator + b"\r\n":
                position = _end(bare, data, quote)
                continue
            here = line + line_count(data, start, quote)
            quoted = _QUOTED.match(data, quote)
            breaks = line_count(data, quote, quoted.end()) if quoted else 0
            escaped = _BACKSLASHED.match(data, quote)
            if quoted and field_end.match(data, quoted.end()):
                if breaks and self._swallows_rows(data, start, quote, quoted.end()):
                    raise _swallowed(first_line + here, first_line + here + breaks)
                found.continued.update(range(here + 1, here + breaks + 1))
                position, requoted = quoted.end(), quoted[0]
            elif escaped and b'\\"' in escaped[1] and field_end.match(data, escaped.end()):
                position, requoted = escaped.end(), _in_quotes(re.sub(rb'\\(["\\])', rb"\1", escaped[1]))
            elif quoted and not breaks:
                # `"Big" box` is text as it stands, but `"a "b" c"` has lost the doubling of its quotes.
                position = _end(bare, data, quoted.end())
                requoted = _in_quotes(data[quote:position])
                if self.separator in quoted[1] or data[quote:position].rstrip().endswith(b'"'):
                    found.broken.add(line)
            elif quoted or final:
                raise unclosed(first_line + here)
            else:
                found.used = start
                break
            if requoted != data[opening:position]:
                edits.append((opening, position, requoted))
        found.data = _edited(data[: found.used], [edit for edit in edits if edit[0] < found.used])
        return found

    def _swallows_rows(self, data: bytes, start: int, quote: int, end: int) -> bool:
        """Whether the lines of a quoted value would be rows like the others, were its quotes stray."""
        if self.trust_line_breaks or self.fields < 2 or self.separator not in data[quote : _end_of_line(data, end)]:
            return False
        before = _QUOTED.sub(b"", data[start:quote])
        text = before + data[quote + 1 : end - 1] + _QUOTED.sub(b"", data[end : _end_of_line(data, end)])
        first, *others = (each.split(self.separator) for each in text.splitlines() if each.strip())
        if len(first) != self.fields or not others or (len(others) == 1 and self.fields == 2):
            return False
        place = before.count(self.separator)
        alike = sum(_is_like(row, first, place) for row in others)
        return 4 * alike >= 3 * len(others)


def regular_lines(data: bytes, separator: bytes) -> int | None:
    """How many whole lines there are, if all their quotes are regular and none spans lines. That is the usual case.

    Arrow finds that out without the interpreter's lock, so the other threads go on meanwhile.
    """
    every = as_octets(pa.py_buffer(data))
    quote, feed, carriage = octets(b'"\n\r')
    ends = pc.equal(every, feed)
    if b"\r" in data:
        returns = pc.equal(every, carriage)
        pairs, ends = pc.and_(returns[:-1], ends[1:]).true_count, pc.or_(ends, returns)
    else:
        pairs = 0
    if b'"' in data:
        quotes = pc.equal(every, quote)
        if b'"' in _picked(every, pc.or_(quotes, ends)).replace(b'""', b""):
            return None
        # Every other quote opens a value or follows its double, and the rest close one or come before their double.
        before = _picked(every[:-1], quotes[1:])[data.startswith(b'"') :: 2]
        behind = _picked(every[1:], quotes[:-1])[1::2]
        if (before + behind).translate(None, separator + b'"\r\n'):
            return None
    return int(ends.true_count - pairs)


def _picked(every: pa.Array, mask: pa.Array) -> bytes:
    picked = every.filter(mask)
    return bytes(picked.buffers()[1][: len(picked)])


def _is_like(row: list[bytes], model: list[bytes], quoted: int) -> bool:
    """Prose has a space behind its commas, and no digits just where the row above has them."""
    if len(row) != len(model) or (all(each[:1] == b" " for each in row[1:]) and model[-1][:1] != b" "):
        return False
    pairs = [pair for place, pair in enumerate(zip(row, model, strict=True)) if place != quoted and all(pair)]
    return 4 * sum(bool(_DIGIT.search(one)) == bool(_DIGIT.search(other)) for one, other in pairs) >= 3 * len(pairs)


@cache
def _patterns(separator: bytes) -> tuple[re.Pattern[bytes], ...]:
    """Text whose quotes are all regular and on one line; the end of a field; the rest of an unquoted field."""
    edge = re.escape(separator) + rb"\r\n"
    regular = rb'(?>[^"]*+(?<![^%b])"[^"\r\n]*+(?:""[^"\r\n]*+)*+"(?![^%b]))*+[^"]*+' % (edge, edge)
    space = rb"[%b]*+" % b" \t".replace(separator, b"")
    return re.compile(regular), re.compile(space + rb"(?![^%b])" % edge), re.compile(rb"[^%b]*+" % edge)


def _end(pattern: re.Pattern[bytes], data: bytes, position: int) -> int:
    found = pattern.match(data, position)
    return found.end() if found else position


def _end_of_line(data: bytes, position: int) -> int:
    return next(_LINE_END.finditer(data, position)).start()


def _in_quotes(text: bytes) -> bytes:
    return b'"' + text.replace(b'"', b'""') + b'"'


def _edited(data: bytes, edits: list[tuple[int, int, bytes]]) -> bytes:
    pieces: list[bytes] = []
    position = 0
    for start, end, text in edits:
        pieces += (data[position:start], text)
        position = end
    return b"".join([*pieces, data[position:]]) if edits else data


def unclosed(line: int) -> Blocked:
    message = f"The quote that opens on line {line:,} is never closed, so the rows after it cannot be told apart."
    return Blocked(message, hint="Close or remove that quote. If the file quotes nothing, set `quotes: none`.")


def _swallowed(first: int, last: int) -> Blocked:
    message = f"A quote opens on line {first:,} and closes on line {last:,}, and the lines in it look like rows."
    return Blocked(message, hint="Remove the stray quote. If it is really one value, set `quotes: multiline`.")
