"""Builds an `http` source's first requests with their credentials, and masks addresses for messages."""

import re
from base64 import b64encode
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from datetime import date
from functools import cached_property
from typing import Any
from urllib.parse import quote, unquote_plus, urlencode

import msgspec
from httpx import URL, Headers, InvalidURL

from loadstone.connections import Connection
from loadstone.errors import Failed, Invalid
from loadstone.frozen import frozen
from loadstone.hiding import HIDDEN, is_hiding, withheld
from loadstone.masking import MASK, mask_address, names_a_secret, remember_secret
from loadstone.ports.reading import Reading
from loadstone.rows.cells import MISSING
from loadstone.sources.http.placeholders import OWN, is_graphql
from loadstone.sources.http.spec import HttpSource
from loadstone.spec import templates
from loadstone.windows import Window

Pairs = list[tuple[str, str]]
WEB = ("http", "https")
_CREDENTIAL = re.compile(
    r"(^|[_-])(auth|sig|jwt|pwd|pass|session|cookie)($|[_-])|signature|app_?id|(?-i:[a-z]Key$)", re.I
)
_NO_CREDENTIAL = re.compile(r"sort|order|group|page|next", re.I)
_SHORTEST_KEY = 8
_PLAIN_HEADER = re.compile(r"accept.*|content-type|user-agent|.*version", re.I)
# Airflow's HTTP hook sends every other extra as a header.
_OPTIONS = {"allow_redirects", "cert", "check_response", "max_redirects", "proxies", "proxy", "stream", "timeout"}
_OPTIONS |= {"trust_env", "verify", "verify_ssl", "headers", "params", "oauth2"}
_JSON = msgspec.json.Encoder(decimal_format="number")


@dataclass(frozen=True, repr=False)
class Ask:
    """How to ask for a page. The headers and the secret parameters go to `home` alone."""

    url: URL
    home: URL
    written: URL
    """The address that the pipeline itself gives, as opposed to those that an API leads to."""
    method: str = "GET"
    body: Any = None
    is_form: bool = False
    headers: Headers = field(default_factory=Headers)
    secret_params: Pairs = field(default_factory=list)
    connection: Connection | None = None

    def is_home(self, url: URL) -> bool:
        upgraded = (url.scheme, url.port) == ("https", None)
        return (url.host, url.port) == (self.home.host, self.home.port) and (url.scheme == self.home.scheme or upgraded)

    @property
    def secret_headers(self) -> list[str]:
        """Their values, without a first word like `Bearer`."""
        values = (it.rpartition(" ")[2] for name, it in self.headers.items() if is_credential(name))
        return [it for it in values if len(it) >= _SHORTEST_KEY]

    def content(self) -> tuple[bytes | None, Headers]:
        if self.body is None:
            return None, Headers()
        if self.is_form:
            kind = "application/x-www-form-urlencoded"
            return urlencode(self.body, doseq=True).encode(), Headers({"Content-Type": kind})
        return _JSON.encode(self.body), Headers({"Content-Type": "application/json"})

    def with_value(self, parameter: str, in_body: list[str], value: Any) -> "Ask":
        """For another page. A JSON body gets the value as it is, be it a number or an object."""
        if not in_body:
            return replace(self, url=with_params(self.url, [(parameter, _as_text(value))]))
        return replace(self, body=_with_value(self.body, in_body, _as_text(value) if self.is_form else value))


def _with_value(node: Any, path: list[str], value: Any) -> Any:
    return {**(node or {}), path[0]: _with_value((node or {}).get(path[0]), path[1:], value)} if path else value


def _as_text(value: Any) -> str:
    if isinstance(value, date):
        return value.isoformat()
    return _JSON.encode(value).decode() if isinstance(value, bool | dict | list) else str(value)


@frozen
class _Filler:
    """Fills in templates. One that holds a placeholder with no value gives MISSING, and is left out."""

    window: Window
    day: date
    own: Callable[[str], Any]

    def text(self, template: str, escape: Callable[..., str] | None = None) -> Any:
        pieces = OWN.split(template)
        values = [self.own(name) for name in pieces[1::2]]
        if None in values:
            return MISSING
        pieces[::2] = (templates.render(it, self.window, day=self.day, escape=escape or str) for it in pieces[::2])
        pieces[1::2] = (escape(_as_text(it), safe="") if escape else _as_text(it) for it in values)
        return "".join(pieces)

    def texts(self, table: dict[str, list[str]]) -> Pairs:
        filled = ((name, each, self.text(each)) for name, values in table.items() for each in values)
        # Space around a setting is a slip, but around a parent's value it is part of the value.
        return [(name, it if "{parent." in each else it.strip()) for name, each, it in filled if it is not MISSING]

    def address(self, template: str) -> str:
        path, mark, query = template.partition("?")
        if not OWN.search(query):
            return str(self.text(template, quote)).strip()
        pairs = (self.text(pair, quote) for pair in query.split("&"))
        return f"{self.text(path, quote)}{mark}{'&'.join(it for it in pairs if it is not MISSING)}".strip().rstrip("?")

    def file(self, template: str) -> str:
        """The path of a recorded page. A parent's value cannot lead out of its folder."""
        safe = replace(self, own=lambda name: quote(_as_text(self.own(name)), safe=""))
        return str(safe.text(template.partition("?")[0])).strip()

    def body(self, node: Any, key: Any = None) -> Any:
        if isinstance(node, dict):
            return {name: it for name, each in node.items() if (it := self.body(each, name)) is not MISSING}
        if isinstance(node, list):
            return [it for each in node if (it := self.body(each)) is not MISSING]
        if not isinstance(node, str):
            return node
        if alone := OWN.fullmatch(node):
            return MISSING if (value := self.own(alone[1])) is None else value
        return templates.render(node) if is_graphql(key, node) else self.text(node)


def is_credential(name: str) -> bool:
    return bool(names_a_secret(name) or _CREDENTIAL.search(name)) and not _NO_CREDENTIAL.match(name)


def _is_secret(name: str, value: str) -> bool:
    """Masking the value of `auth=true` would shred every message."""
    return is_credential(name) and len(value) >= _SHORTEST_KEY


class Requests:
    """Makes the first request of each listing: one for a source, or one for each of its parents."""

    def __init__(self, spec: HttpSource, reading: Reading) -> None:
        self._spec, self._reading = spec, reading
        self._connection = reading.run.connections[spec.connection] if spec.connection else None
        window = reading.run.window
        self._days = {templates.render(spec.address, window, day=day): day for day in window.days}.values()

    def first(self, own: Callable[[str], Any]) -> list[Ask]:
        """One for each day of the window on which the address is another. `own` gives a request's own placeholders."""
        try:
            return [self._ask(_Filler(self._reading.run.window, day, own)) for day in self._days]
        except (InvalidURL, UnicodeError) as error:
            message = f"The address or a header of `{self._reading.name}` cannot be sent: {withheld(str(error))}"
            raise Invalid(message, hint="Check `http`, `headers` and the connection.") from None

    @cached_property
    def _base(self) -> URL | None:
        origin = re.match(r"https?://[^/?#]+", templates.render(self._spec.first_address).strip(), re.I)
        return (self._connection and _base_of(self._connection)) or (URL(origin[0]) if origin else None)

    def _ask(self, fill: _Filler) -> Ask:
        spec, connection, base = self._spec, self._connection, self._base
        if link := re.match(r"\{(parent\.[^{}]+)\}", spec.http):
            if not base and (connection or spec.headers or spec.params):
                message = f"`{self._reading.name}` would send its login, headers or parameters wherever a record says."
                raise Invalid(message, hint="Give it a `connection` with a host.")
            given = str(fill.own(link[1])).strip() + fill.address(spec.http[link.end() :])
            url = base.join(given) if base else URL(given)
            ask = _asked(spec, url, base, connection, fill)
            return replace(ask, written=ask.home)
        address = fill.address(spec.http)
        if "://" not in address.partition("?")[0]:
            if not (connection or base):
                return _recorded(fill.file(spec.http), self._reading, may_lack=bool(spec.within))
            if connection and not base:
                hint = "Give it one, or make `http` a URL."
                raise Invalid(f"The connection `{connection.id}` has no host.", hint=hint)
            address = f"{str(base).rstrip('/')}/{address.lstrip('/')}"
        return _asked(spec, URL(address), base, connection, fill)


def _asked(spec: HttpSource, url: URL, base: URL | None, connection: Connection | None, fill: _Filler) -> Ask:
    if url.scheme not in WEB or not url.host:
        raise Invalid(f"{shown(url)} is no web address.", hint="Start `http` with https:// and a host.")
    own = set(url.params.multi_items()) if spec.http.startswith("{parent.") else set()  # a record's link may be signed
    url = with_params(url, fill.texts(spec.params))
    headers = Headers(fill.texts({name: [value] for name, value in spec.headers.items()}))
    secret_params = [
        it for it in url.params.multi_items() if _is_secret(*it) and it[0] != spec.token_param and it not in own
    ]
    for _, value in secret_params + [pair for pair in headers.items() if _is_secret(*pair)]:
        _remember(value)
    extra = connection.extra if connection else {}
    login = (connection.login, connection.password) if connection and "oauth2" not in extra else (None, None)
    if authorization := _authorization(url.username, url.password) or _authorization(*login):
        headers.setdefault("Authorization", authorization)
    for name, value in [*extra.items(), *_table(connection, "headers")]:
        if name not in _OPTIONS:
            headers[name] = str(value).strip()
            _remember("" if _PLAIN_HEADER.fullmatch(name) else str(value))
    for name, value in _table(connection, "params"):
        secret_params.append((name, value))
        _remember(value)
    url = url.copy_with(userinfo=b"")
    is_form = spec.form is not None
    body = fill.body(spec.form if is_form else spec.body)
    home = base.copy_with(userinfo=b"") if base and base.userinfo else base or url
    return Ask(url, home, url, spec.method, body, is_form, headers, secret_params, connection)


def _recorded(path: str, reading: Reading, *, may_lack: bool) -> Ask:
    file = reading.project.root / path
    if not (may_lack or file.is_file()):
        hint = "Start `http` with https://, or add the `connection` whose path this is."
        raise Failed(f"{path} is no URL, and the project has no such recorded page.", hint=hint)
    return Ask(URL(file.as_uri()), URL(reading.project.root.as_uri()), URL(file.as_uri()))


def _base_of(connection: Connection) -> URL | None:
    """As Airflow has it: `schema` is the protocol, unless the host or the type names one."""
    if not connection.host:
        return None
    schema = connection.schema or ""
    secure = "https" in (connection.kind, schema) or connection.port == 443
    host = connection.host if "://" in connection.host else f"{WEB[secure]}://{connection.host}"
    base = URL(host if schema in ("", *WEB) else f"{host.rstrip('/')}/{schema}")
    return base.copy_with(port=connection.port) if connection.port else base


def _authorization(login: str | None, password: str | None) -> str | None:
    if not login:
        _remember(password or "")
        return f"Bearer {password.strip()}" if password else None
    _remember(password or login)  # some APIs take their key as a login with no password
    token = b64encode(f"{login}:{password or ''}".encode()).decode()
    _remember(token)
    return f"Basic {token}"


def _table(connection: Connection | None, key: str) -> Pairs:
    found = connection.extra.get(key, {}) if connection else {}
    if connection and not isinstance(found, dict):
        message = f"The extra `{key}` of the connection `{connection.id}` is no table of names and values."
        raise Invalid(message, hint=f'Write it as {{"{key}": {{"name": "value"}}}}.')
    return [(name, str(value)) for name, value in found.items()]


def _remember(secret: str) -> None:
    """A server may quote `Token abc` without its first word."""
    for each in (secret.strip(), *secret.split()[1:]):
        remember_secret(each)
        remember_secret(each.replace("/", "\\/"))


def without_params(url: URL, unwanted: Callable[[str, str], bool]) -> URL:
    """The others keep their spelling, which a signature may depend on."""
    pairs = url.query.decode().split("&") if url.query else []
    kept = [pair for pair in pairs if not unwanted(*map(unquote_plus, pair.partition("=")[::2]))]
    return url if kept == pairs else url.copy_with(query="&".join(kept).encode() or None)


def with_params(url: URL, pairs: Iterable[tuple[str, str]]) -> URL:
    added = list(pairs)
    if not added:
        return url
    kept = without_params(url, lambda name, _: name in dict(added)).query
    return url.copy_with(query=b"&".join(filter(None, [kept, urlencode(added, quote_via=quote).encode()])))


def shown(url: URL) -> str:
    """An address without its secrets, also those that the server itself has put there."""
    if url.scheme == "file":
        return mask_address(url.path.rpartition("/")[2])

    def hidden(pair: re.Match[str]) -> str:
        if is_hiding():  # an API may page by a personal column
            return f"{pair[1]}={HIDDEN}"
        return f"{pair[1]}={MASK}" if is_credential(unquote_plus(pair[1])) and "${" not in pair[0] else pair[0]

    return re.sub(r"(?<=[?&])([^=&]+)=[^&]*", hidden, mask_address(str(url.copy_with(userinfo=b"", fragment=None))))
