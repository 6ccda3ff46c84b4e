"""A mail catcher and a webhook on loopback. Both are context managers."""

import ipaddress
import json
import ssl
import threading
from base64 import b64encode
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from email import message_from_bytes, policy
from email.message import EmailMessage
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from support.programs import free_port

HOST = "127.0.0.1"
SENDER = "loadstone@example.com"


class Certificate:
    """Self-signed, for loopback. A client trusts it once SSL_CERT_FILE or REQUESTS_CA_BUNDLE names `path`."""

    def __init__(self, folder):
        key = ec.generate_private_key(ec.SECP256R1())
        name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, HOST)])
        now, day = datetime.now(UTC), timedelta(days=1)
        certificate = (
            x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), now - day, now + day)
            .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(HOST))]), critical=False)
            .sign(key, hashes.SHA256())
        )
        pem = serialization.Encoding.PEM
        self.path, self.key_path = folder / "certificate.pem", folder / "key.pem"
        self.path.write_bytes(certificate.public_bytes(pem))
        private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        self.key_path.write_bytes(private)
        self.server_context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self.server_context.load_cert_chain(self.path, self.key_path)


@dataclass
class Mail:
    to: list[str]
    """The envelope's recipients."""
    message: EmailMessage

    @property
    def subject(self):
        return str(self.message["Subject"])

    @property
    def text(self):
        return self.message.get_body(("plain",)).get_content().replace("\r\n", "\n")

    @property
    def html(self):
        return self.message.get_body(("html",)).get_content()

    @property
    def attachments(self):
        return {part.get_filename(): part.get_payload(decode=True) for part in self.message.iter_attachments()}


class MailCatcher:
    """Plain SMTP; with a certificate STARTTLS, or TLS from the start. `account` is a login and a password."""

    def __init__(self, certificate=None, *, implicit_tls=False, account=None):
        self.mails = []
        self.refusals = {}
        """The replies that an address gets, one for each try, before it is accepted."""
        self.port = free_port()
        self._account = account
        self._extra = {"disable_ssl": not implicit_tls, "disable_tls": not certificate, "from_email": SENDER}
        options = {"auth_required": True, "authenticator": self._authenticate} if account else {}
        if implicit_tls:
            options["ssl_context"] = certificate.server_context
        elif certificate:
            options |= {"tls_context": certificate.server_context, "require_starttls": True}
        self._controller = Controller(self, HOST, self.port, server_hostname="catcher", ready_timeout=60, **options)

    def __enter__(self):
        self._controller.start()
        return self

    def __exit__(self, *_):
        self._controller.stop()

    def connection(self, **extra):
        """The fields of an Airflow connection to it, as `project.connect("smtp_default", ...)` takes them."""
        login, password = self._account or (None, None)
        fields = {"conn_type": "smtp", "host": HOST, "port": self.port, "login": login, "password": password}
        return fields | {"extra": self._extra | extra}

    def saved_connection(self):
        """As Airflow's API takes it, to be kept in Airflow's database."""
        fields = self.connection()
        return fields | {"connection_id": "smtp_default", "extra": json.dumps(fields["extra"])}

    async def handle_RCPT(self, server, session, envelope, address, options):
        if self.refusals.get(address):
            return self.refusals[address].pop(0)
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        self.mails.append(Mail(envelope.rcpt_tos, message_from_bytes(envelope.content, policy=policy.default)))
        return "250 OK"

    async def auth_XOAUTH2(self, server, arguments):
        login, token = self._account
        wanted = b64encode(f"user={login}\x01auth=Bearer {token}\x01\x01".encode()).decode()
        return AuthResult(success=arguments[1] == wanted, handled=False)

    def _authenticate(self, server, session, envelope, mechanism, given):
        return AuthResult(success=(given.login.decode(), given.password.decode()) == self._account, handled=False)


@dataclass
class Post:
    path: str
    headers: dict[str, str]
    json: dict


class Webhook:
    """Keeps what is posted to it, and answers with `status`."""

    def __init__(self, certificate=None):
        self.posts = []
        self.status = 200
        webhook = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                webhook.posts.append(Post(self.path, dict(self.headers), json.loads(body)))
                self.send_response(webhook.status)
                self.send_header("Content-Length", "2")
                self.end_headers()
                self.wfile.write(b"ok")

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer((HOST, 0), Handler)
        if certificate:
            self._server.socket = certificate.server_context.wrap_socket(self._server.socket, server_side=True)
        self.port = self._server.server_port
        self.url = f"{'https' if certificate else 'http'}://{HOST}:{self.port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
