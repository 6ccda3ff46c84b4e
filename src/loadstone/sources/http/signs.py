"""Finds what, beside its records, shows that an answer is not everything.

APIs name this in endless ways. So a name is taken apart into its words, which say what its value means, and two signs
need no name: a link to the same address with another parameter, and an object that points at the last record.
"""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import field
from functools import cached_property, lru_cache
from typing import Any, Literal
from urllib.parse import parse_qsl, urlsplit

from loadstone.frozen import frozen
from loadstone.rows.cells import MISSING
from loadstone.rows.headers import snake_case
from loadstone.sources.http.links import means_next


def _words_of(text: str) -> frozenset[str]:
    return frozenset(text.split())


_SURE = _words_of("more truncated incomplete timed timedout")
"""These count beside any other word. The rest count only beside `_PLAIN` ones, unlike `next_day_delivery`."""
_MORE = _words_of(
    "more truncated next remaining continue continues continuation additional further capped limited clipped cut "
    "overflow exceeded reached unfinished pending running progress hasmore hasnext istruncated"
)
_BROKEN = _words_of(
    "incomplete partial partially timed timedout timeout terminated aborted interrupted sampled unprocessed unreachable"
)
_ENDED = _words_of("done finished complete completed last final end eof exhausted all islast")
_PLAIN = _words_of(
    "is has have was are can should contains there no not of to the in at out off early available returned fetch load "
    "fetched loaded exist exists limit max transfer result results item items record records row rows entries data "
    "page pages list stream set batch chunk response query search job export keys count"
)
_ONWARD = _words_of("next continuation continue resume resumption evaluated")
_POINTERS = _words_of("url uri link href cursor token offset marker key number id locator position start last odata")
_BARE_TOKEN = re.compile(
    r"(\w+_)?(cursor|bookmark|marker|locator)|(search_|starting_)?after(_url|_key|_token)?|offset|scroll_?id"
    r"|(page|paging|pagination)_?(token|key|state)|next(page)?(token|cursor|url)"
)
_BACKWARD = _words_of("prev previous before start first self current this")
_PASSING = _words_of("cache cached empty")
_STATUS = ("status", "state")
_OF_THE_ANSWER = _words_of(
    "meta metadata info paging pagination links cursor cursors status stats summary request operation execution report"
)
"""An object that is named so, or by `_PLAIN` words, tells of the answer. One like `account` tells of itself."""
_TOTAL = re.compile(
    r"(wp|odata)?(count|total(count|results|records|items|entries|elements|size|rows|hits|matches)?|numfound|nbhits)"
    r"|(records?|results?)total"
)
_PAGES = re.compile(r"(wp)?totalpages|pagecount|pages|lastpage|numpages|nbpages")
_NO_POSITION = re.compile(r"(?i)limit|size|per|count|max|top|format|version|key|sig")
_ALLOWANCE = re.compile(r"(?i)rate|quota|throttle|cost|credit|usage")
RANGE_OF_RECORDS = re.compile(r"(?!bytes)(?:[a-z]+[ =])?(?:\d+-\d+|\*)/(\d{1,18})")
_DEEPEST = 4


@frozen
class Sign:
    """What shows that an answer is not everything."""

    kind: Literal["link", "token", "flag", "total", "pages", "broken"]
    path: str
    value: Any
    flag: "Sign | None" = None
    """For a link or a token: the flag beside it that says so too."""

    def __str__(self) -> str:
        if self.kind in ("link", "token"):
            return f"`{self.path}` leads on" + (f", and {self.flag}" if self.flag else "")
        if isinstance(self.value, dict | list):
            return f"`{self.path}` is not empty"
        return f"`{self.path}` is {f'{self.value:,}' if type(self.value) is int else str(self.value).lower()}"

    @property
    def keys(self) -> str:
        """Those that would read on."""
        known = {"link": f"`next: {self.path}`", "token": f"`next: {self.path}` and `token_param`"}
        keys = known.get(self.kind, "`page_param`, `offset_param` or `next`")
        return f"{keys}, and end with `{self.flag.ending}: {self.flag.path}`" if self.flag else keys

    @property
    def ending(self) -> str:
        """For a flag: the key that ends the paging by it."""
        return "has_more" if is_true(self.value) else "is_last"

    @property
    def waiver(self) -> str:
        return f"If it means something else, set `expect: {{{self.path}: any}}`."


@frozen
class _Fact:
    path: str
    words: tuple[str, ...]
    value: Any

    @property
    def is_status(self) -> bool:
        return self.key in _STATUS and isinstance(self.value, str)

    @property
    def key(self) -> str:
        return "".join(self.words)

    @property
    def flag(self) -> bool | None:
        if isinstance(self.value, str):
            return {"true": True, "yes": True, "false": False, "no": False}.get(self.value.lower())
        return self.value if isinstance(self.value, bool) else None

    @property
    def number(self) -> int:
        return int(self.value) if re.fullmatch(r"\d{1,18}", str(self.value)) else 0


def is_true(flag: Any) -> bool:
    return flag.strip().lower() not in ("", "false", "0", "no") if isinstance(flag, str) else bool(flag)


def is_expected(found: Any, wanted: Any) -> bool:
    """Compared as text, since a header holds nothing else."""
    spelt = str(None if found is MISSING else found).lower()
    return any(it == "any" or str(it).lower() == spelt for it in (wanted if isinstance(wanted, list) else [wanted]))


def count_in(header: Any) -> Any:
    """The total of a Content-Range. Any other value stays as it is."""
    return found[1] if isinstance(header, str) and (found := RANGE_OF_RECORDS.fullmatch(header)) else header


@frozen
class Envelope:
    """All that stands beside some records."""

    body: Any
    headers: Mapping[str, str] = field(default_factory=dict)
    settled: Collection[str] = ()
    """The paths that are no signs, as those that `expect` speaks for."""
    records_at: str = ""
    asked: Collection[tuple[str, str]] = ()
    """The request's names and values, which many APIs repeat."""

    @cached_property
    def _facts(self) -> list[_Fact]:
        said = (_Fact(name.title(), _words(name.removeprefix("x-")), it) for name, it in self.headers.items())
        settled = {path.lower() for path in self.settled}
        facts = (it for it in (*_facts(self.body), *said) if it.path.lower() not in settled)
        return [it for it in facts if not (self._repeats_the_request(it) or self._tells_of_a_thing(it))]

    def _repeats_the_request(self, fact: _Fact) -> bool:
        if isinstance(fact.value, dict | list) or (fact.flag and not (_SURE | _BROKEN).isdisjoint(fact.words)):
            return False  # `partial=true` may only allow what `partial: true` then reports
        names = (_words(name) for name, value in self.asked if value.lower() == str(fact.value).lower())
        return any(it == fact.words or (fact.is_status and fact.key in it) for it in names)

    def _tells_of_a_thing(self, fact: _Fact) -> bool:
        """As `account.status` and `project.completed` do, unlike `job.status` and `project.has_more`."""
        holder = fact.path.rpartition(".")[0]
        if not holder or f"{self.records_at}.".startswith(f"{holder}."):
            return False
        name = _words(holder.rpartition(".")[2])
        is_state = fact.is_status or (
            fact.flag is not None and len(fact.words) == 1 and fact.key not in _SURE | {"next"}
        )
        return is_state and _OF_THE_ANSWER.isdisjoint(_words(holder)) and not _PLAIN.issuperset(name)

    def states(self) -> dict[str, Any]:
        """The flags and the status in the body that tell nothing of paging, and so should be the same on every page."""
        return {
            it.path: it.value
            for it in _facts(self.body)
            if (isinstance(it.value, bool) or it.is_status)
            and _says_more(it) is None
            and _BACKWARD.isdisjoint(it.words)
            and _PASSING.isdisjoint(it.words)
        }

    def flag_of_more(self) -> Sign | None:
        return next((Sign("flag", it.path, it.value) for it in self._facts if _says_more(it)), None)

    def plain_values(self) -> dict[str, Any]:
        return {it.path: it.value for it in _facts(self.body) if not isinstance(it.value, dict | list)}

    def sign_of_damage(self) -> Sign | None:
        """Such a page lacks records that no later page brings."""
        for fact in self._facts:
            value = fact.value
            is_raised = fact.flag or (bool(value) and isinstance(value, dict | list) and fact.key[:2] == "un")
            if (
                (is_raised and _says(fact.words, _BROKEN) is True)
                or (fact.is_status and _says(_words(value), _BROKEN))
                or (fact.path.endswith("shards.failed") and fact.number)
            ):
                return Sign("broken", fact.path, value)
        return None

    def sign_of_more(
        self, count: int, *, guess: bool, url: str = "", records: Sequence[Any] = (), is_empty: bool = False
    ) -> Sign | None:
        """With `guess`, counts and bare cursors are signs too. A well paged API may give those at its end."""
        flags = [(it, more) for it in self._facts if (more := _says_more(it)) is not None]
        # A job that is yet to start has no records. Beside some, `pending` is the state of what they belong to.
        flags = [(it, more) for it, more in flags if not (count and it.is_status and it.value.lower() == "pending")]
        is_said_to_end = any(not more and _speaks_of_pages(it.words) for it, more in flags)
        for fact in self._facts if not is_said_to_end and (guess or not is_empty) else ():
            if _leads_on(fact, guess=guess) or (guess and (_is_onward_link(fact, url) or _is_last_key(fact, records))):
                is_link = isinstance(fact.value, str) and re.match(r"https?://|[/?]|.*\.json$", fact.value)
                return Sign("link" if is_link else "token", fact.path, fact.value, self.flag_of_more())
        if flag := next((it for it, more in flags if more), None):
            return Sign("flag", flag.path, flag.value)
        for fact in self._facts if not is_said_to_end else ():
            if (
                fact.key == "contentrange"
                and (total := RANGE_OF_RECORDS.fullmatch(str(fact.value)))
                and int(total[1]) > count
            ):
                return Sign("total", fact.path, fact.value)
            if guess and _TOTAL.fullmatch(fact.key) and fact.number > count:
                return Sign("total", fact.path, fact.number)
            if guess and _PAGES.fullmatch(fact.key) and fact.number > 1:
                return Sign("pages", fact.path, fact.number)
        return None


@lru_cache(maxsize=4096)
def _words(name: str) -> tuple[str, ...]:
    return tuple(snake_case(name).split("_"))


@lru_cache(maxsize=4096)
def _says(words: tuple[str, ...], meaning: frozenset[str]) -> bool | None:
    """Whether a name has this meaning, or with False its opposite."""
    own = meaning.intersection(words)
    if not own or (own.isdisjoint(_SURE) and not _PLAIN.issuperset(set(words) - own)):
        return None
    return {"no", "not"}.isdisjoint(words)


def _says_more(fact: _Fact) -> bool | None:
    """None if it is no flag of that kind."""
    if fact.is_status:
        return True if _says(_words(fact.value), _MORE) else None
    words = tuple(it for it in fact.words if it != "reached") if _ENDED.intersection(fact.words) else fact.words
    if (ended := _says(words, _ENDED)) is not None and fact.flag is not None:
        return fact.flag != ended
    if (more := _says(words, _MORE)) is None:
        return None
    if fact.flag is not None:
        return fact.flag == more
    is_count = not {"has", "more", "remaining"}.isdisjoint(words) and not isinstance(fact.value, dict | list)
    # `more_info` is a link to the manual.
    return is_true(fact.value) == more if is_count and (_MORE | _PLAIN).issuperset(words) else None


def _speaks_of_pages(words: tuple[str, ...]) -> bool:
    """A job that is `done` may well have further pages, and so may an answer whose texts are not `truncated`."""
    is_plain = (_MORE | _ENDED | _PLAIN).issuperset(words)
    has_a_word = not {"more", "next", "last", "end", "transfer", "hasmore", "hasnext"}.isdisjoint(words)
    return is_plain and (has_a_word or "".join(words) == "istruncated")


def _leads_on(fact: _Fact, *, guess: bool) -> bool:
    if fact.flag is not None or not is_true(fact.value) or fact.value == "null":
        return False
    if isinstance(fact.value, dict) and fact.words[0] == "next":  # what it holds is looked at
        return False
    words = set(fact.words)
    if words & _ONWARD and words <= _ONWARD | _POINTERS | _PLAIN:
        return True
    is_text = isinstance(fact.value, str) and not fact.value.isdecimal()
    return guess and is_text and words.isdisjoint(_BACKWARD) and bool(_BARE_TOKEN.fullmatch("_".join(fact.words)))


def _is_onward_link(fact: _Fact, url: str) -> bool:
    if not (url and isinstance(fact.value, str) and re.match(r"(https?://[\w.:-]+)?(/[^?\s]*)?\?", fact.value)):
        return False
    link, own = urlsplit(fact.value), urlsplit(url)
    if link.path not in ("", own.path) or not _BACKWARD.isdisjoint(_words(fact.path)):
        return False
    changed = set(parse_qsl(link.query)) - set(parse_qsl(own.query))
    return any(it.isdecimal() and it not in ("0", "1") and not _NO_POSITION.search(name) for name, it in changed)


def _is_last_key(fact: _Fact, records: Sequence[Any]) -> bool:
    def points_at(record: Any) -> bool:
        return isinstance(record, dict) and fact.value.items() < record.items()

    is_an_object = isinstance(fact.value, dict) and bool(fact.value)
    return is_an_object and len(records) > 1 and points_at(records[-1]) and not any(map(points_at, records[:-1]))


def _facts(node: Any, above: str = "", parent: tuple[str, ...] = ()) -> Iterator[_Fact]:
    for name, value in node.items() if isinstance(node, dict) and above.count(".") < _DEEPEST else ():
        words = _words(str(name))
        # In `next_page: {href}` and `total: {value}`, the outer name has the meaning.
        is_wrapped = parent[:1] == ("next",) or (parent == ("total",) and words == ("value",))
        yield _Fact(f"{above}{name}", parent if is_wrapped else words, value)
        if isinstance(value, dict) and not _ALLOWANCE.search(str(name)):
            yield from _facts(value, f"{above}{name}.", words)
        for index, link in enumerate(value if isinstance(value, list) and words in (("links",), ("link",)) else ()):
            if isinstance(link, dict) and means_next(link.get("rel") or link.get("relation")):
                key = "href" if "href" in link else "url"
                yield _Fact(f"{above}{name}.{index}.{key}", ("next",), link.get(key))
