"""Notices a value that the server has cut or dropped, which it tells only by a warning. For `mysql.py`."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from loadstone.errors import Failed
from loadstone.extras import require
from loadstone.hiding import withheld

pymysql = require("pymysql", "mysql")
_VALUE_LOST = (1260, 1301)
"""The warnings for a `group_concat` that was cut, and for a function that gave null as its result was too long."""
_SMALL_PACKET = 4 << 20
"""The default `max_allowed_packet` of MySQL 5.7. Later servers have more."""


def keep_more_warnings(session: Any) -> None:
    """A server lists only a statement's first 64 or 1,024."""
    session.cursor().execute("set session sql_notes = 0")
    with suppress(pymysql.OperationalError):  # MySQL may keep this one for administrators
        session.cursor().execute("set session max_error_count = 65535")


def may_outgrow_a_packet(field: Any) -> bool:
    """Only a computed column can, and that has no database."""
    return not field.db and field.length >= _SMALL_PACKET


def refuse_lost_values(session: Any, suspects: Sequence[str]) -> None:
    """After a result's last row. `suspects` are its columns that had a null and may outgrow a packet."""
    warnings = session.show_warnings()
    for _, code, message in warnings:
        if int(code) in _VALUE_LOST:
            hint = "Select the parts and join them in an output's SQL, or raise the server's max_allowed_packet."
            raise Failed(f"The server dropped part of the query's result: {message}", hint=hint)
    if not suspects:
        return
    cursor = session.cursor()
    cursor.execute("show count(*) warnings")
    if (count := int(cursor.fetchone()[0])) > len(warnings):
        first = "".join(f" The first: {withheld(message, f'warning {code}')}" for _, code, message in warnings[:1])
        raise Failed(
            f"A null in `{suspects[0]}` may be a value that the server dropped as too long: "
            f"it lists only {len(warnings):,} of the query's {count:,} warnings.{first}",
            hint="Move what causes the warnings from the query to an output's SQL.",
        )
