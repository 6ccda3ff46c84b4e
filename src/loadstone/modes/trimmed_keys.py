"""Finds out whether a merge's keys would be other ones if their text were trimmed.

A table may have been loaded while its sources were trimmed, and then holds `A` for the key `A `.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from loadstone import sql_settings, sqltext
from loadstone.ports.publishing import Spacing
from loadstone.spec.queries import whole_table

if TYPE_CHECKING:
    from loadstone.modes.fitting import Fitting
    from loadstone.rows.relation import Relation

_ALL_SPACES = "".join(filter(str.isspace, map(chr, range(ord("\u3000") + 1))))


def spacing(at: "Fitting") -> Spacing | None:
    if not at.flow.untrimmed:
        return None
    key = {name.lower() for name in at.target.leader.output.key}
    if inputs := _computed_from(at, key):
        for rows in filter(None, map(at.source_rows, at.flow.untrimmed)):
            if _any_text(at, rows, inputs, f"$ = '' or $ <> {sqltext.trimmed('$', _ALL_SPACES)}"):
                return "hidden"
    if not _any_text(at, at.rows, key, f"$ <> {sqltext.trimmed('$', _ALL_SPACES)}"):
        return None
    has_rare_spaces = _any_text(at, at.rows, key, f"{sqltext.trimmed('$')} <> {sqltext.trimmed('$', _ALL_SPACES)}")
    return "hidden" if has_rare_spaces else "visible"


def _any_text(at: "Fitting", rows: "Relation", names: set[str], condition: str) -> bool:
    """`$` stands for each text column of these names."""
    texts = [name for name, kind in rows.columns.items() if kind == "VARCHAR" and name.lower() in names]
    test = " or ".join(condition.replace("$", sqltext.quote(name)) for name in texts)
    return bool(texts and at.ask(f"select 1 from ({rows.sql(at.fetch)}) where {test} limit 1"))


def _computed_from(at: "Fitting", key: set[str]) -> set[str]:
    """The names of the columns that the queries put into a function or an operator to make the key."""
    copied, inputs = set(key), set[str]()
    definitions = list(_definitions(at))
    for _ in definitions:  # each round goes one definition further back
        for name, columns, is_copy in definitions:
            if name in inputs or name in copied:
                (copied if is_copy and name not in inputs else inputs).update(columns)
    return inputs


def _definitions(at: "Fitting") -> Iterator[tuple[str, set[str], bool]]:
    flows = [at.flow, *(flow for name, flow in at.job.flows.items() if name in at.flow.needs)]
    for sql in (flow.output.sql for flow in flows):
        if sql and not whole_table(sql):
            from loadstone.spec import query_tree

            yield from query_tree.aliases(query_tree.scopes_of(sql_settings.for_reading(sql)) or [])
