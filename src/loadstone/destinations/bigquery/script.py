"""A whole transaction as one script. If Loadstone dies, BigQuery still ends it, and no lock stays held."""

import json
from dataclasses import dataclass, field
from typing import Any

_GO = "_loadstone_go"
_LONGEST_SHOWN_ROW = 20_000  # a variable holds at most 1 MB


@dataclass
class Script:
    """Once a decisive query has found rows, later changes are skipped and the transaction is rolled back."""

    _types: dict[str, str] = field(default_factory=dict)
    _blocks: list[list[str]] = field(default_factory=lambda: [[]])
    _may_have_stopped: bool = False

    def change(self, sql: str) -> None:
        if self._may_have_stopped:
            self._blocks.append([])
            self._may_have_stopped = False
        self._blocks[-1].append(sql)

    def counted_change(self, sql: str) -> str:
        """Gives the name of the answer that holds the number of changed rows."""
        self.change(sql)
        return self._keep("int64", "@@row_count")

    def count(self, sql: str, *, decisive: bool) -> str:
        name = self._keep("int64", f"(select count(*) from ({sql}) as found)")
        if decisive:
            self._blocks[-1].append(f"set {_GO} = {_GO} and {name} = 0")
            self._may_have_stopped = True
        return name

    def sample(self, sql: str, limit: int, only_if_counted: str | None = None) -> str:
        """Gives the name of an answer for `rows_in`."""
        first = f"select * from ({sql}) as found limit {limit}"
        texts = f"select to_json_string(_loadstone_row) as shown from ({first}) as _loadstone_row"
        joined = f"(select string_agg(if(length(shown) > {_LONGEST_SHOWN_ROW}, '{{}}', shown), ',') from ({texts}))"
        name = self._keep("string", joined)
        if only_if_counted:
            self._blocks[-1][-1] = f"if {only_if_counted} > 0 then {self._blocks[-1][-1]}; end if"
        return name

    def text(self) -> str:
        """Its one row holds all answers, and `committed`."""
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

    def answers(self, row: tuple[Any, ...]) -> dict[str, Any]:
        return dict(zip(["committed", *self._types], row, strict=True))

    def _keep(self, kind: str, value: str) -> str:
        name = f"_loadstone_{len(self._types)}"
        self._types[name] = kind
        self._blocks[-1].append(f"set {name} = {value}")
        return name


def rows_in(answer: str | None) -> list[dict[str, Any]]:
    return list(json.loads(f"[{answer or ''}]"))
