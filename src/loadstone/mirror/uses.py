"""Which views and generated columns are made from which columns, so that none shows what a rule keeps back."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from loadstone.mirror.mentions import mentions, unquoted
from loadstone.spec.mirror import names

ANY = ""
Place = tuple[str, str]
"""A schema, and a name in it."""


class Use(NamedTuple):
    """A column is made from another. ANY stands for what the catalog does not tell, as for a view's `column`.

    With None for both, each column is made from that of the same name.
    """

    schema: str
    table: str
    column: str | None
    of_schema: str
    of_table: str
    of_column: str | None


class View(NamedTuple):
    sql: str
    columns: list[str]
    dialect: str


class Uses:
    def __init__(self, uses: Iterable[Use] = (), view_at: Callable[[Place], View | None] = lambda _: None) -> None:
        self._following: dict[Place, list[Use]] = defaultdict(list)
        for use in uses:
            self._following[use.of_schema, use.of_table].append(use)
        self._view_at = cache(view_at)

    def made_from(self, table: str, column: str) -> dict[Place, set[str]]:
        """All that comes from a column, also by way of others. `table` is as a rule names it."""
        found: dict[Place, set[str]] = defaultdict(set)
        pending = [(it, ANY if it[1] == ANY else column) for it in self._following if it[1] == ANY or names(table, *it)]
        while pending:
            place, read = pending.pop()
            for use in self._following.get(place, ()):
                if ANY in (read, use.of_column) or use.of_column is None or use.of_column.lower() == read.lower():
                    new = self._fed(use, read) - found[use[:2]]
                    found[use[:2]] |= new
                    pending += ((use[:2], it) for it in new)
        return found

    def _fed(self, use: Use, read: str) -> set[str]:
        if use.column != ANY:
            return {use.column or read}
        if read == ANY or not (view := self._view_at(use[:2])):
            return {ANY}
        from loadstone.mirror.view_columns import columns_from

        made = columns_from(read, *view)
        # If the catalog names the column, the view is sure to use it.
        return {ANY} if made is None or (use.of_column and not made) else made


def by_mention(definitions: Iterable[tuple[str, str, str | None]], others: Collection[Place]) -> Iterator[Use]:
    """Each view or function may read all columns of all that it names. One whose SQL is hidden may read anything."""
    texts = [(schema, name, unquoted(sql or "")) for schema, name, sql in definitions]
    named = {place: unquoted(place[1]) for place in (*others, *(it[:2] for it in texts))}
    for schema, name, text in texts:
        places = [place for place, it in named.items() if mentions(text, it)] if text else [(ANY, ANY)]
        yield from (Use(schema, name, ANY, *it, ANY) for it in places if it != (schema, name))


def inputs_of(generated: str, sql: str, columns: Collection[str], dialect: str) -> list[str]:
    """`sql` is the column's formula, or in SQLite what made its table. What cannot be parsed counts word by word."""
    import sqlglot
    from sqlglot import exp

    with suppress(sqlglot.errors.SqlglotError, RecursionError):
        sql = _formula_in(sql, generated) if dialect == "sqlite" else sql
        tree = sqlglot.parse_one(f"({sql})", read=dialect)  # bare, `replace` is taken for a statement
        sql = " ".join(it.name for it in tree.find_all(exp.Identifier))
    return [it for it in columns if it != generated and mentions(unquoted(sql), unquoted(it))]


def _formula_in(create: str, column: str) -> str:
    """It goes by brackets and commas, since the parser knows only some of SQLite's ways to make a table."""
    from sqlglot import TokenType, tokenize

    depth, name, start = 0, None, None
    for before, token in pairwise(tokenize(create, read="sqlite")):
        depth += (before.token_type is TokenType.L_PAREN) - (before.token_type is TokenType.R_PAREN)
        if depth == 1 and start:
            return create[start : token.start]
        if depth == 1 and before.token_type in (TokenType.L_PAREN, TokenType.COMMA):
            name = token.text
        elif depth == 1 and before.token_type is TokenType.ALIAS and name == column:
            start = token.start
    return create
