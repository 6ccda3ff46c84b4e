"""Fetches one page: with retries, through redirects, and with credentials for their own origin alone."""

import html
import json
import logging
import re
import ssl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from pathlib import Path
from time import sleep
from typing import Any, Protocol
from urllib.parse import unquote
from urllib.request import url2pathname

import httpx
import tenacity

from loadstone.errors import Failed, counted
from loadstone.hiding import withheld
from loadstone.masking import mask
from loadstone.ports.reading import Reading
from loadstone.sources.http.requests import WEB, FirstPage, shown, with_params, without_params
from loadstone.sources.http.spec import HttpSource

LARGEST_BODY = 4 << 30
LONGEST_WAIT_SECONDS = 300
_MOST_REDIRECTS = 10
HEARD = 1 << 16
"""How much of an error's body is looked at."""
_LONGEST_QUOTE = 200
_BACKOFF = tenacity.wait_exponential(multiplier=0.5, max=30) + tenacity.wait_random(0, 0.25)
_fetching = ContextVar("fetching", default=False)

# These log whole URLs and headers, with signatures in them that no mask could know.
for _logger in ("httpx", "httpcore.http11"):
    logging.getLogger(_logger).addFilter(lambda _: not _fetching.get())


@dataclass(frozen=True)
class Answer:
    url: httpx.URL
    """Where it came from, after any redirects."""
    body: Path
    """As it was sent, so perhaps packed."""
    headers: httpx.Headers = field(default_factory=httpx.Headers)
    no_content: bool = False
    framed: bool = True
    """Whether the protocol would have shown that it was cut off."""


class Client(Protocol):
    def get(self, url: httpx.URL) -> Answer: ...


@contextmanager
def open_client(request: FirstPage, spec: HttpSource, reading: Reading) -> Iterator[Client]:
    if request.url.scheme == "file":
        yield _Recorded()
        return
    options = request.options
    with httpx.Client(
        # gzip alone, since only its end shows that a body is whole, and `unpacked` limits its size.
        headers={"Accept-Encoding": "gzip", "User-Agent": "loadstone"},
        timeout=spec.timeout.total_seconds(),
        verify=_tls(options, reading.project.root),
        proxy=options.get("proxy") or options.get("proxies", {}).get(request.url.scheme),
    ) as client:
        yield _Web(client, request, spec, reading.scratch / "page")


def _tls(options: dict[str, Any], root: Path) -> ssl.SSLContext:
    verify = str(options.get("verify", options.get("verify_ssl", True)))
    if verify.lower() in ("true", "false"):
        context = httpx.create_ssl_context(verify=verify.lower() == "true")
    else:
        context = ssl.create_default_context(cafile=root / verify)
    if certificate := options.get("cert"):
        chain, *key = [certificate] if isinstance(certificate, str) else certificate
        context.load_cert_chain(root / chain, root / key[0] if key else None)
    return context


class _Recorded:
    """Pages that lie in the project. They never lead to the network."""

    def get(self, url: httpx.URL) -> Answer:
        file = Path(url2pathname(url.raw_path.decode().partition("?")[0]))
        if url.scheme != "file" or not file.is_file():
            message = f"A recorded page leads to {shown(url)}, which is not recorded."
            raise Failed(message, hint="Make its next link the name of a file beside it, or null.")
        return Answer(url, file)


class _PassingError(Exception):
    """A failure that may be over in a moment."""

    def __init__(self, message: str, wait: float | None = None) -> None:
        super().__init__(message)
        self.wait = wait


@dataclass(frozen=True)
class _Web:
    client: httpx.Client
    first: FirstPage
    spec: HttpSource
    file: Path

    def get(self, url: httpx.URL) -> Answer:
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(_PassingError),
            stop=tenacity.stop_after_attempt(self.spec.retries + 1),
            wait=_pause,
            sleep=sleep,
            reraise=True,
        )
        quiet = _fetching.set(True)
        try:
            return retrying(self._follow, url)
        except _PassingError as error:
            tries = counted(self.spec.retries + 1, "time")
            hint = f"It was tried {tries}. Run again later, or raise `retries` or `timeout`."
            raise Failed(mask(str(error)), hint=hint) from None
        finally:
            _fetching.reset(quiet)

    def _follow(self, start: httpx.URL) -> Answer:
        url = start
        for _ in range(_MOST_REDIRECTS + 1):
            try:
                response = self.client.send(self._request(url), stream=True)
                try:
                    if not response.has_redirect_location:
                        return self._answer(response)
                    url = response.url.join(response.headers["Location"])
                finally:
                    response.close()
            except httpx.TimeoutException:
                raise _PassingError(f"{shown(url)} was silent for {self.spec.timeout.total_seconds():g} s.") from None
            except (httpx.RequestError, httpx.InvalidURL) as error:
                raise _PassingError(
                    f"{shown(url)} could not be read: {str(error).rstrip('.') or type(error).__name__}."
                ) from None
        raise Failed(
            f"{shown(start)} redirects more than {_MOST_REDIRECTS} times.", hint="Check the address and the login."
        )

    def _request(self, url: httpx.URL) -> httpx.Request:
        if url.scheme not in WEB:
            raise Failed(f"The API leads to a {url.scheme}: address, and only http and https are followed.")
        home, secrets = self.first.home, self.first.secret_params
        if (url.host, url.port, home.port, home.scheme) == (home.host, None, None, "https"):
            url = url.copy_with(scheme="https")  # a server behind a proxy often writes its own links with http
        if self._is_home(url):
            url = with_params(url, [(name, value) for name, value in secrets if name not in url.params])
            return self.client.build_request("GET", url, headers=self.first.headers)
        if url != self.first.url:
            # A login page is told where to return to, so a secret may lie inside another value.
            url = without_params(url, lambda _, it: any(key in it or key in unquote(it) for _, key in secrets if key))
        request = self.client.build_request("GET", url)
        request.headers.pop("Cookie", None)  # cookies know no ports
        return request

    def _is_home(self, url: httpx.URL) -> bool:
        home = self.first.home
        upgraded = (url.scheme, url.port) == ("https", None)
        return (url.host, url.port) == (home.host, home.port) and (url.scheme == home.scheme or upgraded)

    def _answer(self, response: httpx.Response) -> Answer:
        url, headers = response.url, response.headers
        if response.status_code not in (200, 203, 204):
            raise self._refusal(response)
        if headers.get("Content-Encoding", "identity").lower() not in ("identity", "gzip", "x-gzip"):
            raise Failed(f"{shown(url)} is packed as {headers['Content-Encoding']}.", hint="Ask for gzip, or for none.")
        with self.file.open("wb") as body:
            for block in response.iter_raw():
                body.write(block)
                if max(body.tell(), int(headers.get("Content-Length", 0))) > LARGEST_BODY:
                    message = f"{shown(url)} is larger than the limit of {LARGEST_BODY >> 30} GB for one page."
                    raise Failed(message, hint="Ask for smaller pages.")
        framed = "Content-Length" in headers or "chunked" in headers.get("Transfer-Encoding", "").lower()
        return Answer(url, self.file, headers, response.status_code == 204, framed)

    def _refusal(self, response: httpx.Response) -> Exception:
        status, said = response.status_code, quoted(next(response.iter_bytes(HEARD), b"").decode(errors="replace"))
        message = f"{shown(response.url)} answered {status} {response.reason_phrase}".rstrip() + (
            f": {said}" if said else "."
        )
        wait = _retry_after(response.headers)
        if status in (408, 429) or status >= 500 or (status == 403 and wait is not None):
            if wait is None or wait <= LONGEST_WAIT_SECONDS:
                return _PassingError(message, wait)
            hint = f"It asks for a pause of {wait:,.0f} s, and the limit is {LONGEST_WAIT_SECONDS} s. Run again later."
        elif status in (401, 403) and not self._is_home(response.url):
            hint = f"Credentials go to {self.first.home.netloc.decode()} alone, so none were sent."
        elif status in (401, 403) and self.spec.connection:
            hint = f"Check the credentials of the connection `{self.spec.connection}`. A token may have expired."
        elif status in (401, 403):
            hint = "Put the API's credentials in a connection, and name it with `connection`."
        elif self.spec.page_param:
            hint = "Check `http` and `params`. If the API answers so after its last page, set `total` or `has_more`."
        else:
            hint = "Check `http` and `params`."
        return Failed(mask(message), hint=hint)


def quoted(text: str) -> str:
    """What a server said, in brief. Its escapes are undone and its secrets masked before it is cut."""
    text = text[:HEARD]
    with suppress(ValueError, RecursionError):
        text = json.dumps(json.loads(text), ensure_ascii=False)
    if title := re.search(r"<title>([^<]*)", text, re.I):
        text = title[1]
    text = " ".join(mask(html.unescape(mask(text))).split())
    text = "".join(filter(str.isprintable, text[: _LONGEST_QUOTE + 1]))
    return withheld(text if len(text) <= _LONGEST_QUOTE else text[:_LONGEST_QUOTE] + "…")


def _pause(state: tenacity.RetryCallState) -> float:
    asked = getattr(state.outcome and state.outcome.exception(), "wait", None)
    return max(asked or 0, _BACKOFF(state))


def _retry_after(headers: httpx.Headers) -> float | None:
    """A date is compared with the server's own clock."""
    text = headers.get("Retry-After", "").strip()
    if re.fullmatch(r"\d+(\.\d+)?", text):
        return float(text)
    with suppress(ValueError, TypeError):
        now = parsedate_to_datetime(headers["Date"]) if "Date" in headers else datetime.now(UTC)
        until = parsedate_to_datetime(text)
        return max(0, (until.replace(tzinfo=until.tzinfo or UTC) - now).total_seconds())
    return None
