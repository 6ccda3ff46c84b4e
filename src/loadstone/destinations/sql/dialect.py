"""How a database spells names, values and types. Each SQL destination has one `Dialect`."""

import re
from collections.abc import Callable

from loadstone import sqltext
from loadstone.errors import Invalid
from loadstone.frozen import frozen
from loadstone.hiding import withheld

_NAME = r'"(?:[^"]|"")+"|[^."]+'
_PLAIN_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


@frozen
class Table:
    schema: str
    name: str

    def __str__(self) -> str:
        """The spelling that the ledger knows it by, and that `Dialect.table` reads back."""
        return ".".join(it if re.fullmatch(r"[a-z_][a-z0-9_]*", it) else sqltext.quote(it) for it in self.parts)

    @property
    def parts(self) -> tuple[str, str]:
        return self.schema, self.name


@frozen
class Dialect:
    title: str
    type_of: Callable[[str], str]
    """The type for a DuckDB type, spelt as `Link.columns` spells it."""
    text_type: str
    longest_name: int | None = None
    """In bytes."""
    case_sensitive: bool = False
    """Whether quoted names that differ in case are different names."""
    quote: Callable[[str], str] = sqltext.quote
    literal: Callable[[sqltext.Scalar], str] = sqltext.literal
    as_instant: Callable[[str], str] = str
    """Makes a date or a time comparable with an instant, where the database does not do so by itself."""
    key_options: str = ""
    """What follows the columns of a primary key."""

    def table(self, written: str, default_schema: Callable[[], str]) -> Table:
        """The table that a pipeline names. Raises Invalid if that is no name, or too long."""
        found = re.fullmatch(rf"(?:({_NAME})\.)?({_NAME})", written.strip())
        if not found:
            raise Invalid(f"`{written}` is no table name.", hint="Write it as table or schema.table.")
        schema, name = (self._unquoted(part) if part else None for part in found.groups())
        return Table(schema or default_schema(), name or "")

    def fold(self, name: str) -> str:
        """A plain name goes to lower case, as it would in SQL, so that queries need no quotes for it."""
        self.check_length(name)
        return name.lower() if self.case_sensitive and _PLAIN_NAME.fullmatch(name) else name

    def check_length(self, name: str) -> None:
        if self.longest_name and len(name.encode()) > self.longest_name:
            message = f"The name `{name}` is too long: {self.title} would cut it to {self.longest_name} bytes."
            raise Invalid(message, hint="Give the column a shorter name with `as`, or the table with `table`.")

    def _unquoted(self, part: str) -> str:
        name = part[1:-1].replace('""', '"') if part.startswith('"') else self.fold(part)
        self.check_length(name)
        return name if self.case_sensitive else name.lower()


class StatementError(Exception):
    """The database refused a statement. A link raises this in place of its driver's errors."""

    def __init__(self, cause: str, *, by_data: bool = False, by_types: bool = False, gist: str = "") -> None:
        """`gist` is for a cause that may quote a value, and is what can be said of it without one."""
        super().__init__(withheld(cause, gist) if by_data or gist else cause)
        self.cause = cause
        self.by_data = by_data
        """A value or a constraint was at fault."""
        self.by_types = by_types
        """Two types did not go together, or something depends on a column's type."""

    @property
    def is_misfit(self) -> bool:
        """Whether a cast or a change of type failed for its values or types, and not by bad luck."""
        return self.by_data or self.by_types
