"""A YAML file, read within limits, that remembers the line of each key."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, events, nodes
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from loadstone.errors import Invalid, Problem

MAX_BYTES = 1_000_000
MAX_DEPTH = 50
MAX_VALUES = 100_000
"""How many values a file may hold once its aliases are written out."""

KeyPath = tuple[str | int, ...]
Finding = tuple[KeyPath, str, str]
"""What `lint` has found: the key, the message and the hint."""


@dataclass
class Document:
    name: str
    data: Any = None
    lines: dict[KeyPath, int] = field(default_factory=dict)

    def problem(self, path: Sequence[str | int], message: str, hint: str = "") -> Problem:
        """A problem placed at the line of a key, or of the nearest key around it."""
        known = (tuple(path[:length]) for length in range(len(path), 0, -1))
        line = next((self.lines[each] for each in known if each in self.lines), 1 if self.lines else None)
        return Problem(message, hint, f"{self.name}:{line}" if line else self.name)


def read_document(path: Path, name: str) -> Document:
    if path.stat().st_size > MAX_BYTES:
        raise Invalid(f"The file is larger than {MAX_BYTES:,} bytes.", hint="Move long SQL to .sql files.", where=name)
    text = read_text(path, name)
    document = Document(name)
    try:
        _check_depth(text, name)
        root = YAML(typ="safe", pure=True).compose(text)
    except MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        hint = "Check the indentation, and put quotes around text that holds {, [, *, : or #."
        raise Invalid(f"This is not valid YAML: {error.problem}.", hint=hint, where=f"{name}:{mark.line + 1}") from None
    except YAMLError as error:
        raise Invalid(f"This is not valid YAML: {error}", where=name) from None
    document.data = _Builder(document).build(root, ()) if root else {}
    return document


def read_text(path: Path, name: str) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise Invalid("The file is not UTF-8 text.", hint="Save it as UTF-8.", where=name) from None


def _too_deep(where: str) -> Invalid:
    return Invalid(
        f"Values are nested more than {MAX_DEPTH} deep.", hint="Check the brackets and aliases.", where=where
    )


def _check_depth(text: str, name: str) -> None:
    """Runs on events, before the composer's recursion can overflow."""
    depth = 0
    for event in YAML(typ="safe", pure=True).parse(text):
        depth += isinstance(event, events.CollectionStartEvent) - isinstance(event, events.CollectionEndEvent)
        if depth > MAX_DEPTH:
            raise _too_deep(f"{name}:{event.start_mark.line + 1}")


class _Builder:
    def __init__(self, document: Document) -> None:
        self._document = document
        self._values = 0

    def build(self, node: nodes.Node, path: KeyPath, depth: int = 0) -> Any:
        self._values += 1
        if self._values > MAX_VALUES:
            raise self._invalid(node, f"The aliases expand to more than {MAX_VALUES:,} values.", "Use fewer of them.")
        if depth > MAX_DEPTH:
            raise _too_deep(self._where(node))
        if isinstance(node, nodes.MappingNode):
            return self._mapping(node, path, depth + 1)
        if isinstance(node, nodes.SequenceNode):
            for index, item in enumerate(node.value):
                self._document.lines[(*path, index)] = item.start_mark.line + 1
            return [self.build(item, (*path, index), depth + 1) for index, item in enumerate(node.value)]
        return _scalar(node)

    def _mapping(self, node: nodes.MappingNode, path: KeyPath, depth: int) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key, value in node.value:
            if not isinstance(key, nodes.ScalarNode):
                raise self._invalid(key, "A key must be plain text.", "Put quotes around a value that starts with {.")
            if key.value == "<<":
                for parent in reversed(value.value if isinstance(value, nodes.SequenceNode) else [value]):
                    if not isinstance(parent, nodes.MappingNode):
                        raise self._invalid(key, "`<<` merges only keys and values.", "Point it at a mapping.")
                    merged |= self.build(parent, path, depth)
                continue
            if key.value in own:
                raise self._invalid(key, f"`{key.value}` is given twice.", "Remove or rename one of them.")
            self._document.lines[(*path, key.value)] = key.start_mark.line + 1
            own[key.value] = self.build(value, (*path, key.value), depth)
        return merged | own

    def _where(self, node: nodes.Node) -> str:
        return f"{self._document.name}:{node.start_mark.line + 1}"

    def _invalid(self, node: nodes.Node, message: str, hint: str) -> Invalid:
        return Invalid(message, hint=hint, where=self._where(node))


def _scalar(node: nodes.Node) -> Any:
    """Dates stay text for the models to read, and so does any number whose spelling matters, such as 007."""
    text: str = node.value
    match str(node.tag).rpartition(":")[2]:
        case "null":
            return None
        case "bool":
            return text.lower() == "true"
        case "int" if len(text) < 100 and re.fullmatch(r"0|-?[1-9][0-9]*", text):
            return int(text)
        case "float" if re.fullmatch(r"-?[0-9]+\.[0-9]+", text):
            return Decimal(text)
    return text
