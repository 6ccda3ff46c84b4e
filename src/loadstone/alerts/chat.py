"""Posts alerts through Apprise, for `alerts` and `doctor`: to Slack, Teams, a plain webhook or any Apprise URL.

Apprise's own Slack and Teams messages would read markup and mentions in the data, so those two get plain-text layouts.
"""

import os
import re
import ssl
from dataclasses import field
from pathlib import Path
from typing import Any
from urllib.parse import SplitResult, parse_qsl, quote, unquote, urlencode, urlsplit

import httpx
from apprise import Apprise, NotifyBase, NotifyFormat, NotifyType
from apprise.exception import AppriseException
from apprise.plugins.custom_json import NotifyJSON
from apprise.plugins.slack import NotifySlack
from apprise.plugins.workflows import NotifyWorkflows

from loadstone.connections import Connection, Connections
from loadstone.errors import Failed, Invalid
from loadstone.frozen import frozen
from loadstone.masking import remember_secret
from loadstone.spec import templates

_SECONDS = 15
_OPTIONS: dict[str, Any] = {"cto": _SECONDS, "rto": _SECONDS, "redirect": False}
"""A redirect would turn the post into a GET, which could then pass for a delivery."""
_SHORTEST_TOKEN = 16
_SLACK_TITLE, _SLACK_TEXT = 150, 3000
_SLACK_PATH = re.compile(r"(?P<base>.*/services)/(\w+)/(\w+)/(\w+)/?")
_EXAMPLES = {
    "slack": "https://hooks.slack.com/services/T.../B.../...",
    "teams": "https://....powerplatform.com/.../workflows/.../triggers/manual/paths/invoke?...&sig=...",
    "webhook": "https://example.com/path, or an Apprise URL such as discord://ID/TOKEN",
}
_WEB = ("http", "https")
_MENTION = re.compile(r"(?<!\w)@|<(?=[!#]|at>)")


@frozen
class Post:
    kind: str
    """failure, warning or success."""
    title: str
    text: str
    link: tuple[str, str] | None
    """Its label and its URL."""
    facts: dict[str, Any]
    """For a program that reads the webhook."""


@frozen
class Chat:
    service: str
    url: str = field(repr=False)
    headers: dict[str, str] = field(default_factory=dict, repr=False, compare=False)

    @classmethod
    def find(cls, service: str, reference: str, connections: Connections) -> "Chat":
        """From a `${NAME}` setting or a connection's name. The URL is masked from then on."""
        if reference.startswith("${"):
            chat = cls(service, templates.render(reference).strip())
        else:
            connection = connections[reference]
            chat = cls(service, _url_of(connection), connection.extra.get("headers") or {})
        remember_secret(chat.url)
        address = chat.url.partition("://")[2]
        # An Apprise URL may have a token where a web address has its host.
        pieces = re.split(r"[/?&=@:]", address) if chat._is_for_apprise else re.split(r"[/?&=]", address)[1:]
        for piece in pieces:
            if len(piece) >= _SHORTEST_TOKEN:
                remember_secret(piece)
        return chat

    @property
    def _is_for_apprise(self) -> bool:
        """Whether the URL's scheme picks one of Apprise's services."""
        return self.service == "webhook" and self.url.partition("://")[0].lower() not in _WEB

    def send(self, post: Post) -> None:
        title, text = post.title, post.text
        if self.service == "slack":
            title, text = _cut(title, _SLACK_TITLE), _fit_slack(text)
        elif self._is_for_apprise:
            text = f"{text}\n\n{': '.join(post.link)}" if post.link else text
            # Many services find mentions in plain text too. A space of no width breaks them.
            title, text = (_MENTION.sub("\\g<0>\u200b", each) for each in (title, text))
        with Apprise(self._server(post)).notify(text, title, NotifyType(post.kind), NotifyFormat.TEXT) as result:
            if not result:
                said = " ".join(entry.message for entry in result.logs())
                raise Failed(said or "It was not delivered.", hint="Check that the webhook's URL is right and in use.")

    def probe(self) -> str:
        """Checks the URL's form and that its host answers, and says what was found. The secret path is not sent."""
        self._server(Post("success", "", "", None, {}))
        if self._is_for_apprise:
            return "Apprise takes the URL; nothing was posted"
        parts = urlsplit(self.url)
        host = parts.netloc.rpartition("@")[2]
        bundle = os.environ.get("REQUESTS_CA_BUNDLE")  # the authorities that Apprise will trust
        trust = ssl.create_default_context(cafile=bundle) if bundle else httpx.create_ssl_context(trust_env=False)
        try:
            httpx.head(f"{'http' if parts.scheme == 'http' else 'https'}://{host}/", timeout=_SECONDS, verify=trust)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                hint = "For a private authority, name its file in REQUESTS_CA_BUNDLE."
                raise Failed(f"{host} has no certificate that can be trusted.", hint=hint) from None
            raise Failed(f"{host} cannot be reached.", hint="Check the URL, the network and any proxy.") from None
        return "the URL is well formed and its host answers; nothing was posted"

    def _server(self, post: Post) -> NotifyBase:
        try:
            return {"slack": self._slack, "teams": self._teams, "webhook": self._webhook}[self.service](post)
        except (ValueError, AppriseException):
            message = f"It holds no URL that `{self.service}` can post to."
            raise Invalid(message, hint=f"It should look like {_EXAMPLES[self.service]}") from None

    def _slack(self, post: Post) -> NotifyBase:
        parts = _web_address(self.url)
        if not (path := _SLACK_PATH.fullmatch(parts.path)):
            raise ValueError
        footer = f"<{_quoted(post.link[1])}|{post.link[0]}>" if post.link else "Loadstone"
        options = {"template": str(Path(__file__).with_name("slack.json")), "tokens": {"footer": footer}, **_OPTIONS}
        server = NotifySlack(None, *path.groups()[1:], **options)
        server.webhook_url = f"{parts.scheme}://{parts.netloc}{path['base']}"
        return server

    def _teams(self, post: Post) -> NotifyBase:
        if self.url.startswith("workflows://"):
            fields = NotifyWorkflows.parse_url(self.url)
        else:
            fields = NotifyWorkflows.parse_native_url(self.url)
        if not fields:
            raise ValueError
        return _TeamsCard(post.link, **fields | _OPTIONS)

    def _webhook(self, post: Post) -> NotifyBase:
        if self._is_for_apprise:
            if not (server := Apprise.instantiate(self.url)):
                raise ValueError
            server.redirects = False
            return server
        parts = _web_address(self.url)
        host = parts.hostname or ""
        return NotifyJSON(
            secure=parts.scheme == "https",
            host=f"[{host}]" if ":" in host else host,
            port=parts.port,
            user=parts.username and unquote(parts.username),
            password=parts.password and unquote(parts.password),
            fullpath=f"{parts.path or '/'}?{parts.query}".rstrip("?"),
            headers=self.headers,
            payload={"loadstone": post.facts},
            **_OPTIONS,
        )


class _TeamsCard(NotifyWorkflows):
    """Apprise's own card reads Markdown and mentions in its text. A `TextRun` reads neither."""

    notify_format = NotifyFormat.TEXT
    body_maxlen = 20_000

    def __init__(self, link: tuple[str, str] | None, **fields: Any) -> None:
        super().__init__(**fields)  # type: ignore[no-untyped-call]
        self.link = link

    def gen_payload(self, body: str, title: str = "", notify_type: NotifyType = NotifyType.INFO, **_: Any) -> Any:
        colour = {NotifyType.FAILURE: "Attention", NotifyType.WARNING: "Warning"}.get(notify_type, "Good")
        blocks = [_text_run(title, "Default", weight="Bolder", size="Medium", color=colour)]
        for paragraph in body.split("\n\n"):
            blocks += [_text_run(line, "None" if at else "Default") for at, line in enumerate(paragraph.splitlines())]
        actions = [{"type": "Action.OpenUrl", "title": self.link[0], "url": self.link[1]}] if self.link else []
        card = {"type": "AdaptiveCard", "version": "1.4", "body": blocks, "actions": actions}
        attachment = {"contentType": "application/vnd.microsoft.card.adaptive", "contentUrl": None}
        return {"type": "message", "attachments": [attachment | {"content": card | {"msteams": {"width": "full"}}}]}


def _text_run(text: str, spacing: str, **style: str) -> dict[str, Any]:
    inline = {"type": "TextRun", "text": text.replace("{{", "{ {"), **style}  # {{DATE(...)}} would be evaluated
    return {"type": "RichTextBlock", "spacing": spacing, "inlines": [inline]}


def _url_of(connection: Connection) -> str:
    """The URL is the password, as Airflow's Slack provider keeps it, or else the connection's own address."""
    host, password = connection.host or "", connection.password or ""
    if "://" in password:
        return password.strip()
    if connection.kind == "slackwebhook":
        host = host or "hooks.slack.com/services"
        return f"{host if '://' in host else f'https://{host}'}/{password.strip('/')}"
    # Airflow's HTTP connection keeps the protocol in `schema`. In a pasted URL, that field is the path.
    names_protocol = connection.schema in _WEB
    protocol, path = (connection.schema, None) if names_protocol else (connection.kind, connection.schema)
    parts = urlsplit(host if "://" in host else f"{protocol}://{host}")
    login = f"{quote(connection.login, safe='')}:{quote(password, safe='')}@" if connection.login else ""
    extras = [(key, value) for key, value in connection.extra.items() if key != "headers"]
    return parts._replace(
        netloc=f"{login}{parts.netloc}{f':{connection.port}' if connection.port else ''}",
        path=f"{parts.path}/{path}" if path else parts.path,
        query=urlencode([*parse_qsl(parts.query), *extras]) if extras else parts.query,
    ).geturl()


def _web_address(url: str) -> SplitResult:
    parts = urlsplit(url)
    if parts.scheme not in _WEB or not parts.hostname or parts.port == 0:
        raise ValueError
    return parts


def _quoted(url: str) -> str:
    return quote(url, safe="%/:?#&=+,;@").replace("&", "&amp;")


def _cut(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[: limit - 1]}…"


def _fit_slack(text: str) -> str:
    """Slack refuses a longer text, and counts it with &, < and > escaped."""
    length = 0
    for index, character in enumerate(text):
        length += len("&amp;") if character in "&<>" else 1
        if length >= _SLACK_TEXT:
            return f"{text[:index]}…"
    return text
