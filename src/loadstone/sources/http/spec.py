"""The keys of an `http` source."""

from datetime import date, timedelta
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from loadstone.spec.source import ParsedSource
from loadstone.spec.values import Duration, Template, listed


def _as_text(value: Any) -> Any:
    """YAML reads 10, true and 2026-03-01 as other things than the text that an API is sent."""
    if isinstance(value, dict) and list(value.values()) == [None]:
        raise ValueError(f'needs quotes, as in "{{{next(iter(value))}}}".')
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, date):
        return value.isoformat()
    return value if value is None or isinstance(value, dict | list) else str(value)


def _as_texts(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


Text = Annotated[Template, BeforeValidator(_as_text, json_schema_input_type=str | float | bool)]
Texts = Annotated[list[Text], BeforeValidator(_as_texts, json_schema_input_type=list[Text] | Text)]


class HttpSource(ParsedSource):
    """JSON or CSV from a URL, page after page."""

    http: Template
    """A URL, a path on the connection, or with no connection the path of a recorded page in the project."""
    params: dict[str, Texts] = {}
    """The parameters of the query string. A list repeats its parameter."""
    headers: dict[str, Text] = {}
    """Headers to send. Secrets belong in the connection."""
    format: Literal["json", "jsonl", "csv", "tsv"] | None = None
    """The format, where neither the Content-Type nor the URL says."""
    next: str | None = None
    """The dotted path to the next page's URL, or with `token_param` to its token."""
    token_param: str | None = None
    """The parameter that takes the token found at `next`."""
    page_param: str | None = None
    """The parameter that numbers the pages. Its first value stands in `params`."""
    offset_param: str | None = None
    """The parameter that says how many records to skip."""
    has_more: str | None = None
    """The dotted path to a flag that is false on the last page."""
    total: str | None = None
    """The dotted path to the number of records that the API promises, or the header that holds it."""
    paging: bool = True
    """False reads the first page alone, whatever it says of further ones."""
    max_pages: int = Field(100_000, ge=1)
    """Fail the run if there are more pages than this."""
    timeout: Duration = timedelta(seconds=60)
    """How long the server may stay silent."""
    retries: int = Field(4, ge=0)
    """How many more tries a page gets after a 429, a 5xx, a timeout or a dropped connection."""

    reader: ClassVar[str] = "loadstone.sources.http.source:ApiReader"

    @model_validator(mode="after")
    def _pages_in_one_way(self) -> Self:
        styles = [key for key in ("next", "page_param", "offset_param") if getattr(self, key)]
        if len(styles) > 1:
            raise ValueError(f"can page in one way only. Keep {listed(styles)}.")
        if not self.paging and (styles or self.has_more):
            raise ValueError(f"`paging: false` leaves no use for {listed(styles or ['has_more'])}.")
        if self.token_param and not self.next:
            raise ValueError("`token_param` needs `next`, the dotted path to the token.")
        if self.page_param and self.first_number is None:
            # Guessing 1 for an API that starts at 0 would lose a page in silence.
            raise ValueError(f"`page_param` needs the first page's number, as in `params: {{{self.page_param}: 1}}`.")
        if self.offset_param in self.params and self.first_number is None:
            raise ValueError(f"`{self.offset_param}` in `params` must be the number of the first record.")
        return self

    @property
    def first_number(self) -> int | None:
        """The first value of `page_param` or `offset_param`."""
        text = ",".join(self.params.get(self.page_param or self.offset_param or "", []))
        return int(text) if text.isdecimal() else None

    @property
    def keys_beside_the_rows(self) -> set[str]:
        return super().keys_beside_the_rows | {"max_pages", "timeout", "retries"}

    @property
    def address(self) -> str:
        return " ".join([self.http, *(it for values in self.params.values() for it in values), *self.headers.values()])
