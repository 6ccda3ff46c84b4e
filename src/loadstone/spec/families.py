"""Ties each source that has `within` to its parent, for `references`, and keeps what one hides hidden in all."""

import re
from collections.abc import Iterator, Mapping
from operator import eq

from loadstone.errors import suggest
from loadstone.frozen import frozen
from loadstone.spec import templates
from loadstone.spec.columns import Column
from loadstone.spec.document import Finding
from loadstone.spec.source import BaseSource, Nesting
from loadstone.spec.within import PARENT, header_for

Sources = Mapping[str, BaseSource]


@frozen
class _Reader:
    """A column, or all of a source that declares none, with the place of its values in the outermost records."""

    source: str
    name: str | None
    column: Column
    place: tuple[str, ...]

    @property
    def is_carried(self) -> bool:
        return (self.column.from_ or "").startswith(PARENT)

    def shows(self, other: "_Reader") -> bool:
        """Whether it has values, or parts of them, that a column of another source keeps more private."""
        is_barer = not self.column.hash and (other.column.hash or (other.column.personal and not self.column.personal))
        if self.place == other.place and (self.is_carried or other.is_carried):
            return False  # a child takes its parent's marks, and may add its own
        return is_barer and self.source != other.source and all(map(eq, self.place, other.place))


def objections(sources: Sources) -> Iterator[Finding]:
    names = list(sources)
    misplaced = [it for at, it in enumerate(names) if sources[it].parent_name not in (None, *names[:at])]
    for name in misplaced:
        parent = sources[name].parent_name or ""
        hint = "Put it above this one." if parent in sources else suggest(parent, names[: names.index(name)])
        yield ("sources", name, "within"), f"`{parent}` is no earlier source.", hint
    if misplaced:
        return
    for name, source in sources.items():
        above = _above(name, sources)
        if above and sources[above[-1]].feed.incremental and templates.window_names(source.address):
            message = f"`{name}` names the window, but `{above[-1]}` brings each parent in one run only."
            yield ("sources", name), message, "Remove {date}, {start} and {end} from it."
    readers = _readers(sources)
    for bare in readers:
        if hidden := next((it for it in readers if bare.shows(it)), None):
            mark = "hash" if hidden.column.hash else "personal"
            message = f"would show values of `{hidden.name}`, which has `{mark}` in `{hidden.source}`."
            if bare.name:
                place = ("sources", bare.source, "columns", bare.name)
                yield place, f"`{bare.name}` {message}", f"Remove it, or give it `{mark}` too."
            else:
                yield ("sources", bare.source), f"`{bare.source}` {message}", "Declare its `columns`."


def tied(sources: Sources) -> dict[str, BaseSource]:
    """For sources against which there are no objections."""
    if not any(it.parent_name for it in sources.values()):
        return dict(sources)
    readers, taken = _readers(sources), _taken(sources)
    found: dict[str, BaseSource] = {}
    for name, source in sources.items():
        parent = found.get(source.parent_name or "")
        if parent:
            own = {it.name: _as_carried(it, readers) for it in readers if it.source == name and it.name}
            may_be_empty = source.allow_empty or "allow_empty" not in source.model_fields_set
            source = source.inheriting(parent).model_copy(update={"columns": own, "allow_empty": may_be_empty})
        inner = [it.column for it in readers if name in _above(it.source, sources)]
        found[name] = source.nested(
            Nesting(parent, taken[name], any(it.personal for it in inner), any(it.hash for it in inner))
        )
    return found


def steps_of(path: str) -> list[str]:
    """The same for all dotted paths that may lead to one field."""
    steps = (re.sub(r"[\W_]", "", step).casefold() for step in path.split("."))
    return [step for step in steps if step and not step.isdecimal()]


def _above(name: str, sources: Sources) -> list[str]:
    parent = sources[name].parent_name
    return [parent, *_above(parent, sources)] if parent else []


def _references(source: BaseSource) -> list[str]:
    read = [it.from_ for it in source.columns.values() if it.from_ and it.from_.startswith(PARENT)]
    return [*read, *source.parent_placeholders] if source.parent_name else []


def _field_of(parent: BaseSource, reference: str) -> str:
    """A reference names one of the parent's columns, or else a path in its records."""
    path = reference.removeprefix(PARENT)
    return (parent.columns[path].from_ or path) if path in parent.columns else path


def _taken(sources: Sources) -> dict[str, dict[str, str]]:
    """What comes from further up is carried down by each source on the way."""
    taken: dict[str, dict[str, str]] = {name: {} for name in sources}

    def take(name: str, reference: str) -> str:
        above = sources[name].parent_name or ""
        field = _field_of(sources[above], reference)
        is_further_up = sources[above].parent_name and field.startswith(PARENT)
        taken[name][header_for(reference)] = take(above, field) if is_further_up else field
        return header_for(reference)

    for name, source in sources.items():
        for reference in _references(source):
            take(name, reference)
    return taken


def _readers(sources: Sources) -> list[_Reader]:
    def place_of(name: str, path: str) -> tuple[str, ...]:
        source, above = sources[name], sources[name].parent_name
        if above and path.startswith(PARENT):
            return place_of(above, _field_of(sources[above], path))
        start = place_of(above, source.list_path) if above and source.list_path else (name,)
        return (*start, *steps_of(path))

    related = {name for it, source in sources.items() if source.parent_name for name in (it, source.parent_name)}
    readers = []
    for name in filter(related.__contains__, sources):
        columns, is_list = sources[name].columns, bool(sources[name].list_path)
        for key, column in columns.items():
            path = column.from_ or key
            readers.append(_Reader(name, key, column, place_of(name, "" if is_list and path == "value" else path)))
        readers += [] if columns else [_Reader(name, None, Column(), place_of(name, ""))]
    return readers


def _as_carried(reader: _Reader, readers: list[_Reader]) -> Column:
    """A parent's field is as private in the child, so hashed keys still join."""
    column = reader.column
    if not reader.is_carried:
        return column
    same = [it.column for it in readers if it.place == reader.place]
    marks = {"hash": any(it.hash for it in same), "personal": any(it.personal for it in same)}
    return column.model_copy(update={"from_": header_for(column.from_ or ""), **marks})
