"""What `publisher` has looked up about a table, for `compiler` and `refusals`."""

from collections.abc import Collection, Mapping

from loadstone.destinations.sql.dialect import Table
from loadstone.destinations.sql.statements import Statements
from loadstone.frozen import frozen


@frozen
class Known:
    """What is known of a change's table just before the change."""

    table: Table
    stored: Mapping[str, str]
    """The types of its columns. It has none if it does not exist yet."""
    sql: Statements
    rebuilt_later: Collection[Table]
    """The tables whose rows are all replaced, or made to follow this one's, by later changes of the publication."""

    @property
    def is_own(self) -> bool:
        """Whether Loadstone made the table. Columns are added at its end, so the first one tells."""
        return not self.stored or next(iter(self.stored)) in self.sql.shape.own
