"""Follows an output's key back to its sources: to notice an edit that respells it, and to list a source's keys."""

import hashlib
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path

from loadstone import sql_settings, sqltext
from loadstone.frozen import frozen
from loadstone.spec import functions
from loadstone.spec.definition import Definition
from loadstone.spec.lineage import Flow
from loadstone.spec.pipeline import Pipeline
from loadstone.spec.queries import whole_table

KEY_READING_DIGITS = 20
_READS_A_VALUE = {"type", "format", "parse", "century", "era", "from_", "decimal_mark"}


@frozen
class KeyTrace:
    reading: str
    """A digest that changes with every edit after which the same record may get another key."""
    outline: str
    """A digest of what the pipeline shows to make the key. A source's function or union only hands over records."""
    obscure: str | None
    """A digest of the outputs' functions, and of their queries that cannot be followed by name, as a union."""
    is_copied: bool
    """Whether the outputs' queries only copy its columns, as far as they can be followed."""
    keeps_spaces: bool
    may_name_window: bool


def key_trace(key: Sequence[str], flow: Flow, pipeline: Pipeline, flows: Mapping[str, Flow], folder: Path) -> KeyTrace:
    sources = [pipeline.sources[name] for name in sorted(flow.sources)]
    outputs = [it.output for it in builders_of(flow, flows)]
    queries = [getattr(it, name) for it in sources for name in it.sql_keys]
    of_sources = [each for sql in queries if sql for each in definitions(sql)]
    of_outputs = [each for it in outputs if it.sql for each in definitions(it.sql)]
    names, before = set(map(_bare, key)), set[str]()

    def used(defined: list[Definition]) -> list[Definition]:
        return [it for it in defined if it.name is None or _bare(it.name) in names]

    declared = []
    while names != before:
        before = set(names)
        declared = [it for source in sources for name, it in source.columns.items() if _bare(name) in names]
        names.update(*(map(_bare, it.columns) for it in used(of_sources + of_outputs)))
        names.update(_bare(it.from_) for it in declared if it.from_)
    followed = [it for it in used(of_outputs) if it.name is not None]
    obscure = [functions.code(folder, it.python) for it in outputs if it.python]
    obscure += [it.text for it in of_outputs if it.name is None]
    references = [getattr(it, name) for it in sources for name in it.function_keys]
    readers = [functions.code(folder, it) for it in references if it]
    readers += [it.text for it in of_sources if it.name is None]
    facts = [it.text for it in used(of_sources) + followed if it.name is not None]
    facts += [str(sql_settings.values_in(it.parse)) for it in declared if it.parse]
    is_copied = all(it.is_copy for it in followed)

    def rules(keys: set[str]) -> list[str]:
        return [it.model_dump_json(include=keys, exclude_defaults=True) for it in declared]

    return KeyTrace(
        reading=_digest(facts + rules(_READS_A_VALUE) + readers + obscure),
        # The table tells whether a copy's type has changed.
        outline=_digest(facts + rules(_READS_A_VALUE - {"type"} if is_copied else _READS_A_VALUE)),
        obscure=_digest(obscure) if obscure else None,
        is_copied=is_copied,
        keeps_spaces=any(not it.columns for it in sources) or any(it.trim is not True for it in declared),
        may_name_window=bool(obscure) or any(sqltext.parameters(it.text) for it in used(of_sources) + followed),
    )


def _digest(facts: Sequence[str]) -> str:
    return hashlib.sha256(repr(sorted(set(facts) - {"{}"})).encode()).hexdigest()[:KEY_READING_DIGITS]


def _bare(name: str) -> str:
    """A source's `Order No` becomes the column `order_no`."""
    return "".join(filter(str.isalnum, name)).casefold()


def builders_of(flow: Flow, flows: Mapping[str, Flow]) -> list[Flow]:
    """The output, and all others that its rows pass through."""
    found, waiting = {flow.name: flow}, [flow]
    while waiting:
        more = {name: flows[name] for name in sorted(waiting.pop().reads) if name in flows and name not in found}
        found |= more
        waiting += more.values()
    return list(found.values())


def definitions(sql: str) -> Sequence[Definition]:
    return _definitions(sql_settings.for_reading(sql))


@lru_cache(maxsize=1024)
def _definitions(sql: str) -> Sequence[Definition]:
    if whole_table(sql):
        return ()
    from loadstone.spec import query_tree

    scopes = query_tree.scopes_of(sql)
    return tuple(query_tree.definitions(scopes)) if scopes else (Definition(None, sqltext.without_layout(sql)),)


def copied_from(column: str, table: str, pipeline: Pipeline, flows: Mapping[str, Flow]) -> tuple[str, str] | None:
    """The source and its lower-case column, if a column of a source or an output is sure to be a plain copy of one."""
    sources = {name.lower(): name for name in pipeline.sources}
    unvisited = {name.lower(): it.output.sql for name, it in flows.items()}
    found: tuple[str, str] | None = table.lower(), column.lower()
    while found and found[0] not in sources:
        sql = unvisited.pop(found[0], None)
        found = _copied_in(sql_settings.for_reading(sql), found[1]) if sql else None
    return (sources[found[0]], found[1]) if found else None


@lru_cache(maxsize=4096)
def _copied_in(sql: str, column: str) -> tuple[str, str] | None:
    if whole := whole_table(sql):
        return whole, column
    from loadstone.spec import query_tree

    scopes = query_tree.scopes_of(sql)
    found = query_tree.copied_from(scopes[-1], column) if scopes else None
    return (found[0].lower(), found[1].lower()) if found else None
