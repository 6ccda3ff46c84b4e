"""Fetches one page: with retries, through redirects, and with credentials for their own origin alone."""

import logging
import ssl
import threading
from collections.abc import Collection
from contextvars import ContextVar
from dataclasses import field, replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self
from urllib.parse import unquote
from urllib.request import url2pathname

import httpx
import tenacity

from loadstone.errors import Failed, counted
from loadstone.frozen import frozen
from loadstone.masking import mask
from loadstone.ports.reading import Reading
from loadstone.sources.http.failures import HEARD, PassingError, quoted
from loadstone.sources.http.requests import WEB, Ask, shown, with_params, without_params
from loadstone.sources.http.signs import RANGE_OF_RECORDS
from loadstone.sources.http.spec import HttpSource
from loadstone.sources.http.throttle import LONGEST_WAIT_SECONDS, Throttle, asked_pause

if TYPE_CHECKING:
    from loadstone.sources.http.oauth import Login

LARGEST_BODY = 4 << 30
_MOST_REDIRECTS = 10
_MOST_TOKENS = 10
"""For one request. Other runs may renew a token again and again, and so end the one that this run has."""
_BACKOFF = tenacity.wait_exponential(multiplier=0.5, max=30) + tenacity.wait_random(0, 0.25)
_fetching = ContextVar("fetching", default=False)

# These log whole URLs and headers, with signatures in them that no mask could know.
for _logger in ("httpx", "httpcore.http11"):
    logging.getLogger(_logger).addFilter(lambda _: not _fetching.get())


@frozen
class Answer:
    url: httpx.URL
    """Where it came from, after any redirects."""
    body: Path
    """As it was sent, so perhaps packed."""
    headers: httpx.Headers = field(default_factory=httpx.Headers)
    no_content: bool = False
    framed: bool = True
    """Whether the protocol would have shown that it was cut off."""
    sent: Any = None
    """The request's body."""


@lru_cache(maxsize=64)
def _throttle_of(pipeline: Path, host: bytes, seconds_apart: float) -> Throttle:
    """The sources and windows of a pipeline that ask one host at one rate share it."""
    return Throttle(seconds_apart)


class Client:
    """For all the requests of a source, which go to one home. Several threads may use it."""

    def __init__(self, spec: HttpSource, reading: Reading) -> None:
        self._spec, self._reading = spec, reading
        self._web: httpx.Client | None = None
        self._login: Login | None = None
        self._lock, self._stop = threading.Lock(), threading.Event()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._web:
            self._web.close()

    def stop(self) -> None:
        """Ends the waits of other threads."""
        self._stop.set()

    def get(self, ask: Ask, file: Path, empty_on: Collection[int] = ()) -> Answer:
        """The body is saved as `file`. A status of `empty_on` counts as no content."""
        if ask.home.scheme == "file":
            return _recorded(ask.url, file, empty_on)
        self._open(ask)
        pipeline = self._reading.project.root / self._reading.run.pipeline
        throttle = _throttle_of(pipeline, ask.home.netloc, self._spec.seconds_apart)
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(PassingError),
            stop=tenacity.stop_after_attempt(self._spec.retries + 1),
            wait=_pause,
            sleep=throttle.hold,
            reraise=True,
        )
        quiet = _fetching.set(True)
        try:
            return retrying(self._follow, ask, file, empty_on, throttle)
        except PassingError as error:
            tries = counted(self._spec.retries + 1, "time")
            hint = f"It was tried {tries}. Run again later, or raise `retries` or `timeout`."
            raise Failed(mask(str(error)), hint=hint) from None
        finally:
            _fetching.reset(quiet)

    def _open(self, ask: Ask) -> None:
        with self._lock:
            if self._web:
                return
            options = ask.connection.extra if ask.connection else {}
            if ask.connection and "oauth2" in options:
                from loadstone.sources.http.oauth import Login

                self._login = Login(ask.connection, ask.home, self._reading.vault)
            self._web = httpx.Client(
                # gzip alone, since only its end shows that a body is whole, and `unpacked` limits its size.
                headers={"Accept-Encoding": "gzip", "User-Agent": "loadstone"},
                timeout=self._spec.timeout.total_seconds(),
                verify=_tls(options, self._reading.project.root),
                proxy=options.get("proxy") or options.get("proxies", {}).get(ask.url.scheme),
            )

    def _follow(self, first: Ask, file: Path, empty_on: Collection[int], throttle: Throttle) -> Answer:
        ask = first
        for _ in range(_MOST_REDIRECTS + 1):
            try:
                response = self._send(ask, throttle)
                try:
                    if response.status_code in empty_on:
                        file.write_bytes(b"")
                        return Answer(response.url, file, no_content=True)
                    if not response.has_redirect_location:
                        return self._answer(response, ask, file, throttle)
                    ask = replace(ask, url=response.url.join(response.headers["Location"]))
                    ask = replace(ask, method="GET", body=None) if response.status_code == 303 else ask
                finally:
                    response.close()
            except httpx.TimeoutException:
                silence = self._spec.timeout.total_seconds()
                raise PassingError(f"{shown(ask.url)} was silent for {silence:g} s.") from None
            except (httpx.RequestError, httpx.InvalidURL) as error:
                cause = str(error).rstrip(".") or type(error).__name__
                raise PassingError(f"{shown(ask.url)} could not be read: {cause}.") from None
        message = f"{shown(first.url)} redirects more than {_MOST_REDIRECTS} times."
        raise Failed(message, hint="Check the address and the login.")

    def _send(self, ask: Ask, throttle: Throttle) -> httpx.Response:
        """A refused token gives way to another, until one is refused that was granted for this very request."""
        assert self._web
        request, refused = self._request(ask, self._web), None
        login = self._login if ask.is_home(request.url) else None
        for left in reversed(range(_MOST_TOKENS)):
            throttle.take_turn(self._stop)
            if not login:
                break
            token = login.token(self._web, refused)
            request.headers["Authorization"] = f"Bearer {token}"
            response = self._web.send(request, stream=True)
            if response.status_code != 401 or not left or (refused and login.is_fresh(token)):
                return response
            response.close()
            refused = token
        return self._web.send(request, stream=True)

    def _request(self, ask: Ask, web: httpx.Client) -> httpx.Request:
        url, home, secrets = ask.url, ask.home, ask.secret_params
        if url.scheme not in WEB:
            raise Failed(f"The API leads to a {url.scheme}: address, and only http and https are followed.")
        if (url.host, url.port, home.port, home.scheme) == (home.host, None, None, "https"):
            url = url.copy_with(scheme="https")  # a server behind a proxy often writes its own links with http
        content, headers = ask.content()
        if ask.is_home(url):
            url = with_params(url, [(name, value) for name, value in secrets if name not in url.params])
            headers.update(ask.headers)
            return web.build_request(ask.method, url, content=content, headers=headers)
        if content and (url.scheme, url.netloc) != (ask.written.scheme, ask.written.netloc):
            message = f"The API leads to {shown(url)}, and a body, which may hold a secret, is not sent there."
            raise Failed(message, hint="If the API has moved, give its new address.")
        if url != ask.written:
            # A login page is told where to return to, so a secret may lie inside another value.
            keys = [*(key for _, key in secrets), *ask.secret_headers, self._login.access if self._login else ""]
            url = without_params(url, lambda _, it: any(key in it or key in unquote(it) for key in keys if key))
        request = web.build_request(ask.method, url, content=content, headers=headers)
        request.headers.pop("Cookie", None)  # cookies know no ports
        return request

    def _answer(self, response: httpx.Response, ask: Ask, file: Path, throttle: Throttle) -> Answer:
        url, headers = response.url, response.headers
        is_some_records = response.status_code == 206 and RANGE_OF_RECORDS.fullmatch(headers.get("Content-Range", ""))
        if response.status_code not in (200, 203, 204) and not is_some_records:
            raise self._refusal(response, ask)
        if headers.get("Content-Encoding", "identity").lower() not in ("identity", "gzip", "x-gzip"):
            raise Failed(f"{shown(url)} is packed as {headers['Content-Encoding']}.", hint="Ask for gzip, or for none.")
        if (wait := asked_pause(response)) and wait <= LONGEST_WAIT_SECONDS:
            throttle.hold(wait)
        file.unlink(missing_ok=True)  # a file that is emptied and written again is flushed to disk at once
        with file.open("wb") as body:
            for block in response.iter_raw():
                body.write(block)
                if max(body.tell(), int(headers.get("Content-Length", 0))) > LARGEST_BODY:
                    message = f"{shown(url)} is larger than the limit of {LARGEST_BODY >> 30} GB for one page."
                    raise Failed(message, hint="Ask for smaller pages.")
        framed = "Content-Length" in headers or "chunked" in headers.get("Transfer-Encoding", "").lower()
        return Answer(url, file, headers, response.status_code == 204, framed, ask.body)

    def _refusal(self, response: httpx.Response, ask: Ask) -> Exception:
        status, said = response.status_code, quoted(next(response.iter_bytes(HEARD), b"").decode(errors="replace"))
        message = f"{shown(response.url)} answered {status} {response.reason_phrase}".rstrip() + (
            f": {said}" if said else "."
        )
        wait = asked_pause(response)
        if status in (408, 429) or status >= 500 or (status == 403 and wait is not None):
            if wait is None or wait <= LONGEST_WAIT_SECONDS:
                return PassingError(message, wait)
            hint = f"It asks for a pause of {wait:,.0f} s, and the limit is {LONGEST_WAIT_SECONDS} s. Run again later."
        elif status in (401, 403) and not ask.is_home(response.url):
            hint = f"Credentials go to {ask.home.netloc.decode()} alone, so none were sent."
        elif status in (401, 403) and self._login:
            hint = f"Check the `scope` of the connection `{self._spec.connection}`, and the client's rights."
        elif status in (401, 403) and self._spec.connection:
            hint = f"Check the credentials of the connection `{self._spec.connection}`. A token may have expired."
        elif status in (401, 403):
            hint = "Put the API's credentials in a connection, and name it with `connection`."
        elif self._spec.within and status in (404, 410):
            hint = f"Check `http`. If this means that a record has no children, set `empty_on: [{status}]`."
        elif self._spec.page_param:
            hint = "Check `http` and `params`. If the API answers so after its last page, set `total` or `has_more`."
        elif self._spec.cursor and self._spec.first_cursor is None and not self._reading.since:
            hint = "Check the request. If the API needs {cursor} on the first run too, add `first_cursor`."
        else:
            hint = f"Check `http` and `{'body' if self._spec.body else 'form' if self._spec.form else 'params'}`."
        return Failed(mask(message), hint=hint)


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


def _recorded(url: httpx.URL, empty: Path, empty_on: Collection[int]) -> Answer:
    """Pages that lie in the project never lead to the network."""
    file = Path(url2pathname(url.raw_path.decode().partition("?")[0]))
    if url.scheme == "file" and file.is_file():
        return Answer(url, file)
    if 404 in empty_on:
        empty.write_bytes(b"")
        return Answer(url, empty, no_content=True)
    message = f"A recorded page leads to {shown(url)}, which is not recorded."
    raise Failed(message, hint="Make its next link the name of a file beside it, or null.")


def _pause(state: tenacity.RetryCallState) -> float:
    asked = getattr(state.outcome and state.outcome.exception(), "wait", None)
    return max(min(asked or 0, LONGEST_WAIT_SECONDS), _BACKOFF(state))
