"""What a query reads, and what it aggregates."""

import re
from collections.abc import Set
from functools import lru_cache

from loadstone import sql_settings
from loadstone.frozen import frozen

_ALL_OF_ONE_TABLE = re.compile(r'\s*(?:select\s+\*\s+)?from\s+("?)(\w+)\1\s*;?\s*', re.I)


@frozen
class QueryFacts:
    """Names are in lower case, as DuckDB compares them."""

    tables: frozenset[str]
    aggregated: frozenset[str]
    """The tables whose rows it sums, counts or otherwise condenses."""
    unions: tuple[tuple[frozenset[str], ...], ...] = ()
    """For each `union`, the tables on each of its sides."""
    understood: bool = True
    """False when it could not be parsed. `tables` then holds every word in it."""
    is_repeatable: bool = True
    """Whether the same tables are sure to give the same rows: it reads no clock, and calls nothing unknown."""
    compares_rows: bool = False
    """Whether it may keep or drop a row because of others, as with `qualify`."""
    folds_rows: bool = False
    """Whether it may do that, or make one row of equal ones."""
    unnests: bool = False
    """Whether it makes rows of a list's items."""
    may_read_others: bool = False
    """Whether it may read more than its `tables`, as through `query_table`."""


def query_facts(sql: str) -> QueryFacts:
    """Settings are filled in. A table's name holds `sql_settings.UNSET` for one that has no value."""
    return _facts(sql_settings.for_reading(sql))


@lru_cache(maxsize=1024)
def _facts(sql: str) -> QueryFacts:
    if table := whole_table(sql):  # the commonest query, for which the parser's import would be a fifth of a small run
        return QueryFacts(frozenset([table]), frozenset())
    from loadstone.spec import query_tree

    if scopes := query_tree.scopes_of(sql):
        is_repeatable, compares_rows = query_tree.is_repeatable(scopes), query_tree.compares_rows(scopes)
        tables, folds_rows = query_tree.tables_by_role(scopes), compares_rows or query_tree.drops_repeats(scopes)
        return QueryFacts(
            *tables,
            is_repeatable=is_repeatable,
            compares_rows=compares_rows,
            folds_rows=folds_rows,
            unnests=query_tree.unnests(scopes),
            may_read_others=query_tree.may_read_unnamed_tables(scopes),
        )
    return QueryFacts(
        *query_tree.tables_by_tokens(sql), understood=False, is_repeatable=False, compares_rows=True, folds_rows=True
    )


def whole_table(sql: str) -> str | None:
    """The table's name in lower case, if the query only passes its rows through."""
    found = _ALL_OF_ONE_TABLE.fullmatch(sql)
    return found[2].lower() if found else None


def is_among(column: str, names: Set[str]) -> bool:
    """Whether a query's column is one of these lower-case names, or a second of that name, such as `email_1`."""
    stem, is_repeat = re.subn(r"[_:]\d+$", "", column)
    return column.lower() in names or bool(is_repeat and is_among(stem, names))
