"""A `latest_by` of text is compared as text, which gives the order of time only if all values are spelt alike."""

from typing import TYPE_CHECKING

from loadstone.errors import Blocked
from loadstone.hiding import withheld
from loadstone.sqltext import quote

if TYPE_CHECKING:
    from loadstone.modes.fitting import Fitting

_DAY = r"\d{4}-\d\d-\d\d"
_OFFSET = r"(Z|[+-]\d\d(:?\d\d)?)"
_HINT = (
    "Declare it under `columns` as a date, timestamp, timestamptz or integer. "
    "If the table already has it as text, then rebuild that with --full-refresh."
)
_ISO = "ISO 8601"
OF_A_HASH = "64 digits"


def text_spelling(at: "Fitting", column: str) -> str | None:
    """How all the column's values are spelt, in a few words. Raises Blocked if they would not sort as they should."""
    if at.rows.columns[column] != "VARCHAR":
        return None
    value = quote(column)
    offset = f"regexp_extract({value}[12:], '{_OFFSET}$')"
    # After a shorter fraction, a Z would sort above the digits of a longer one.
    spelling = f"""case
        when regexp_full_match({value}, '{_DAY}') then '{_ISO}'
        when regexp_full_match({value}, '{_DAY}[T ]\\d\\d:\\d\\d(:\\d\\d(\\.\\d+)?)?{_OFFSET}?')
            then concat('{_ISO} ', {value}[11], {offset}, case when {value}[-1] = 'Z' then length({value}) end)
        when regexp_full_match({value}, '\\d+|[0-9A-Z]{{16,}}|[0-9a-f]{{16,}}') then concat(length({value}), ' digits')
        else '' end"""
    found = dict(
        at.ask(f"select {spelling}, min({value}) from ({at.rows.sql(at.fetch)}) where {value} <> '' group by 1")
    )
    longest = max(found, key=len, default=None)
    if "" in found or not all(sort_alike(each, longest) for each in found):
        examples = " and ".join(
            f"`{each[:40]}`" for each in ([found[""]] if "" in found else sorted(found.values())[:2])
        )
        message = (
            f"`latest_by` names `{column}`, which is text, and values such as {withheld(examples)} do not sort by time."
        )
        raise Blocked(message, hint=_HINT, where=at.where("latest_by"))
    return longest


def sort_alike(one: str | None, other: str | None) -> bool:
    """A bare day sorts rightly among times of any one spelling."""
    if not one or not other or one == other:
        return True
    return _ISO in (one, other) and one.startswith(_ISO) and other.startswith(_ISO)


def spelt_otherwise(column: str, where: str) -> Blocked:
    message = f"`latest_by` names `{column}`, which is text, and its values do not sort among those in the table."
    return Blocked(message, hint=_HINT, where=where)
