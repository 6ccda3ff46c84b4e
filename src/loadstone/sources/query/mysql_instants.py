"""Keeps a TIMESTAMP exact in the hour that comes twice when clocks go back, for `mysql.py`.

MySQL, unlike MariaDB, hands a subquery's TIMESTAMP on as the session's clock, which is the same for both hours.
"""

import re
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from loadstone.errors import Blocked

AS_UTC = (
    "if(unix_timestamp({0}) > 0, cast(timestamp '1970-01-01 00:00:00.000000' "
    "+ interval unix_timestamp({0}) second as char), cast({0} as char))"
)
"""A zero date stays as it is."""
_MARK = "twice "
_LATER_CLOCKS = ", ".join(f"from_unixtime(unix_timestamp({{0}}) + {minutes * 60})" for minutes in (30, 60, 120))
AS_UTC_OR_MARKED = f"if({{0}} in ({_LATER_CLOCKS}), concat('{_MARK}', {{0}}), {AS_UTC})"
_NAME = r"`[^`,]+`|\w+"
_PLAIN = re.compile(
    rf"select\s+(\*|(?:{_NAME})(?:\s*,\s*(?:{_NAME}))*)\s+from\s+(?:({_NAME})\.)?({_NAME})[\s;]*", re.IGNORECASE
)


def needs_no_zone(sql: str, session: Any) -> bool:
    """Whether a query only lists a table's stored columns, and so gives the same rows in UTC."""
    if not (plain := _PLAIN.fullmatch(sql.strip())):
        return False
    cursor = session.cursor()
    cursor.execute(
        "select column_name, extra from information_schema.columns join information_schema.tables "
        "using (table_schema, table_name) "
        "where table_type = 'BASE TABLE' and table_schema = coalesce(%s, database()) and table_name = %s",
        [name and name.strip("`") for name in plain.group(2, 3)],
    )
    is_stored = {name.lower(): "VIRTUAL" not in extra for name, extra in cursor.fetchall()}
    wanted = list(is_stored) if plain[1] == "*" else [name.strip().strip("`").lower() for name in plain[1].split(",")]
    return bool(wanted) and all(map(is_stored.get, wanted))


def refuse_marked(name: str, values: pa.ChunkedArray, zone: str) -> None:
    if marked := values.filter(pc.starts_with(values, _MARK)):
        clock = marked[0].as_py().removeprefix(_MARK)
        raise Blocked(
            f"`{name}` has the time {clock}, which came twice in {zone}, and MySQL does not tell which it is.",
            hint="Give the pipeline `timezone: UTC`. Or select unix_timestamp() of the column straight from its table, "
            "and turn that back with to_timestamp() in the output's SQL.",
        )
