"""Names and values as SQL text, in the standard spelling that DuckDB and PostgreSQL share."""

import re
from collections.abc import Callable, Mapping
from datetime import date, datetime
from decimal import Decimal

Scalar = str | bool | int | float | Decimal | date | datetime | None
Parameters = Mapping[str, Scalar]

# Strings, quoted names and comments are matched first, so that a `$date` inside one is left alone.
_TOKEN = re.compile(
    r"""\b[eE]'(?:[^'\\]|\\.|'')*'|'[^']*'|"[^"]*"|`[^`]*`|--[^\n]*|/\*.*?\*/|(\$\w*\$).*?\1"""
    r"""|(?<![\w$])\$(?P<parameter>[A-Za-z_]\w*)|(?P<semicolon>;)|(?P<setting>\$\{\w+(?::-[^}]*)?\})""",
    re.DOTALL,
)


def quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def literal(value: Scalar) -> str:
    match value:
        case None:
            return "null"
        case bool():
            return "true" if value else "false"
        case str():
            return "'" + value.replace("'", "''") + "'"
        case datetime():
            return f"cast('{value.isoformat(sep=' ')}' as {'timestamptz' if value.tzinfo else 'timestamp'})"
        case date():
            return f"cast('{value.isoformat()}' as date)"
        case Decimal():
            return format(value, "f")
    return repr(value)


def trimmed(value: str, spaces: str = " \t\r\n\u00a0", spell: Callable[[Scalar], str] = literal) -> str:
    """A text without these characters around it. The default has those that every database's encoding knows."""
    return f"ltrim(rtrim({value}, {spell(spaces)}), {spell(spaces)})"


def parameters(sql: str) -> set[str]:
    """The names of the `$parameters` in a query."""
    return {token["parameter"] for token in _TOKEN.finditer(sql) if token["parameter"]}


def code_of(sql: str) -> str:
    """The query at its own length, with comments blanked and all in quotes turned into quote marks."""

    def blanked(token: re.Match[str]) -> str:
        return token[0] if token.lastgroup else (" " if token[0].startswith(("--", "/*")) else "'") * len(token[0])

    return _TOKEN.sub(blanked, sql)


def quoted_in(sql: str) -> list[str]:
    """Its strings and quoted names."""
    return [it[0] for it in _TOKEN.finditer(sql) if not it.lastgroup and not it[0].startswith(("--", "/*"))]


def has_several_statements(sql: str) -> bool:
    without_comments = _TOKEN.sub(lambda token: " " if token[0].startswith(("--", "/*")) else token[0], sql)
    return any(token["semicolon"] for token in _TOKEN.finditer(without_comments.strip().rstrip("; \n")))


def without_layout(sql: str) -> str:
    """The query with no comments, and with spaces only where they part two words."""

    def squeezed(code: str) -> str:
        return re.sub(r" ?([(),]) ?", r"\1", " ".join(code.split()))

    pieces: list[str] = []
    code, end = "", 0
    for token in _TOKEN.finditer(sql):
        code, end = f"{code}{sql[end : token.start()]} ", token.end()
        if not (token["semicolon"] or token[0].startswith(("--", "/*"))):
            pieces, code = [*pieces, squeezed(code), token[0]], ""
    return " ".join(filter(None, [*pieces, squeezed(code + sql[end:])]))


def may_pivot(sql: str) -> bool:
    """A pivot takes its columns from the data."""
    return bool(re.search(r"\bpivot(_wider)?\b", sql, re.I))


def bind(sql: str, values: Parameters, spell: Callable[[Scalar], str] = literal) -> str:
    """A query with typed values in place of its `$parameters`, fit to stand inside parentheses.

    Views and `create table as` take no parameters, so drivers cannot do this. The values are never users' text.
    """

    def replace(token: re.Match[str]) -> str:
        if token["parameter"] in values:
            return spell(values[token["parameter"]])
        return "" if token["semicolon"] else token[0]

    return _TOKEN.sub(replace, sql).rstrip() + "\n"
