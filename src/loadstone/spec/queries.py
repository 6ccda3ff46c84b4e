"""What a query reads, and what it aggregates."""

import re
from dataclasses import dataclass
from functools import lru_cache

_ALL_OF_ONE_TABLE = re.compile(r'\s*(?:select\s+\*\s+)?from\s+("?)(\w+)\1\s*;?\s*', re.I)


@dataclass(frozen=True)
class QueryFacts:
    """Names are in lower case, as DuckDB compares them."""

    tables: frozenset[str]
    aggregated: frozenset[str]
    """The tables whose rows it sums, counts or otherwise condenses."""
    unions: tuple[tuple[frozenset[str], ...], ...] = ()
    """For each `union`, the tables on each of its sides."""
    understood: bool = True
    """False when it could not be parsed. `tables` then holds every word in it."""


@lru_cache(maxsize=1024)
def query_facts(sql: str) -> QueryFacts:
    if table := whole_table(sql):
        return QueryFacts(frozenset([table]), frozenset())
    from loadstone.spec.query_tree import tables_by_role  # importing the parser takes a tenth of a second

    if found := tables_by_role(sql):
        return QueryFacts(*found)
    words = frozenset(re.findall(r"\w+", sql.lower()))
    return QueryFacts(
        words, words if re.search(r"\bgroup\s+by\b|\bpivot\b", sql, re.I) else frozenset(), understood=False
    )


def whole_table(sql: str) -> str | None:
    """The table's name in lower case, if the query only passes its rows through."""
    found = _ALL_OF_ONE_TABLE.fullmatch(sql)
    return found[2].lower() if found else None


def reads_the_clock(sql: str) -> bool:
    return bool(re.search(r"\b(now|today|age|getdate|sysdate|(current_|local|clock_)(date|time)\w*)\b", sql, re.I))
