"""The ledger's part in the script: first the guard against other loads, and last the new entries."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from loadstone import engine
from loadstone.destinations.bigquery.dialect import DIALECT, literal
from loadstone.destinations.bigquery.link import BigQueryLink
from loadstone.destinations.sql.dialect import Table
from loadstone.destinations.sql.ledger_table import HEAD, LedgerTable, body_of
from loadstone.ledger import Amendment, Head
from loadstone.ports.publishing import Rows, TableState

_LOCK_ROW = "target = '' and item = 'lock'"
_MOST_INLINE_DELIVERIES = 100  # a script may be at most 1 MB long


@dataclass(frozen=True)
class ScriptedLedger:
    link: BigQueryLink
    table: Table
    tables: Mapping[str, Table]

    @property
    def _name(self) -> str:
        return self.link.name(self.table)

    def prepare(self) -> None:
        """Transactions that only add rows never conflict, so even a first load needs a row to change."""
        service = self.link.service
        if not service.columns(self.table):
            self.link.define(LedgerTable(DIALECT, self._name).create())
        if not list(service.query(f"select 1 from {self._name} where {_LOCK_ROW}").rows):
            service.query(f"insert into {self._name} (target, item, body) values ('', 'lock', '')")

    def guard(self, expected: Mapping[str, TableState], revision: str) -> str:
        """Gives the name of an answer that is not 0 if another load came first.

        One that commits after this transaction has begun has also changed the lock row, and BigQuery cancels one of
        the two.
        """
        signs = [f"not exists (select 1 from {self._name} where {_LOCK_ROW})"]
        for name, state in expected.items():
            head = f"from {self._name} where target = {literal(name)} and item = {literal(HEAD)}"
            was = state.entry.head.revision if state.entry.head else ""
            signs.append(f"coalesce((select max(json_value(body, '$.revision')) {head}), '') <> {literal(was)}")
            if state.exists:
                signs.append(f"({self._has_rows(name)}) <> {literal(state.has_rows)}")
        moved = self.link.script.count(f"select 1 as moved from (select 1) where {' or '.join(signs)}", decisive=True)
        self.link.script.change(f"update {self._name} set body = {literal(revision)} where {_LOCK_ROW}")
        return moved

    def amend(self, name: str, amendment: Amendment, head: Head, derived: str | None) -> None:
        """`derived` names the output that has rebuilt the table, if any."""
        for statement in self._statements(name, amendment, self._head_sql(name, head, derived)):
            self.link.script.change(statement)

    def _statements(self, name: str, amendment: Amendment, head_sql: str) -> Iterator[str]:
        if len(amendment.put) + len(amendment.drop) > _MOST_INLINE_DELIVERIES:
            stage = self._stage(amendment)
            yield f"delete from {self._name} where target = {literal(name)} and item in (select item from {stage})"
            kept = f"select {literal(name)}, item, body from {stage} where body is not null"
            yield f"insert into {self._name} (target, item, body) {kept}"
            amendment = Amendment(amendment.head)
        yield from LedgerTable(DIALECT, self._name).amend(name, amendment, head_sql)

    def _stage(self, amendment: Amendment) -> str:
        import pyarrow as pa
        from pyarrow import parquet

        bodies = dict.fromkeys(amendment.drop) | {item: body_of(each) for item, each in amendment.put.items()}
        with engine.scratch_folder() as scratch:
            file = scratch / "deliveries.parquet"
            parquet.write_table(pa.table({"item": [*bodies], "body": pa.array(bodies.values(), pa.string())}), file)
            columns = {"item": "VARCHAR", "body": "VARCHAR"}
            return self.link.stage("", Rows(f"from {engine.parquet([file])}", columns, len(bodies)))

    def _head_sql(self, name: str, head: Head, derived: str | None) -> str:
        """The head's JSON, with what is known only inside the transaction."""
        counts = {output: literal(str(count)) for output, count in head.produced.items()}
        if derived:
            counts[derived] = f"cast((select count(*) from {self.link.name(self.tables[name])}) as string)"
        parts = [literal('{"produced":{')]
        for index, (output, count) in enumerate(counts.items()):
            parts += [literal(("," if index else "") + json.dumps(output) + ":"), count]
        rest = head.model_dump_json(exclude={"produced", "has_rows"}).removeprefix("{")
        parts += [literal('},"has_rows":'), f"if({self._has_rows(name)}, 'true', 'false')", literal(f",{rest}")]
        return f"concat({', '.join(parts)})"

    def _has_rows(self, name: str) -> str:
        return f"exists (select 1 from {self.link.name(self.tables[name])})"
