"""Airflow connections, read without Airflow where the environment has them."""

import json
import os
import re
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from loadstone.errors import Failed, Invalid, suggest
from loadstone.frozen import frozen
from loadstone.masking import names_a_secret, remember_secret
from loadstone.user_paths import with_home

WAREHOUSE = "warehouse"
EMBEDDED_WAREHOUSE = "warehouse.duckdb"
_KINDS = {"postgresql": "postgres", "mariadb": "mysql", "s3": "aws", "ssh": "sftp", "gcpbigquery": "bigquery"}
_ASKS_FOR_TLS = re.compile(r"(?:ssl|tls)[_-]?(?:mode|ca|root|verify)", re.I)


@dataclass(frozen=True, repr=False)
class Connection:
    """The fields of an Airflow connection. Its secrets are masked from the moment that it exists."""

    id: str
    conn_type: str
    host: str | None = None
    port: int | None = None
    login: str | None = None
    password: str | None = None
    schema: str | None = None
    extra: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        remember_secret(self.password)
        if self.login and self.password:
            remember_secret(f"{self.login}:{self.password}")
        _remember_secrets(self.extra)

    @property
    def kind(self) -> str:
        """The connection's type, with the other names for it folded into one."""
        name = self.conn_type.lower().replace("-", "_").partition("+")[0]
        return _KINDS.get(name, name)

    def mapping(self, name: str) -> dict[str, Any]:
        """An extra that holds an object. Airflow's form, and a connection's URI, give one as JSON text."""
        given = self.extra.get(name) or {}
        try:
            return {**((json.loads(given) if isinstance(given, str) else given) or {})}
        except (ValueError, TypeError):
            message = f"The `{name}` of the connection `{self.id}` cannot be read."
            raise Invalid(message, hint='Write it as a JSON object, like {"name": "value"}.') from None

    def refuse_other_tls_extras(self, known: Collection[str]) -> None:
        """Each client spells them its own way. One that is passed over would leave the server unchecked."""
        for name, value in self.extra.items():
            if value and name not in known and _ASKS_FOR_TLS.match(name):
                message = f"The connection `{self.id}` has the extra `{name}`, which its client does not know."
                raise Invalid(message, hint=suggest(name, sorted(filter(_ASKS_FOR_TLS.match, known))))

    def file(self, root: Path) -> Path:
        """The file of a DuckDB or SQLite connection. A relative one lies in the project."""
        name = "/".join(filter(None, (self.host, self.schema))) or self.extra.get("database")
        if not name:
            raise Invalid(f"The connection `{self.id}` names no file.", hint="Put the file's path in its `host`.")
        return root / with_home(name)

    def __repr__(self) -> str:
        return f"Connection({self.id!r}, {self.conn_type!r})"


Lookup = Callable[[str], Connection | None]


@frozen
class Connections:
    """Finds connections in the environment, or by asking Airflow."""

    ask_airflow: Lookup | None = None
    airflow_first: bool = False
    """Inside a task Airflow decides, since its secrets backend comes before the environment."""

    def find(self, name: str) -> Connection | None:
        defined = os.environ.get(variable_for(name))
        if defined and not self.airflow_first:
            return parse_connection(name, defined)
        found = self.ask_airflow(name) if self.ask_airflow else None
        if found is None and name == WAREHOUSE:
            return Connection(WAREHOUSE, "duckdb", host=EMBEDDED_WAREHOUSE)
        return found

    def __getitem__(self, name: str) -> Connection:
        if found := self.find(name):
            return found
        hint = f"Put {variable_for(name)}=... in .env, or add it under Admin > Connections in Airflow."
        raise Failed(f"There is no connection `{name}`.", hint=hint)


def remember_connections() -> None:
    """Users' code can print the password of any connection in the environment, also one that no step has opened."""
    for variable, text in list(os.environ.items()):
        if variable.startswith(variable_for("")):
            with suppress(Invalid):
                parse_connection(variable, text)


def variable_for(name: str) -> str:
    return f"AIRFLOW_CONN_{name.upper()}"


def parse_connection(name: str, text: str) -> Connection:
    """A connection from its JSON or URI form, as Airflow reads them."""
    try:
        return _from_json(name, text) if text.lstrip().startswith("{") else _from_uri(name, text.strip())
    except (ValueError, KeyError, TypeError, AttributeError):
        # The cause would quote the text, and so the password.
        hint = 'Write type://login:password@host:port/schema with special characters %-encoded, or {"conn_type": ...}.'
        raise Invalid(f"{variable_for(name)} cannot be read.", hint=hint) from None


def _from_json(name: str, text: str) -> Connection:
    fields = json.loads(text)
    extra = fields.get("extra") or {}
    extra = json.loads(extra) if isinstance(extra, str) else extra
    return Connection(
        name,
        fields["conn_type"],
        port=int(fields["port"]) if fields.get("port") else None,
        extra={key: value for key, value in extra.items() if value is not None},  # a form saves its empty fields
        **{key: str(fields[key]) for key in ("host", "login", "password", "schema") if fields.get(key) is not None},
    )


def _from_uri(name: str, text: str) -> Connection:
    kind, rest = text.split("://", 1)
    protocol, has_protocol, address = rest.partition("://")
    if not (has_protocol and protocol.isalnum()):  # Airflow spells an https host as http://https://host
        protocol, address = "", rest
    parts = urlsplit(f"//{address}", allow_fragments=False)
    if "@" in parts.path:
        raise ValueError("a password with a bare slash would be taken for the host")
    host = parts.netloc.rpartition("@")[2]
    host = unquote(host.rpartition(":")[0] if parts.port or host.endswith(":") else host).strip("[]")
    extra: dict[str, Any] = dict(parse_qsl(parts.query, keep_blank_values=True))
    return Connection(
        name,
        kind,
        host=(f"{protocol}://{host}" if protocol else host) or None,
        port=parts.port,
        login=unquote(parts.username) if parts.username else None,
        password=unquote(parts.password) if parts.password else None,
        schema=unquote(parts.path[1:]) or None,
        extra=json.loads(extra["__extra__"]) if "__extra__" in extra else extra,
    )


def _remember_secrets(extra: dict[str, Any]) -> None:
    for key, value in extra.items():
        if isinstance(value, dict):
            _remember_secrets(value)
        elif isinstance(value, str) and names_a_secret(key):
            remember_secret(value)
