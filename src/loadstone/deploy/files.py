"""Writes deployment files into a project, and never over one that a person has written or edited."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from loadstone.errors import Problem

_HEADER = "# Made by `loadstone deploy` ({}). Once this file is changed, it is yours to keep up.\n"
_TEMPLATES = Environment(
    loader=PackageLoader(__package__),
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_TEMPLATES.filters["json"] = json.dumps
_TEMPLATES.globals.update(project="/opt/project", runner=["python", "-P", "-m", "loadstone.airflow.container"])


@dataclass
class Writer:
    root: Path
    written: list[str] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)

    def render(self, name: str, **values: Any) -> None:
        template = _TEMPLATES.get_template(f"{Path(name).name.lstrip('.')}.jinja")
        text, path = _signed(template.render(values)), self.root / name
        # Reading as text undoes the line ends that Git gives a file on Windows.
        present = path.read_text(encoding="utf-8-sig", errors="replace") if path.exists() else text
        if present != _signed(present.partition("\n")[2]):
            hint = f"Take what you need from {name}.new, or put that in its place."
            self.warnings.append(Problem("This file is yours, so it was left as it is.", hint, name))
            name += ".new"
        self.write(name, text.encode())

    def write(self, name: str, content: bytes) -> None:
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        self.written.append(name)

    def add_lines(self, name: str, lines: Mapping[str, str], mode: int = 0o666) -> None:
        """Adds each line whose key starts no line of the file yet."""
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(mode)
        text = path.read_text(encoding="utf-8-sig")
        present = {line.partition("=")[0].strip() for line in text.splitlines()}
        if missing := [line for key, line in lines.items() if key not in present]:
            self.write(name, "\n".join([*text.splitlines(), *missing, ""]).encode())


def _signed(body: str) -> str:
    return _HEADER.format(hashlib.sha256(body.encode()).hexdigest()[:8]) + body
