"""Where a file output writes: its connection and its path, with the settings filled in and the window left open."""

import hashlib
import json
import re
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

from loadstone.frozen import frozen
from loadstone.spec import templates
from loadstone.storage import Location, identity
from loadstone.windows import Window

_WINDOW = re.compile(r"\{(date|start|end)(?::([^}]*))?\}")
_DIRECTIVE = re.compile(r"(%[-_]?.)")
_SHAPES = {"%z": r"[+-]\d+", "%%": "%"} | {f"%{flag}{it}": r"\d+" for it in "YyGmdjVUWuwHIMSfs" for flag in ("", "-")}
_DAY = r"\d{4}-\d\d-\d\d"
_DIGITS = 24


@frozen
class Place:
    template: str
    connection: str | None
    root: Path
    """The project's folder."""
    locate: Callable[[str, str | None], Location]

    @cached_property
    def key(self) -> str:
        return self.key_of(templates.render(self.template), self.connection)

    def path(self, window: Window) -> str:
        return templates.render(self.template, window)

    def location(self, window: Window) -> Location:
        return self.locate(self.path(window), self.connection)

    def file_key(self, window: Window) -> str:
        return self.key_of(self.path(window), self.connection)

    def key_of(self, path: str, connection: str | None) -> str:
        """A digest, since a setting in the path may be secret."""
        return hashlib.sha256(json.dumps(identity(path, self.root, connection)).encode()).hexdigest()[:_DIGITS]

    def has_file(self, window: Window) -> bool:
        file = self.location(window)
        return any(each.path == file.path for each in file.file_system.find(file.path))

    def files(self) -> list[Location]:
        """Those that are there now, and whose names some window could give."""
        place = self.locate(templates.render(self.template), self.connection)
        wildcards = _WINDOW.sub(_wildcards, re.sub(r"[*\[\]]", "?", place.path))
        names = re.compile(_pattern(place.path))
        found = place.file_system.find(wildcards)
        return [Location(place.file_system, each.path) for each in found if names.fullmatch(each.path)]


def _wildcards(placeholder: re.Match[str]) -> str:
    """A `?` keeps two placeholders in a row from making `**`."""
    return "/".join("?*" if part else "" for part in (placeholder[2] or "whole").split("/"))


def _pattern(path: str) -> str:
    pieces = _WINDOW.split(path)
    pattern = re.escape(pieces[0])
    for name, layout, text in zip(pieces[1::3], pieces[2::3], pieces[3::3], strict=True):
        if layout:
            parts = _DIRECTIVE.split(layout)
            pattern += "".join(_SHAPES.get(it, ".+") if it.startswith("%") else re.escape(it) for it in parts)
        else:
            pattern += _DAY if name == "date" else rf"{_DAY}T[\d:.+-]+"
        pattern += re.escape(text)
    return pattern
