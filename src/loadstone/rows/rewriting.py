"""Replaces calls of a function in a query's text, for `arithmetic`. All else stays as the user wrote it."""

import re
from collections.abc import Callable, Collection, Iterator

from loadstone import sqltext
from loadstone.frozen import frozen

_ARGUMENTS_END = re.compile(r"[()]|\border\s+by\b", re.I)


@frozen
class Call:
    """Places in the query."""

    name: tuple[int, int]
    arguments: tuple[int, int]
    """Without `distinct` and `order by`."""


@frozen
class Rewrite:
    functions: str
    """A pattern for their names."""
    new_name: str
    around: tuple[str, str] = ("", "")
    """What goes before and behind the arguments."""

    def calls(self, query: str) -> list[Call]:
        return list(self._calls(sqltext.code_of(query)))

    def applied(self, query: str, calls: Collection[Call]) -> str:
        edits = []
        for call in calls:
            start, end = call.arguments
            edits += [(*call.name, self.new_name), (start, start, self.around[0]), (end, end, self.around[1])]
        for start, end, text in sorted(edits, reverse=True):
            query = query[:start] + text + query[end:]
        return query

    def applied_where_needed(self, query: str, is_sound: Callable[[str], bool]) -> str | None:
        """With as few calls replaced as make the query sound. None if replacing all of them does not."""
        chosen = self.calls(query)
        if not chosen or not is_sound(self.applied(query, chosen)):
            return None
        for call in list(chosen):
            fewer = [it for it in chosen if it != call]
            chosen = fewer if is_sound(self.applied(query, fewer)) else chosen
        return self.applied(query, chosen)

    def _calls(self, code: str) -> Iterator[Call]:
        for call in re.finditer(rf"(?<![\w.])({self.functions})\s*\((?:\s*(?:distinct|all)\b)?", code, re.I):
            depth = 0
            for mark in _ARGUMENTS_END.finditer(code, call.end()):
                if not depth and mark[0] != "(":
                    yield Call(call.span(1), (call.end(), mark.start()))
                    break
                depth += (mark[0] == "(") - (mark[0] == ")")
