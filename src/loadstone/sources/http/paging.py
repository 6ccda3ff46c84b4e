"""Goes from page to page, and makes sure that the last one really is the last."""

import hashlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from httpx import URL, InvalidURL

from loadstone.errors import Failed, counted
from loadstone.rows.cells import MISSING
from loadstone.sources.formats.json_shapes import split_path
from loadstone.sources.http.client import Client, quoted
from loadstone.sources.http.links import next_links
from loadstone.sources.http.page import Page, fault, open_page
from loadstone.sources.http.requests import shown, with_params
from loadstone.sources.http.signs import is_true, sign_of_more
from loadstone.sources.http.spec import HttpSource

_CHECK_PAGING = "Check the paging keys against the API's manual."


class EarlyEnd(Failed):
    """There are more pages than the source's keys lead to."""

    next: str | None = None


class Listing:
    """The pages that follow from one first address."""

    def __init__(self, spec: HttpSource, client: Client, scratch: Path) -> None:
        self._spec, self._client, self._scratch = spec, client, scratch
        self._pages = self._count = 0
        self._total: int | None = None
        self._shape: str | None = None
        self._addresses: set[bytes] = set()
        self._contents: dict[bytes, int] = {}

    def pages(self, first: URL) -> Iterator[Page]:
        """Each page must be read before the next is asked for."""
        url: URL | None = first
        while url:
            self._addresses.add(_digest(url))
            with open_page(self._client.get(url), self._spec, self._scratch) as page:
                yield page
            self._take(page)
            url = self._after(page, first) if self._spec.paging else None
            if url and _digest(url) in self._addresses:
                raise fault(page.answer, f"leads back to a page that was read: {shown(url)}", _CHECK_PAGING)
            if url and self._pages >= self._spec.max_pages:
                hint = "If the API really has that many, raise `max_pages`."
                raise fault(page.answer, f"leads on after {counted(self._pages, 'page')}.", hint)
        if self._total is not None and self._count != self._total:
            raise self._miscount(page)

    def _take(self, page: Page) -> None:
        self._pages += 1
        self._count += page.count
        self._shape = self._shape or page.shape
        if page.shape not in (None, self._shape):
            raise fault(
                page.answer, f"has {quoted(page.shape or '')}, but the first page has {quoted(self._shape or '')}."
            )
        if page.count and (earlier := self._contents.setdefault(page.digest, self._pages)) != self._pages:
            hint = f"The API may not know the parameter. {_CHECK_PAGING}"
            raise fault(page.answer, f"repeats the records of page {earlier:,}.", hint)
        if self._spec.total:
            self._take_total(page, page.find(self._spec.total))

    def _take_total(self, page: Page, promised: Any) -> None:
        """Some APIs give it on the first page only."""
        if not re.fullmatch(r"\d{1,18}(\.0*)?", str(promised)):
            if self._total is None and not page.answer.no_content:
                raise fault(page.answer, f"has no count at `{self._spec.total}`.", "Check `total`.")
            return
        total = int(str(promised).partition(".")[0])
        if self._total not in (None, total) and page.count:
            what = (
                f"gives a `total` of {total:,} after one of {self._total:,}, so records may have slipped between pages."
            )
            raise fault(page.answer, what)
        self._total = total if self._total is None else self._total
        if self._count > self._total:
            raise self._miscount(page)

    def _miscount(self, page: Page) -> Exception:
        what = f"brings the count to {counted(self._count, 'record')}, but the API's `total` is {self._total:,}."
        return fault(page.answer, what, f"The data may have changed meanwhile. {_CHECK_PAGING}")

    def _after(self, page: Page, first: URL) -> URL | None:
        spec = self._spec
        if page.answer.no_content:
            return None
        more = page.find(spec.has_more) if spec.has_more else None
        if more is MISSING:
            raise fault(page.answer, f"has no flag at `{spec.has_more}`.", "Check `has_more`.")
        if spec.has_more and not is_true(more):
            return None
        if parameter := spec.page_param or spec.offset_param:
            if not more and (not page.count or self._count == self._total):
                return None
            number = (spec.first_number or 0) + (self._pages if spec.page_param else self._count)
            return with_params(first, [(parameter, str(number))])
        link = page.find(spec.next) if spec.next else _next_in_header(page)
        if link is not MISSING and link:
            return self._linked(page, first, link)
        if more:
            raise fault(page.answer, "says that there is more, but not where.", "Check `next`.")
        self._refuse_an_early_end(page, guess=self._pages == 1 and (not spec.next or link is MISSING))
        return None

    def _linked(self, page: Page, first: URL, link: Any) -> URL:
        if isinstance(link, bool | dict | list):
            raise fault(page.answer, f"has no address or token at `{self._spec.next}`.", "Check `next`.")
        if self._spec.token_param:
            return with_params(first, [(self._spec.token_param, str(link))])
        try:
            if isinstance(link, str):
                return page.answer.url.join(link.strip())
        except (InvalidURL, ValueError):
            pass
        raise fault(
            page.answer, "names its next page by something that is no address.", "For a token, add `token_param`."
        )

    def _refuse_an_early_end(self, page: Page, *, guess: bool) -> None:
        if self._total is not None or (not page.count and not guess):
            return
        if _next_in_header(page):
            raise fault(page.answer, "has a next page in its Link header.", "Remove `next`, and that link is followed.")
        path, stars = split_path(self._spec.records)
        envelope = None if page.is_one_record else _without(page.document, path) if stars else page.document
        if sign := sign_of_more(envelope, page.answer.headers, self._count, guess=guess):
            hint = f"Read on with {sign.keys}. For the first page alone, set `paging: false`."
            error = EarlyEnd(*fault(page.answer, f"is not the last one: {sign.what}.", hint).problems)
            error.next = sign.next
            raise error


def _without(document: Any, path: str) -> Any:
    """What stands beside the records. Those that are keyed by id would look like details of the page."""
    key, _, rest = path.partition(".")
    return {**document, key: _without(document.get(key), rest)} if path and isinstance(document, dict) else None


def _next_in_header(page: Page) -> str | None:
    hint = "Page by `page_param` or `offset_param`. For the first page alone, set `paging: false`."
    try:
        links = next_links(page.answer.headers.get("Link", ""))
    except ValueError:
        raise fault(page.answer, "has a Link header that cannot be read.", hint) from None
    if len(links) > 1:
        raise fault(page.answer, f"names {len(links)} next pages in its Link header.", hint)
    return next(iter(links), None)


def _digest(url: URL) -> bytes:
    return hashlib.sha256(str(url.copy_with(fragment=None)).encode()).digest()
