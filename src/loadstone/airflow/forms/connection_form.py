"""The connection types that Loadstone reads, as Airflow's form shows them. This module imports no Airflow.

They are not registered as a provider's types, which need a hook class and would rename or displace a real provider's.
DuckDB and SMTP are not here, since their providers are always installed.
"""

import json
from dataclasses import field
from typing import Any

from loadstone.frozen import frozen

_STANDARD_FIELDS = {"host": "host", "port": "port", "login": "login", "password": "password", "schema": "url_schema"}
"""Each field of a connection, and the form's name for it."""


@frozen
class Form:
    title: str
    fields: dict[str, tuple[str, str]]
    """The label and the placeholder of each standard field. The others are hidden."""
    extras: dict[str, dict[str, Any]] = field(default_factory=dict)


def _extra(title: str, description: str, kind: str = "string", **schema: Any) -> dict[str, Any]:
    schema = {"type": [kind, "null"], "title": title, **schema}
    return {"value": None, "schema": schema, "description": description, "source": None}


def _database(port: int) -> dict[str, tuple[str, str]]:
    return {
        "host": ("Host", "db.example.com"),
        "port": ("Port", str(port)),
        "login": ("User", ""),
        "password": ("Password", ""),
        "schema": ("Database", "analytics"),
    }


_GOOGLE_LOGIN = {
    "project": _extra("Project", "Leave it empty for the project of the login."),
    "key_path": _extra("Key file", "The path of a service account's key. With no key, the machine's account is used."),
    "keyfile_dict": _extra("Key", "The JSON of that key, in place of its file.", format="password"),
    "impersonation_chain": _extra("Act as", "The address of another service account."),
}
_SSL_MODES = ["disable", "prefer", "require", "verify-ca", "verify-full"]

FORMS = {
    "postgres": Form(
        "PostgreSQL",
        _database(5432),
        {
            "sslmode": _extra("SSL mode", "The default is prefer.", enum=[*_SSL_MODES, None]),
            "sslrootcert": _extra("CA file", "The certificate that the server's is checked against."),
        },
    ),
    "mysql": Form(
        "MySQL or MariaDB",
        _database(3306),
        {
            "ssl_mode": _extra("SSL mode", "Demands TLS.", enum=["REQUIRED", "VERIFY_CA", "VERIFY_IDENTITY", None]),
            "ssl_ca": _extra("CA file", "The certificate that the server's is checked against."),
            "unix_socket": _extra("Socket", "The path of a local server's socket, in place of the host."),
        },
    ),
    "sqlite": Form("SQLite", {"host": ("File", "data/shop.db, in the project, or an absolute path")}),
    "redshift": Form(
        "Amazon Redshift",
        _database(5439),
        {
            "s3_staging": _extra("Staging folder", "Required: s3://bucket/folder, in the region of the cluster."),
            "aws_conn_id": _extra("S3 connection", "The one that writes there. The default is aws_default."),
            "iam_role": _extra("IAM role", "The role by which Redshift reads there, if not its default role."),
        },
    ),
    "http": Form(
        "HTTP",
        {
            "host": ("Base URL", "https://api.example.com/v1"),
            "port": ("Port", "Only if the URL has none"),
            "login": ("User", "Leave it empty to send a bearer token"),
            "password": ("Password or token", "Or the whole URL of a webhook for alerts"),
        },
    ),
    "slackwebhook": Form(
        "Slack Incoming Webhook", {"password": ("Webhook URL", "https://hooks.slack.com/services/...")}
    ),
    "sftp": Form(
        "SFTP",
        {
            "host": ("Host", "files.example.com"),
            "port": ("Port", "22"),
            "login": ("User", ""),
            "password": ("Password", "Leave it empty to log in with a key"),
        },
        {
            "host_key": _extra("Server's key", "As in ssh-ed25519 AAAA... Without it, ~/.ssh/known_hosts is read."),
            "key_file": _extra("Key file", "The path of your private key."),
            "private_key": _extra("Private key", "Its text, in place of its file.", format="multiline"),
            "private_key_passphrase": _extra("Passphrase", "If the key has one.", format="password"),
        },
    ),
    "aws": Form(
        "Amazon Web Services (S3)",
        {"login": ("Access key ID", "Leave it empty for the machine's role"), "password": ("Secret access key", "")},
        {
            "region_name": _extra("Region", "As in eu-west-1."),
            "endpoint_url": _extra("Endpoint", "The URL of a service other than Amazon's, such as MinIO."),
            "role_arn": _extra("Role", "The ARN of a role to assume."),
        },
    ),
    "google_cloud_platform": Form(
        "Google Cloud",
        {},
        {
            **_GOOGLE_LOGIN,
            "dataset": _extra("BigQuery dataset", "Needed only to load tables."),
            "is_anonymous": _extra("Anonymous", "No login, for a public bucket.", "boolean"),
        },
    ),
    "gcpbigquery": Form("Google BigQuery", {"schema": ("Dataset", "analytics")}, _GOOGLE_LOGIN),
}


def with_missing_types(listed: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The types of the installed providers as they are, and ours where no provider has that type."""
    taken = {each["connection_type"] for each in listed}
    return [*listed, *(_listing(name, form) for name, form in FORMS.items() if name not in taken)]


def tidy_extras(connection: dict[str, Any]) -> dict[str, str]:
    """What to change in a connection that is being saved, whose form sends a null for each extra that was left empty.

    Our own fields stay as nulls, since the form for editing shows only the keys that were saved. The nulls of a
    provider's form go: they would override a default, or be sent as HTTP headers.
    """
    try:
        ours, extra = FORMS[connection["conn_type"]].extras, json.loads(connection["extra"])
        kept = {key: value for key, value in extra.items() if value is not None or key in ours}
    except (KeyError, TypeError, ValueError, AttributeError):
        return {}
    kept |= {key: None for key in ours if kept.get(key) == ""}
    return {} if kept == extra else {"extra": json.dumps(kept)}


def _listing(name: str, form: Form) -> dict[str, Any]:
    def standard(key: str) -> dict[str, Any]:
        title, placeholder = form.fields.get(key, (None, None))
        return {"hidden": title is None, "title": title, "placeholder": placeholder or None}

    return {
        "connection_type": name,
        "hook_name": form.title,
        "hook_class_name": None,
        "default_conn_name": None,
        "standard_fields": {"description": None, **{shown: standard(key) for key, shown in _STANDARD_FIELDS.items()}},
        "extra_fields": form.extras or None,
    }
