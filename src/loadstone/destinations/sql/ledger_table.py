"""The ledger as a table: one row for each target's head, and one for each of its deliveries. Links run its SQL."""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import islice

from loadstone.destinations.sql.dialect import Dialect
from loadstone.frozen import frozen
from loadstone.ledger import LEDGER_FORMAT, Amendment, Delivery, Entry, Head, check_format
from loadstone.ledger.excerpt import Span

LEDGER_TABLE = "_loadstone_ledger"
HEAD = "head"
_KEY = "primary key (target, item)"
_ROWS_PER_STATEMENT = 1000


@frozen
class LedgerTable:
    """Builds the statements, and reads their results."""

    dialect: Dialect
    name: str
    """The table as SQL."""

    def create(self) -> str:
        text = self.dialect.text_type
        columns = ", ".join(f"{name} {text} not null" for name in ("target", "item", "body"))
        return f"create table {self.name} ({columns}, {_KEY}{self.dialect.key_options})"

    def add_key(self) -> str:
        """Format 1 had none."""
        return f"alter table {self.name} add {_KEY}"

    def select_heads(self) -> str:
        return f"select target, body from {self.name} where item = {self.dialect.literal(HEAD)}"

    def select(self, targets: Collection[str], *, heads_only: bool = False) -> str:
        only_heads = f" and item = {self.dialect.literal(HEAD)}" if heads_only else ""
        return f"select target, item, body from {self.name} where target in ({self._list(targets)}){only_heads}"

    def select_parts(self, spans: Mapping[str, tuple[Span, ...] | None]) -> str:
        """Each target's head, and its deliveries in some spans. With None, all of them."""
        by_spans: dict[tuple[Span, ...] | None, list[str]] = {}
        for target, own in spans.items():
            by_spans.setdefault(own, []).append(target)
        selects, literal = [], self.dialect.literal
        for own, targets in by_spans.items():
            selects.append(self.select(targets, heads_only=own is not None))
            if own:
                within = " or ".join(f"item >= {literal(it.first)} and item < {literal(it.end)}" for it in own)
                selects.append(f"{self.select(targets)} and ({within})")
        return " union all ".join(selects)

    def count_deliveries(self, targets: Collection[str]) -> str:
        return f"select target, count(*) - 1 from {self.name} where target in ({self._list(targets)}) group by target"

    def amend(self, target: str, amendment: Amendment, head_sql: str | None = None) -> Iterator[str]:
        """`head_sql` gives the head's text where only the database can know all of it."""
        return self.amend_all({target: amendment}, head_sql)

    def amend_all(self, amendments: Mapping[str, Amendment], head_sql: str | None = None) -> Iterator[str]:
        """Targets share their statements. Most often they also have the same items to replace."""
        literal, rows, targets_by_items = self.dialect.literal, list[str](), dict[tuple[str, ...], list[str]]()
        for target, amendment in amendments.items():
            if amendment.former_name:
                yield f"delete from {self.name} where target = {literal(amendment.former_name)}"
            targets_by_items.setdefault((HEAD, *amendment.put, *amendment.drop), []).append(target)
            bodies = {name: literal(body_of(each)) for name, each in amendment.put.items()}
            bodies[HEAD] = head_sql or literal(amendment.table_head.model_dump_json())
            rows += (f"({self._list([target, item])}, {body})" for item, body in bodies.items())
        for items, targets in targets_by_items.items():
            of_targets = f"target in ({self._list(targets)})"
            for some in _in_batches(items):
                yield f"delete from {self.name} where {of_targets} and item in ({self._list(some)})"
        for some in _in_batches(rows):
            yield f"insert into {self.name} (target, item, body) values {', '.join(some)}"

    def _list(self, texts: Iterable[str]) -> str:
        return ", ".join(map(self.dialect.literal, texts))


def body_of(delivery: Delivery) -> str:
    return delivery.model_dump_json(exclude_defaults=True)


def targets_of(heads: Iterable[Sequence[str]], pipeline: str | None, project: str | None) -> list[str]:
    """Of the rows of `select_heads`, the tables that a pipeline owns."""
    owners = ((target, json.loads(body)) for target, body in heads)
    return [
        target
        for target, head in owners
        if head["owner"] == pipeline and (project is None or head.get("project") in (None, project))
    ]


def read_entries(targets: Collection[str], rows: Iterable[Sequence[str]]) -> dict[str, Entry]:
    bodies: dict[str, dict[str, str]] = {target: {} for target in targets}
    for target, item, body in rows:
        bodies[target][item] = body
    return {target: _entry(target, items) for target, items in bodies.items()}


def _entry(target: str, items: Mapping[str, str]) -> Entry:
    if HEAD not in items:
        return Entry()
    check_format(json.loads(items[HEAD])["format"], LEDGER_FORMAT, f"The ledger of {target}")
    deliveries = {item: Delivery.model_validate_json(body) for item, body in items.items() if item != HEAD}
    return Entry(Head.model_validate_json(items[HEAD]), deliveries)


def _in_batches(items: Iterable[str]) -> Iterator[list[str]]:
    remaining = iter(items)
    while batch := list(islice(remaining, _ROWS_PER_STATEMENT)):
        yield batch
