"""Sends the mail of `alerts` through an SMTP connection, with the fields and extras of Airflow's SMTP provider."""

import re
import smtplib
import ssl
from collections.abc import Iterator
from contextlib import closing, contextmanager
from email.message import EmailMessage
from email.utils import formatdate, make_msgid, parseaddr

from tenacity import Retrying, retry_if_exception, stop_after_attempt, wait_exponential

from loadstone.connections import Connection
from loadstone.errors import Failed, Invalid, Problem
from loadstone.frozen import frozen
from loadstone.masking import remember_secret

_ADDRESS = re.compile(r"""[^\s@<>(),;:"]+@[^\s@<>(),;:"]+""")
_LIST_ITEM = re.compile(r'(?:"[^"]*"|[^,;])+')
_PAUSE = wait_exponential(multiplier=0.25, max=8)


def split_addresses(text: str) -> list[str]:
    """The items of a list that commas or semicolons part."""
    return [item.strip() for item in _LIST_ITEM.findall(text) if item.strip()]


def bare_address(text: str) -> str:
    """`ann@example.com` of `Ann <ann@example.com>`."""
    address = parseaddr(text)[1]
    if not (text.isprintable() and _ADDRESS.fullmatch(address) and address in text):
        raise Invalid(f"{text!r} is no e-mail address.", hint="Write it as name@example.com.")
    return address


@frozen
class MailServer:
    connection: Connection

    def send(self, mail: EmailMessage, addresses: list[str]) -> dict[str, Problem]:
        """Gives the addresses that the server refused. One that it put off, with a 4xx reply, is tried again."""
        sender = self._sender()
        mail["From"], mail["To"], mail["Date"] = sender, ", ".join(addresses), formatdate(localtime=True)
        mail["Message-ID"] = make_msgid(domain=bare_address(sender).rpartition("@")[2])
        mail["Auto-Submitted"] = "auto-generated"
        waiting = list(addresses)
        refused: dict[str, tuple[int, bytes]] = {}
        try:
            with self._explained():
                for attempt in self._tries():
                    with attempt, closing(self._log_in()) as client:
                        replies = _hand_over(client, mail, bare_address(sender), waiting)
                        refused |= {it: reply for it, reply in replies.items() if not _is_temporary(reply[0])}
                        waiting = [it for it in replies if it not in refused]
                        if waiting:
                            raise smtplib.SMTPResponseException(*replies[waiting[0]])
        except Failed as error:
            unsent = dict.fromkeys(waiting, error.problems[0])
        else:
            unsent = {}
        hint = "Check the address, and that the server lets this sender mail it."
        return unsent | {
            it: Problem(f"The server refused it: {_reply(*reply)}.", hint) for it, reply in refused.items()
        }

    def probe(self) -> None:
        """Connect and log in, once, and send nothing."""
        self._sender()
        with self._explained(), closing(self._log_in()) as client:
            client.noop()

    def _tries(self) -> Retrying:
        stop = stop_after_attempt(1 + self._number("retry_limit", 5))
        return Retrying(retry=retry_if_exception(_may_pass), stop=stop, wait=_PAUSE, reraise=True)

    def _log_in(self) -> smtplib.SMTP:
        connection, context, timeout = self.connection, self._ssl_context(), self._number("timeout", 30)
        if not connection.host:
            raise Invalid(f"The connection `{connection.id}` has no host.", hint="Give it the SMTP server's name.")
        uses_ssl = not self._flag("disable_ssl")
        client = (
            smtplib.SMTP_SSL(connection.host, connection.port or 0, timeout=timeout, context=context)
            if uses_ssl
            else smtplib.SMTP(connection.host, connection.port or 0, timeout=timeout)
        )
        try:
            if not uses_ssl and not self._flag("disable_tls"):
                client.starttls(context=context)
            client.ehlo_or_helo_if_needed()
            if connection.extra.get("auth_type") == "oauth2":
                proof = f"user={connection.login or self._sender()}\x01auth=Bearer {self._token()}\x01\x01"
                client.auth("XOAUTH2", lambda challenge=None: "" if challenge else proof)
            elif connection.login and connection.password:
                client.login(connection.login, connection.password)
        except BaseException:
            client.close()
            raise
        return client

    def _token(self) -> str:
        extra = self.connection.extra
        if extra.get("access_token"):
            return str(extra["access_token"])
        if not (extra.get("client_id") and extra.get("client_secret")):
            message = f"The connection `{self.connection.id}` uses OAuth2, but has no token."
            raise Invalid(message, hint="Give it the extra `access_token`, or `client_id` and `client_secret`.")
        try:
            from msal import ConfidentialClientApplication
        except ImportError:
            raise Invalid("`client_id` needs Microsoft's msal.", hint="Install it with `pip install msal`.") from None
        authority = f"https://login.microsoftonline.com/{extra.get('tenant_id', 'common')}"
        application = ConfidentialClientApplication(extra["client_id"], extra["client_secret"], authority=authority)
        answer = application.acquire_token_for_client([extra.get("scope", "https://outlook.office.com/.default")])
        if "access_token" not in answer:
            message = f"Microsoft gave no token: {answer.get('error_description')}"
            raise Failed(message, hint="Check `client_id`, `client_secret` and `tenant_id`.")
        remember_secret(answer["access_token"])
        return str(answer["access_token"])

    def _sender(self) -> str:
        sender = str(self.connection.extra.get("from_email") or "")
        if not sender:
            message = f"The connection `{self.connection.id}` names no sender."
            raise Invalid(message, hint="Give it the extra `from_email`.")
        bare_address(sender)
        return sender

    def _ssl_context(self) -> ssl.SSLContext:
        choice = self.connection.extra.get("ssl_context") or "default"
        if choice not in ("default", "none"):
            raise Invalid(f"`ssl_context` of `{self.connection.id}` cannot be `{choice}`.", hint="Use default or none.")
        context = ssl.create_default_context()
        if choice == "none":
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        return context

    def _flag(self, key: str) -> bool:
        """In a URI every extra is text, and `disable_tls=false` must not switch encryption off."""
        return str(self.connection.extra.get(key) or "").lower() not in ("", "false", "0", "no", "off")

    def _number(self, key: str, default: int) -> int:
        value = self.connection.extra.get(key)
        if value is None or value == "":
            return default
        if not str(value).isdecimal():
            raise Invalid(f"`{key}` of `{self.connection.id}` cannot be `{value}`.", hint="Use a whole number.")
        return int(value)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            what, hint = _explain(error)
            port = f":{self.connection.port}" if self.connection.port else ""
            raise Failed(f"{self.connection.host}{port} (`{self.connection.id}`) {what}.", hint=hint) from None


def _hand_over(client: smtplib.SMTP, mail: EmailMessage, sender: str, to: list[str]) -> dict[str, tuple[int, bytes]]:
    try:
        return client.send_message(mail, sender, to)
    except smtplib.SMTPRecipientsRefused as error:
        # After a 421 the server has hung up, so the addresses that it had taken got nothing either.
        return {address: error.recipients.get(address, (421, b"The server hung up")) for address in to}
    except smtplib.SMTPServerDisconnected as error:
        # It may have taken the mail, and another try would then send it twice.
        raise ConnectionAbortedError(str(error)) from None


def _is_temporary(code: int) -> bool:
    return 400 <= code < 500


def _may_pass(error: BaseException) -> bool:
    if isinstance(error, smtplib.SMTPResponseException):
        return _is_temporary(error.smtp_code)
    return isinstance(error, smtplib.SMTPServerDisconnected)


def _reply(code: int, text: bytes | str) -> str:
    return f"{code} {' '.join((text.decode(errors='replace') if isinstance(text, bytes) else text).split())}".rstrip(
        "."
    )


def _explain(error: OSError) -> tuple[str, str]:
    match error:
        case ssl.SSLCertVerificationError():
            hint = "Use the host name that is on it. For a private authority, name its file in SSL_CERT_FILE."
            return f"has a certificate that cannot be trusted: {error.verify_message.rstrip('.')}", hint
        case ssl.SSLError():
            hint = "For STARTTLS, as on port 587, set the extra `disable_ssl`. For plain SMTP, `disable_tls` as well."
            return f"does not speak TLS from the start ({error.reason})", hint
        case smtplib.SMTPAuthenticationError():
            return f"refused the login: {_reply(error.smtp_code, error.smtp_error)}", "Check the login and password."
        case smtplib.SMTPNotSupportedError() if "STARTTLS" in str(error):
            return "offers no STARTTLS", "If mail may go to it unencrypted, set the extra `disable_tls`."
        case smtplib.SMTPNotSupportedError() if "AUTH" in str(error):
            return "offers no login", "Remove the extra `disable_tls`, or else the login and password."
        case smtplib.SMTPResponseException():
            hint = "Check the login, and that `from_email` may send through this server."
            return f"answered {_reply(error.smtp_code, error.smtp_error)}", hint
        case smtplib.SMTPServerDisconnected():
            return (
                f"did not answer: {str(error).rstrip('.')}",
                "Check the port. For 465, remove the extra `disable_ssl`.",
            )
    return f"cannot be reached: {(error.strerror or str(error)).rstrip('.')}", "Check the host and the port."
