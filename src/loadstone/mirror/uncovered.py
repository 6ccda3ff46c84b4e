"""Refuses the views of MySQL that read a table which no snapshot covers, such as a MyISAM table."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from loadstone.errors import Problem
from loadstone.mirror.mentions import mentions, unquoted
from loadstone.mirror.uses import ANY, Place, Use, Uses, by_mention


def uncovered_views(
    views: Collection[Place], definitions: Sequence[tuple[str, str, str | None]], engines: Mapping[Place, str]
) -> dict[Place, Problem]:
    """`definitions` are of all views and functions, and `engines` of all such tables."""
    texts = defaultdict(list)  # a view and a function may share a name
    for schema, name, sql in definitions:
        texts[schema, name].append(unquoted(sql or ""))
    mentioned = by_mention(definitions, engines)
    uses, found = Uses(it for it in mentioned if any(_reads(text, it) for text in texts[it[:2]])), {}
    hidden = uses.made_from(ANY, ANY)
    for (schema, name), engine in engines.items():
        table = f"the {engine} table `{schema}.{name}`, which no snapshot covers"
        for view in uses.made_from(f"{schema}.{name}", ANY).keys() & views:
            if view not in hidden:
                found[view] = Problem(f"reads {table}", "Make that table InnoDB")
            elif view[0] == schema:
                hint = "Let the connection's user see the SQL behind the view, as with SHOW VIEW"
                found[view] = Problem(f"may read {table}", hint)
    return found


def _reads(text: str, use: Use) -> bool:
    """In a view, the server spells each table with its database, which tells it from others of the same name."""
    if not text.startswith(("select", "with", "(")):  # a function's body, or hidden
        return True
    is_called = f"{unquoted(use.of_table)} (" in text
    return is_called or mentions(text, unquoted(f"`{use.of_schema}`.`{use.of_table}`"))
