"""What `query_tree` tells `key_lineage` of a column, in a form that needs no parser."""

from loadstone.frozen import frozen


@frozen
class Definition:
    """How a query makes a column. With no name, it stands for a whole query whose columns cannot be told apart."""

    name: str | None
    text: str
    columns: frozenset[str] = frozenset()
    untrimmed: frozenset[str] = frozenset()
    """Those of the columns that reach it with the space around them."""
    is_copy: bool = False
