"""The ledger's SQL in a load's script, for `BigQueryLink`. In each function, `ledger` is the ledger's table as SQL.

BigQuery has no locks, but of two transactions that change one table it cancels one. So each load changes a lock row.
"""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from loadstone.destinations.bigquery.dialect import literal
from loadstone.destinations.sql.dialect import Table
from loadstone.destinations.sql.ledger_table import HEAD, body_of
from loadstone.ledger import Amendment, Head
from loadstone.ports.publishing import TargetState
from loadstone.rows import engine
from loadstone.rows.staged import Rows

_LOCK_ROW = "target = '' and item = 'lock'"
_MOST_INLINE_DELIVERIES = 100  # a script may be at most 1 MB long


def find_lock_row(ledger: str) -> str:
    return f"select 1 from {ledger} where {_LOCK_ROW}"


def add_lock_row(ledger: str) -> str:
    """It runs ahead of a first load, because transactions that only add rows never conflict."""
    return f"insert into {ledger} (target, item, body) values ('', 'lock', '')"


def change_lock_row(ledger: str, revision: str) -> str:
    return f"update {ledger} set body = {literal(revision)} where {_LOCK_ROW}"


def find_moves(ledger: str, expected: Mapping[Table, TargetState], name: Callable[[Table], str]) -> str:
    """A query that has a row if another load committed before the transaction began."""
    signs = [f"not exists ({find_lock_row(ledger)})"]
    for table, state in expected.items():
        head = f"from {ledger} where target = {literal(str(table))} and item = {literal(HEAD)}"
        was = state.entry.head.revision if state.entry.head else ""
        signs.append(f"coalesce((select max(json_value(body, '$.revision')) {head}), '') <> {literal(was)}")
        if state.exists:
            signs.append(f"(exists (select 1 from {name(table)})) <> {literal(state.has_rows)}")
    return f"select 1 as moved from (select 1) where {' or '.join(signs)}"


def head_sql(head: Head, table: str, derived: str | None, size: str | None, loaded_rows: str | None) -> str:
    """The head's JSON, with what only the transaction knows.

    `derived` names the output that rebuilt the table. `size` and `loaded_rows` are SQL for those numbers.
    """
    counts = {output: literal(str(count)) for output, count in head.produced.items()}
    if derived:
        counts[derived] = f"cast((select count(*) from {table}) as string)"
    parts = [literal('{"produced":{')]
    for index, (output, count) in enumerate(counts.items()):
        parts += [literal(("," if index else "") + json.dumps(output) + ":"), count]
    rest = head.model_dump_json(exclude={"produced", "has_rows", "size", "loaded_rows"}).removeprefix("{")
    parts.append(literal("}"))
    for name, sql in (("size", size), ("loaded_rows", loaded_rows)):
        parts += [literal(f',"{name}":'), f"cast({sql} as string)" if sql else literal(json.dumps(getattr(head, name)))]
    parts += [literal(',"has_rows":'), f"if(exists (select 1 from {table}), 'true', 'false')", literal(f",{rest}")]
    return f"concat({', '.join(parts)})"


def is_large(amendment: Amendment) -> bool:
    """Whether its deliveries must travel by a load job."""
    return len(amendment.put) + len(amendment.drop) > _MOST_INLINE_DELIVERIES


@contextmanager
def deliveries_as_rows(amendment: Amendment) -> Iterator[Rows]:
    """A delivery that is dropped has no body."""
    import pyarrow as pa
    from pyarrow import parquet

    bodies = dict.fromkeys(amendment.drop) | {item: body_of(each) for item, each in amendment.put.items()}
    with engine.scratch_folder() as scratch:
        file = scratch / "deliveries.parquet"
        parquet.write_table(pa.table({"item": [*bodies], "body": pa.array(bodies.values(), pa.string())}), file)
        yield Rows(f"from {engine.parquet([file])}", {"item": "VARCHAR", "body": "VARCHAR"}, len(bodies))


def amend_from_stage(ledger: str, target: str, stage: str) -> list[str]:
    kept = f"select {literal(target)}, item, body from {stage} where body is not null"
    return [
        f"delete from {ledger} where target = {literal(target)} and item in (select item from {stage})",
        f"insert into {ledger} (target, item, body) {kept}",
    ]
