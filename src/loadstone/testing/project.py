"""A scratch project, driven through the command line by the conformance suite and by Loadstone's own tests."""

import json
import os
import subprocess
import sys
from collections.abc import Iterable, Mapping
from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path
from textwrap import dedent
from typing import Any
from unittest.mock import patch

from typer.testing import CliRunner

OK, FAILED, INVALID, BLOCKED = 0, 1, 2, 3
COMMAND = str(Path(sys.executable).with_name("loadstone"))
PLAIN = {"COLUMNS": "300", "NO_COLOR": "1"}


@dataclass
class Printed:
    out: str
    err: str

    def __contains__(self, text: str) -> bool:
        return text in self.out + self.err


class ScratchProject:
    """The pipeline is named `p` unless stated. `call` runs in this process, `spawn` and `start` in a new one.

    A command must exit with `code`, and print each text of `says`.
    """

    def __init__(self, root: Path) -> None:
        self.root = root
        (root / "pipelines").mkdir(parents=True, exist_ok=True)

    def write(self, path: str, content: str | bytes) -> Path:
        target = self.root / path
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(content if isinstance(content, bytes) else content.encode())
        return target

    def pipeline(self, text: str, name: str = "p") -> None:
        self.write(f"pipelines/{name}.yaml", dedent(text).lstrip("\n"))

    def connect(self, name: str, definition: str | Mapping[str, Any]) -> None:
        """Define a connection in .env, by its URI or its fields."""
        text = definition if isinstance(definition, str) else json.dumps(definition)
        escaped = text.replace("\\", "\\\\").replace("'", "\\'")
        with (self.root / ".env").open("a") as settings:
            settings.write(f"AIRFLOW_CONN_{name.upper()}='{escaped}'\n")

    def call(
        self, *arguments: object, code: int | set[int] = OK, says: Iterable[str] = (), input: str | None = None
    ) -> Printed:
        from loadstone.cli.app import app

        with chdir(self.root), patch.dict(os.environ, PLAIN):
            result = CliRunner().invoke(app, list(map(str, arguments)), input=input, catch_exceptions=False)
        return _checked(Printed(result.stdout, result.stderr), result.exit_code, code, says)

    def start(self, *arguments: object, **options: Any) -> subprocess.Popen[str]:
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "env": os.environ | PLAIN, **options}
        return subprocess.Popen([COMMAND, *map(str, arguments)], cwd=self.root, encoding="utf-8", **options)

    def spawn(self, *arguments: object, code: int = OK, says: Iterable[str] = ()) -> Printed:
        with self.start(*arguments) as process:
            try:
                printed = Printed(*process.communicate(timeout=500))
            finally:
                process.kill()
        return _checked(printed, process.returncode, code, says)

    def run(self, *arguments: object, name: str = "p", code: int | set[int] = OK, says: Iterable[str] = ()) -> Any:
        """Run a pipeline and give its record, having checked that every row is accounted for."""
        record = json.loads(self.call("run", name, "--json", *arguments, code=code, says=says).out)
        for source in record["sources"].values():
            assert source["read"] == source["accepted"] + source["rejected"] + source["filtered"], source
        for output in record.get("outputs", {}).values():
            if output["status"] == "published":
                assert output["produced"] == output["published"] + output["superseded"], output
        return record

    def rejects(self, name: str = "p") -> Any:
        return json.loads(self.call("rejects", name, "--json").out)

    def rows(self, table: str, *expressions: str) -> list[tuple[Any, ...]]:
        """The sorted values of SQL expressions, as text."""
        columns = ", ".join(f"cast({each} as text) as c{index}" for index, each in enumerate(expressions))
        found = json.loads(self.call("sql", f"select {columns} from {table}", "--json").out)
        return sorted((tuple(row.values()) for row in found), key=lambda row: [(v is None, v or "") for v in row])


def _checked(printed: Printed, actual: int, wanted: int | set[int], says: Iterable[str]) -> Printed:
    assert actual in (wanted if isinstance(wanted, set) else {wanted}), (
        f"exit {actual}, wanted {wanted}:\n{printed.out}\n{printed.err}"
    )
    for text in says:
        assert text in printed, f"{text!r} is not in:\n{printed.out}\n{printed.err}"
    return printed
