"""A whole transaction as one script, which `BigQueryLink` fills. If Loadstone dies, BigQuery still ends it."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from loadstone.rows import engine

_GO = "_loadstone_go"
_LONGEST_SHOWN_ROW = 20_000  # a variable holds at most 1 MB


@dataclass
class Script:
    """The methods that ask for something give the name of the variable that will hold it."""

    _types: dict[str, str] = field(default_factory=dict)
    """Each variable's type."""
    _blocks: list[list[str]] = field(default_factory=lambda: [[]])
    """The statements from one `stop_if` to the next."""

    def change(self, sql: str) -> None:
        self._blocks[-1].append(sql)

    def counted_change(self, sql: str) -> str:
        """Asks for the number of changed rows."""
        self.change(sql)
        return self._variable("int64", "@@row_count")

    def count(self, sql: str) -> str:
        return self._variable("int64", f"(select count(*) from ({sql}) as found)")

    def sample(self, sql: str, limit: int, only_if: str | None = None) -> str:
        """Asks for a query's first rows, as text for `rows_in`."""
        first = f"select * from ({sql}) as found limit {limit}"
        texts = f"select to_json_string(_loadstone_row) as shown from ({first}) as _loadstone_row"
        joined = f"(select string_agg(if(length(shown) > {_LONGEST_SHOWN_ROW}, '{{}}', shown), ',') from ({texts}))"
        return self._variable("string", joined, only_if)

    def assign(self, variable: str, value: str, only_if: str | None = None) -> None:
        statement = f"set {variable} = {value}"
        self.change(f"if {only_if} then {statement}; end if" if only_if else statement)

    def stop_if(self, counts: Sequence[str]) -> None:
        """Unless all these numbers are 0, what follows is skipped and the transaction is rolled back."""
        self.assign(_GO, " and ".join(f"{count} = 0" for count in counts))
        self._blocks.append([])

    def text(self) -> str:
        """Its result is one row, for `read`."""
        answers = [f"{name} as {name}_answer" for name in (_GO, *self._types)]
        statements = [
            f"declare {_GO} bool default true",
            *(f"declare {name} {kind}" for name, kind in self._types.items()),
            "begin transaction",
            *(f"if {_GO} then\n" + ";\n".join(block) + ";\nend if" for block in self._blocks if block),
            f"if {_GO} then commit transaction; else rollback transaction; end if",
            f"select {', '.join(answers)}",
        ]
        return ";\n".join(statements) + ";"

    def read(self, row: Sequence[Any]) -> tuple[bool, dict[str, Any]]:
        """Whether the transaction was committed, and the value of each variable."""
        return row[0], dict(zip(self._types, row[1:], strict=True))

    def _variable(self, kind: str, value: str, only_if: str | None = None) -> str:
        name = f"_loadstone_{len(self._types)}"
        self._types[name] = kind
        self.assign(name, value, only_if)
        return name


def rows_in(sample: str | None) -> list[dict[str, Any]]:
    return [{name: engine.shown(value) for name, value in row.items()} for row in json.loads(f"[{sample or ''}]")]
