"""Reads a web API, page after page. Whatever leaves a doubt that all of it was read fails the run."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from itertools import groupby

from loadstone.ports.reading import Chunk, Part, Source
from loadstone.sources.formats.dicts import chunks_of
from loadstone.sources.http.client import open_client
from loadstone.sources.http.page import Page
from loadstone.sources.http.paging import Listing
from loadstone.sources.http.requests import first_requests, shown
from loadstone.sources.http.spec import HttpSource


class ApiReader(Source[HttpSource]):
    def parts(self) -> list[Part]:
        return [Part(shown(first_requests(self.spec, self.reading)[0].url), lambda: chunks_in(self.pages()))]

    def probe(self) -> str:
        """Asks once for the first page, and sees whether it holds records."""
        once = self.spec.model_copy(update={"retries": 0, "paging": False})
        with closing(ApiReader(once, self.reading).pages()) as pages:
            next(next(pages).chunks(0), None)
        return "it answers"

    def pages(self) -> Generator[Page, None, None]:
        for request in first_requests(self.spec, self.reading):
            with open_client(request, self.spec, self.reading) as client:
                yield from Listing(self.spec, client, self.reading.scratch).pages(request.url)


def chunks_in(pages: Iterable[Page]) -> Iterator[Chunk]:
    """Lines count on from page to page. The records of small JSON pages share a chunk."""
    line = 0
    for is_json, alike in groupby(pages, key=lambda page: page.records is not None):
        if is_json:
            for chunk in chunks_of((record for page in alike for record in page.records or ()), line + 1):
                line += chunk.rows.num_rows + len(chunk.malformed)
                yield chunk
            continue
        for page in alike:
            yield from page.chunks(line)
            line += page.last_line
