"""`${NAME}` in SQL: a value, or part of a table's name."""

import re
from collections.abc import Callable, Iterable, Iterator

from loadstone import settings, sqltext
from loadstone.errors import Invalid
from loadstone.frozen import frozen

UNSET = "_loadstone_unset_"
"""Stands in a table's name for a setting that has no value."""
_SETTING = re.compile(settings.SETTING)
_FRACTION = re.compile(r"-?(0|[1-9][0-9]{,17})\.[0-9]{1,18}")
ANY_NUMBER = re.compile(r"-?(0|[1-9][0-9]{,17})(\.[0-9]{1,18})?")
"""For a database in which text is greater than every number."""
_PLAIN_NAME = re.compile(r"\w+(\.\w+)*")
_WORD = re.compile(rf"{settings.SETTING}|\w+|\S")
_TAKE_A_VALUE_FROM = ("extract", "overlay", "substring", "trim")
_AFTER_THE_TABLES = re.compile("select|where|group|having|qualify|window|order|limit|union|except|intersect|values")


@frozen
class Use:
    name: str
    fallback: str | None
    start: int
    end: int
    is_in_a_name: bool


def bind(
    sql: str,
    values: sqltext.Parameters,
    spell: Callable[[sqltext.Scalar], str] = sqltext.literal,
    numbers: re.Pattern[str] = _FRACTION,
) -> str:
    """As `sqltext.bind`, with the settings too. `spell` writes a value in the database's dialect.

    A setting is text, which a database reads as the type that it meets. That would round `numbers`, so they are none.
    """

    def text_of(use: Use) -> str:
        value = _value_of(use)
        return value if use.is_in_a_name else f"({value})" if numbers.fullmatch(value) else spell(value)

    # The settings come last: no dialect's escapes are then read as SQL.
    return _filled(sqltext.bind(sql, values, spell), text_of)


def with_table_names(sql: str) -> str:
    """Fills in only the settings that are part of a table's name, which every dialect spells alike."""
    return _filled(sql, lambda use: _value_of(use) if use.is_in_a_name else sql[use.start : use.end])


def for_reading(sql: str) -> str:
    """SQL to parse or to try on no rows. A setting that has no value gets a stand-in."""

    def text_of(use: Use) -> str:
        value = settings.find(use.name, use.fallback)
        if use.is_in_a_name:
            return value if value and _PLAIN_NAME.fullmatch(value) else UNSET
        return "null" if value is None else f"({value})" if _FRACTION.fullmatch(value) else sqltext.literal(value)

    return _filled(sql, text_of)


def table_for_reading(template: str) -> str:
    """An output's `table`, as a query from `for_reading` would name it."""
    return _SETTING.sub(lambda found: settings.find(found["setting"], found["fallback"]) or UNSET, template).lower()


def may_name(written: str, table: str) -> bool:
    """Whether a name from `for_reading` is this table's, or would be with some value of its settings."""
    return bool(re.fullmatch(".*".join(map(re.escape, written.split(UNSET))), table))


def values_in(sql: str) -> dict[str, str | None]:
    return {use.name: settings.find(use.name, use.fallback) for use in uses(sql)}


def inside_quotes(sql: str) -> list[str]:
    """The names of the settings that would stay as they are written."""
    return [found["setting"] for text in sqltext.quoted_in(sql) for found in _SETTING.finditer(text)]


def refuse_as_column_names(sql: str, columns: Iterable[str], where: str) -> None:
    """DuckDB names a column that has no `as` after its expression, with the values in it."""
    for name, value in values_in(sql).items():
        spelt = value if value and _FRACTION.fullmatch(value) else sqltext.literal(value)
        if value and any(spelt in column for column in columns):
            message = f"A column has no name of its own, and would be named after the value of ${{{name}}}."
            raise Invalid(message, hint="Name it with `as`.", where=where)


def _value_of(use: Use) -> str:
    value = settings.value_of(use.name, use.fallback)
    if use.is_in_a_name and not _PLAIN_NAME.fullmatch(value):
        message = f"The setting ${{{use.name}}} is part of a table's name, and its value is no plain name."
        raise Invalid(message, hint="Use only letters, digits and _ in it.")
    return value


def _filled(sql: str, text_of: Callable[[Use], str]) -> str:
    for use in reversed(list(uses(sql))):
        sql = sql[: use.start] + text_of(use) + sql[use.end :]
    return sql


def uses(sql: str) -> Iterator[Use]:
    if "${" not in sql:
        return
    code, previous = sqltext.code_of(sql), ""
    clauses = [""]  # for each open bracket
    for token in _WORD.finditer(code):
        word, (start, end) = token[0].lower(), token.span()
        if token["setting"]:
            is_joined = re.search(r"[\w.}]$", code[:start][-1:]) or re.match(r"[\w.]|\$\{", code[end : end + 2])
            is_table = clauses[-1] == "tables" and previous in ("from", "join", ",")
            yield Use(token["setting"], token["fallback"], start, end, bool(is_joined or is_table))
        elif word in ("(", "["):
            clauses.append("call" if previous in _TAKE_A_VALUE_FROM else "")
        elif word in (")", "]"):
            clauses = clauses[:-1] or [""]
        elif word == "join" or (word == "from" and previous != "distinct" and clauses[-1] != "call"):
            clauses[-1] = "tables"
        elif word == "from":
            word = "from a value"
        elif _AFTER_THE_TABLES.fullmatch(word):
            clauses[-1] = ""
        previous = word
