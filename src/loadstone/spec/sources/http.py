"""A source that is a web API."""

from loadstone.spec import templates
from loadstone.spec.sources.base import BaseSource, Feed
from loadstone.spec.values import Template


class HttpSource(BaseSource):
    """JSON or CSV from a URL, page after page."""

    http: Template
    """A URL, or a path on the connection."""
    params: dict[str, Template | int | bool] = {}
    """The parameters of the query string."""
    headers: dict[str, Template] = {}
    """Headers to send. Secrets belong in the connection."""
    records: str | None = None
    """The dotted path to the list of records, or to parallel arrays."""
    next: str | None = None
    """The dotted path to the next page's URL."""
    total: str | None = None
    """The dotted path to the number of records that the API promises."""

    @property
    def feed(self) -> Feed:
        return Feed.WINDOWED if templates.window_names(self.address) else Feed.SNAPSHOT

    @property
    def address(self) -> str:
        return " ".join([self.http, *map(str, self.params.values()), *self.headers.values()])
