"""Proposes the mirror of a database, and points out the columns whose names look personal."""

import re
from collections import Counter

from loadstone.errors import Blocked
from loadstone.frozen import frozen
from loadstone.mirror.probing import tables_of
from loadstone.mirror.snapshot import SourceTable
from loadstone.ports.reading import Reading
from loadstone.rows.headers import snake_case
from loadstone.scaffold.add.pipeline_file import as_yaml, comment
from loadstone.scaffold.schema import MODELINE
from loadstone.spec.mirror import Mirror

_LOOKS = {
    "hash": r"e_?mail(_address)?|username|login|ssn|social_security(_number)?|(passport|tax|national)_(id|number)|iban",
    "drop": r"(tele)?phone(_number)?|mobile|(first|last|full|given|family|sur)_?name|birth_?(date|day)"
    r"|date_of_birth|dob|street|(ip_)?address(_line)?|ip|post(al)?_?code|zip(_code)?|card_number|salary"
    r"|password(_hash|_digest)?|passwd|secret|token|api_key",
}
"""By what to do with such a column: one that tells people apart is of use for joins even as a hash."""


@frozen
class MirrorProposal:
    lines: list[str]
    """Of the pipeline's file."""
    count: int
    left_out: dict[str, str]
    """The tables that cannot be copied, each with the reason."""
    personal: dict[str, list[str]]


def propose_mirror(connection: str, reading: Reading) -> MirrorProposal:
    tables = tables_of(Mirror(connection=connection), reading)
    uses = Counter(it.name.lower() for it in tables)
    named = {it.name if uses[it.name.lower()] == 1 else str(it): it for it in tables}
    left_out = {name: why for name, it in named.items() if (why := _obstacle(it))}
    if len(left_out) == len(named):
        raise Blocked(
            f"`{connection}` has no table that can be copied.", hint="Check its database and its user's rights."
        )
    lines = [
        MODELINE,
        '# schedule: "*/15 * * * *"',
        "",
        "mirror:",
        f"  connection: {as_yaml(connection)}",
        "  into: raw",
    ]
    lines += ["  except:", *(f"    - {as_yaml(it)}{comment(why)}" for it, why in left_out.items())] if left_out else []
    rules, proposed, personal = [], [], {}
    for name, table in ((name, it) for name, it in named.items() if name not in left_out):
        own = {"table": f"{table.schema}_{table.name}"} if name != table.name else {}
        marked = _personal(table)
        if marked:
            personal[name] = [column for found in marked.values() for column in found]
        if own:
            rules.append(
                f"    {as_yaml(name)}: {as_yaml(own)}{comment(f'perhaps also {as_yaml(marked)}' if marked else None)}"
            )
        elif marked:
            proposed.append(f"  #   {as_yaml(name)}: {as_yaml(marked)}")
    if proposed:
        lines.append("  # Some columns look personal. They are copied as they are, until you remove each # below.")
    lines += ["  rules:", *rules] if rules else ["  # rules:"] if proposed else []
    lines += proposed
    return MirrorProposal(lines, len(named) - len(left_out), left_out, personal)


def _obstacle(table: SourceTable) -> str | None:
    if table.obstacle:
        return f"it {table.obstacle.message}"
    if not all(it.is_readable for it in table.columns.values()):
        return "some of its columns may not be read"
    return "row security may hide some of its rows" if table.has_policies else None


def _personal(table: SourceTable) -> dict[str, list[str]]:
    """As the keys of a rule."""
    marked: dict[str, list[str]] = {}
    for column in table.columns:
        fitting = (what for what, it in _LOOKS.items() if re.fullmatch(rf"(\w+_)?({it})(_?\d)?", snake_case(column)))
        if what := next(fitting, None):
            marked.setdefault(what, []).append(column)
    return marked
