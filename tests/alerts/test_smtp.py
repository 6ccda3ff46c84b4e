"""The SMTP connection's fields and extras, against a real server."""

import json
import sys
from email.message import EmailMessage
from types import SimpleNamespace

import pytest
from support.mail import SENDER, MailCatcher
from support.programs import free_port

from loadstone.alerts.mail import MailServer, bare_address, split_addresses
from loadstone.connections import parse_connection
from loadstone.errors import Invalid

ACCOUNT = ("robot", "s3cret-of-the-robot")
ANN, BOB = "ann@example.com", "bob@example.com"
pytestmark = pytest.mark.filterwarnings("ignore:Session.login_data")


@pytest.fixture
def trusted(certificate, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate.path))
    return certificate


def send(definition, *to):
    mail = EmailMessage()
    mail.set_content("text")
    text = definition if isinstance(definition, str) else json.dumps(definition)
    refused = MailServer(parse_connection("smtp_default", text)).send(mail, list(to or [ANN]))
    return {address: str(problem) for address, problem in refused.items()}


def test_starttls_with_a_login(trusted):
    with MailCatcher(trusted, account=ACCOUNT) as catcher:
        assert send(catcher.connection()) == {}
        assert "refused the login: 535" in send(catcher.connection() | {"password": "another"})[ANN]
    [mail] = catcher.mails
    assert (mail.to, mail.message["From"], mail.message["To"]) == ([ANN], SENDER, ANN)


def test_tls_from_the_start_is_the_default(trusted):
    with MailCatcher(trusted, implicit_tls=True) as catcher:
        assert send(f"smtp://127.0.0.1:{catcher.port}?from_email={SENDER}") == {}
    assert len(catcher.mails) == 1


@pytest.mark.parametrize("implicit_tls", [False, True])
def test_an_unknown_certificate_is_refused_unless_checks_are_off(certificate, implicit_tls):
    with MailCatcher(certificate, implicit_tls=implicit_tls) as catcher:
        assert "cannot be trusted" in send(catcher.connection())[ANN]
        assert catcher.mails == []
        assert send(catcher.connection(ssl_context="none")) == {}


def test_mail_never_falls_back_to_plain_text():
    with MailCatcher() as catcher:
        uri = f"smtp://127.0.0.1:{catcher.port}?from_email={SENDER}"
        assert "`disable_ssl`" in send(uri)[ANN]
        assert "offers no STARTTLS" in send(f"{uri}&disable_ssl=true&disable_tls=false")[ANN]
        assert catcher.mails == []
        assert send(f"{uri}&disable_ssl=true&disable_tls=true") == {}


def test_oauth2_with_a_token_or_with_client_credentials(trusted, monkeypatch):
    def application(client_id, secret, authority):
        assert (client_id, secret, authority) == ("app", "app-secret", "https://login.microsoftonline.com/ours")
        return SimpleNamespace(acquire_token_for_client=lambda scopes: {"access_token": ACCOUNT[1]})

    monkeypatch.setitem(sys.modules, "msal", SimpleNamespace(ConfidentialClientApplication=application))
    client = {"client_id": "app", "client_secret": "app-secret", "tenant_id": "ours"}
    with MailCatcher(trusted, account=ACCOUNT) as catcher:
        for extra in ({"access_token": ACCOUNT[1]}, client):
            assert send(catcher.connection(auth_type="oauth2", **extra) | {"password": None}) == {}
        assert "refused the login" in send(catcher.connection(auth_type="oauth2", access_token="expired"))[ANN]
    assert len(catcher.mails) == 2


def test_only_an_address_that_was_put_off_is_tried_again():
    with MailCatcher() as catcher:
        catcher.refusals = {BOB: ["451 Later"], "gone@example.com": ["550 No such user"] * 2}
        refused = send(catcher.connection(), ANN, BOB, "gone@example.com")
    assert [mail.to for mail in catcher.mails] == [[ANN], [BOB]]
    assert list(refused) == ["gone@example.com"]
    assert "550 No such user" in refused["gone@example.com"]


def test_retry_limit_ends_the_tries():
    with MailCatcher() as catcher:
        catcher.refusals = {BOB: ["451 Later"] * 3}
        refused = send(catcher.connection(retry_limit=1), ANN, BOB)
    assert (list(refused), catcher.refusals[BOB]) == ([BOB], ["451 Later"])


def test_a_server_that_is_down_is_named():
    port = free_port()
    assert f"127.0.0.1:{port} (`smtp_default`) cannot be" in send(f"smtp://127.0.0.1:{port}?from_email={SENDER}")[ANN]


def test_a_sender_is_needed():
    with pytest.raises(Invalid, match="from_email"):
        send(f"smtp://127.0.0.1:{free_port()}")


def test_a_list_of_addresses_is_split():
    written = split_addresses(f'"Lee, Ann" <{ANN}>; {BOB},')
    assert [bare_address(each) for each in written] == [ANN, BOB]


@pytest.mark.parametrize("text", ["ann", f"{ANN}\r\nBcc: {BOB}", f"{ANN} {BOB}", "ann lee@example.com"])
def test_what_is_no_address_is_refused(text):
    with pytest.raises(Invalid, match="no e-mail address"):
        bare_address(text)
