"""Google credentials from the fields of Airflow's Google Cloud connection, for buckets and BigQuery."""

import json
from typing import Any

from loadstone import extras
from loadstone.connections import Connection
from loadstone.errors import Failed, Invalid
from loadstone.masking import mask, remember_secret

KINDS = ("google_cloud_platform", "bigquery")
_SCOPE = "https://www.googleapis.com/auth/cloud-platform"


def setting(connection: Connection, name: str) -> Any:
    """An extra, also under the long name that older connections use."""
    return connection.extra.get(name) or connection.extra.get(f"extra__google_cloud_platform__{name}")


def login(connection: Connection) -> tuple[Any, str | None]:
    """The credentials and the project. Those of an anonymous connection are None."""
    extras.require("google.auth", "google")
    from google.auth import exceptions, impersonated_credentials

    project = setting(connection, "project")
    if str(setting(connection, "is_anonymous")).lower() == "true":
        return None, project
    for name in ("key_secret_name", "idp_issuer_url"):
        if setting(connection, name):
            hint = "Use `keyfile_dict`, `key_path`, `credential_config_file` or the machine's own account."
            raise Invalid(f"The `{name}` of the connection `{connection.id}` is not supported.", hint=hint)
    scopes = _listed(setting(connection, "scope") or _SCOPE)
    try:
        credentials, own_project = _own_credentials(connection, scopes)
    except (exceptions.GoogleAuthError, ValueError) as error:
        hint = "Give it a service account's key in `keyfile_dict` or `key_path`, or log in with gcloud."
        raise Failed(mask(f"The connection `{connection.id}` cannot log in to Google: {error}"), hint=hint) from None
    if chain := setting(connection, "impersonation_chain"):
        *delegates, account = _listed(chain)
        quota_project = setting(connection, "quota_project_id")
        credentials = impersonated_credentials.Credentials(
            credentials, account, scopes, delegates or None, quota_project_id=quota_project
        )
        own_project = account.partition("@")[2].partition(".")[0]
    return credentials, project or own_project


def _own_credentials(connection: Connection, scopes: list[str]) -> tuple[Any, str | None]:
    auth = extras.require("google.auth", "google")
    options = {"scopes": scopes, "quota_project_id": setting(connection, "quota_project_id")}
    given = next(
        filter(None, (setting(connection, it) for it in ("keyfile_dict", "key_path", "credential_config_file"))), ""
    )
    if isinstance(given, str) and given.lstrip().startswith("{"):
        given = json.loads(given)
    if isinstance(given, dict):
        remember_secret(given.get("private_key"))
        found = auth.load_credentials_from_dict(given, **options)
    else:
        found = auth.load_credentials_from_file(given, **options) if given else auth.default(**options)
    return found[0], found[1]


def _listed(value: str | list[str]) -> list[str]:
    return [each.strip() for each in value.split(",")] if isinstance(value, str) else value
