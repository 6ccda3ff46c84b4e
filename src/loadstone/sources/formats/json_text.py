"""Reads JSON and JSON Lines for `read_file`, record by record."""

import json
import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import IO, Any

from loadstone.errors import Blocked
from loadstone.ports.reading import Chunk, Malformed
from loadstone.rows.cells import EXACT_JSON, too_deep
from loadstone.rows.headers import header_key
from loadstone.sources.formats.csv_shape import LONGEST_RECORD
from loadstone.sources.formats.dicts import chunk_of, chunks_of, no_records, parse_json, records_at, tables_in
from loadstone.sources.formats.text import utf8_blocks, whole_lines
from loadstone.spec.source import ParsedSource

LONGEST_VALUE = 256 << 20
_SPACE = re.compile(r"\s*")
_LINES_PER_CHUNK = 20_000


class RecordsElsewhere(Blocked):
    """The JSON is one object, with its records further in."""

    choices: dict[str, int]
    """Their dotted paths, and how many columns each has."""


def read_json(stream: IO[bytes], spec: ParsedSource) -> Iterator[Chunk]:
    """The records of one JSON value, or of several in a row. They are numbered from 1."""
    return chunks_of(_records(_Scanner(utf8_blocks(stream, spec.encoding)), spec))


def read_json_lines(stream: IO[bytes], spec: ParsedSource) -> Iterator[Chunk]:
    """One record a line. A line that is no JSON is malformed."""
    blocks = whole_lines(utf8_blocks(stream, spec.encoding), LONGEST_RECORD)
    head = next(blocks, b"")
    if re.match(rb"\s*(\[|\{\s*[\r\n])", head):
        yield from chunks_of(_records(_Scanner(chain([head], blocks)), spec))
        return
    numbered = enumerate((line for block in chain([head], blocks) for line in block.splitlines()), start=1)
    while some := list(islice(numbered, _LINES_PER_CHUNK)):
        records: list[Any] = []
        lines, malformed = [], []
        for number, line in some:
            if not (text := line.decode().strip()):
                continue
            try:
                value = parse_json(text)
            except ValueError as error:
                malformed.append(Malformed(number, text, f"is not JSON: {_cause(error)}"))
                continue
            found = records_at(value, spec.records) if spec.records else [value]
            records += found
            lines += [number] * len(found)
        if records or malformed:
            yield chunk_of(records, lines, malformed)


def _cause(error: Exception) -> str:
    message = error.msg.removesuffix(" at") if isinstance(error, json.JSONDecodeError) else "a number is too long"
    return message[0].lower() + message[1:]


def _records(scanner: "_Scanner", spec: ParsedSource) -> Iterator[Any]:
    first = True
    while scanner.peek():
        if spec.records or scanner.peek() == "[":
            yield from _at(scanner, spec.records or "", spec.records or "")
        else:
            value = scanner.value()
            alone = first and not scanner.peek()
            if alone:
                refuse_envelope(value, spec)
            yield from records_at(value, None) if alone else [value]
        first = False


def refuse_envelope(value: Any, spec: ParsedSource) -> None:
    if not (tables := tables_in(value)):
        return
    keys = set(map(header_key, value))
    wanted = [header_key((column.from_ or name).partition(".")[0]) for name, column in spec.columns.items()]
    if not wanted or not keys.issuperset(wanted):
        hint = f"Say where they are, with {' or '.join(f'`records: {path}`' for path in islice(tables, 5))}."
        error = RecordsElsewhere("The JSON is one object, with records further in.", hint=hint)
        error.choices = tables
        raise error


def _at(scanner: "_Scanner", path: str, whole_path: str) -> Iterator[Any]:
    """The records at a path in the next value. A list at the end of the path is never held whole."""
    if not path and scanner.peek() == "[":
        yield from (scanner.value() for _ in scanner.members("[", "]"))
    elif not path:
        yield from records_at({whole_path: scanner.value()}, whole_path)
    elif scanner.peek() != "{":
        yield from records_at(scanner.value(), path)
    else:
        found = False
        choices: list[str] = []
        for _ in scanner.members("{", "}"):
            key = str(scanner.value())
            scanner.expect(":")
            if path != key and not path.startswith(f"{key}."):
                choices += tables_in({key: scanner.value()}, whole_path.removesuffix(path))
            elif found:
                raise Blocked(f"The JSON has the key `{key}` twice.", hint="Fix it where it is made.")
            else:
                found = True
                yield from _at(scanner, path[len(key) + 1 :], whole_path)
        if not found:
            raise no_records(whole_path, choices)


class _Scanner:
    """Takes JSON values one by one from a stream of text."""

    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks = blocks
        self._text = ""
        self._position = 0
        self._line = 1

    def peek(self) -> str:
        """The next character that is no space, or nothing at the end."""
        while True:
            if space := _SPACE.match(self._text, self._position):
                self._position = space.end()
            if self._position < len(self._text) or not self._read_more():
                return self._text[self._position : self._position + 1]

    def expect(self, allowed: str) -> str:
        found = self.peek()
        if not found or found not in allowed:
            raise self._fault(f"expecting {' or '.join(map(repr, allowed))}", self._position)
        self._position += 1
        return found

    def members(self, opening: str, closing: str) -> Iterator[None]:
        """Stops before each member of an array or object, which the caller then takes."""
        self.expect(opening)
        if self.peek() == closing:
            self.expect(closing)
            return
        yield
        while self.expect("," + closing) == ",":
            yield

    def value(self) -> Any:
        self.peek()
        while True:
            try:
                value, end = EXACT_JSON.raw_decode(self._text, self._position)
            except json.JSONDecodeError as error:
                open_string = error.msg.startswith("Unterminated")
                if not ((open_string or error.pos > len(self._text) - 16) and self._read_more()):
                    raise self._fault(_cause(error), len(self._text) if open_string else error.pos) from None
            except RecursionError:
                raise too_deep() from None
            except (ValueError, ArithmeticError) as error:
                raise self._fault(_cause(error), self._position) from None
            else:
                # A number at the end of the text may go on in the next block.
                if end < len(self._text) - 2 or not self._read_more():
                    self._position = end
                    return value

    def _read_more(self) -> bool:
        """Doubles the unread text, so that a long value is parsed only a few times."""
        rest = self._text[self._position :]
        if len(rest) > LONGEST_VALUE:
            hint = "Set `records` to the list in it, or save it as JSON Lines."
            raise Blocked(f"One JSON value is longer than the limit of {LONGEST_VALUE >> 20} MB.", hint=hint)
        pieces, size = [], 0
        while (
            size <= len(rest) and size + len(rest) <= LONGEST_VALUE and (block := next(self._blocks, None)) is not None
        ):
            pieces.append(block.decode())
            size += len(block)
        if size:
            self._line += self._text.count("\n", 0, self._position)
            self._text, self._position = "".join([rest, *pieces]), 0
        return bool(size)

    def _fault(self, cause: str, position: int) -> Blocked:
        line = self._line + self._text.count("\n", 0, position)
        if not (near := self._text[position : position + 20].partition("\n")[0]):
            return Blocked(f"The JSON is cut off, or broken, at line {line:,}.", hint="Ask for the file again.")
        hint = "JSON allows no comments, no comma after the last item and no text around it."
        return Blocked(f"Line {line:,} is not JSON: {cause}, at `{near}`.", hint=hint)
