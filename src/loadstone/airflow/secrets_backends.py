"""Asks one of Airflow's secrets backends, so that a connection that cannot be read never passes for a missing one.

The search would otherwise go on, and a load could end in another warehouse of the same name.
"""

from copy import copy
from typing import Any

from loadstone.errors import Failed

_HINTS = {
    "DecryptionFailure": "See that its KMS key is enabled, and that Airflow's role has kms:Decrypt on it.",
    "InvalidRequestException": "If it is marked for deletion, restore it, or delete it without recovery.",
}


def connection_in(backend: Any, name: str) -> str | None:
    """As JSON. None if the backend has none of that name."""
    if any(kind.__name__ == "SecretsManagerBackend" for kind in type(backend).__mro__):
        client, backend = backend.client, copy(backend)  # Airflow's own searches share the backend
        backend.client = _RaisingClient(client)
    found = backend.get_connection(conn_id=name)
    return str(found.as_json()) if found else None


class _RaisingClient:
    """Amazon's backend gives None for most of its client's errors, and for a secret that holds no text."""

    def __init__(self, client: Any) -> None:
        self._client = client

    def __getattr__(self, name: str) -> Any:
        return getattr(self._client, name)

    def get_secret_value(self, **request: Any) -> Any:
        secret, errors = request["SecretId"], self._client.exceptions
        try:
            answer = self._client.get_secret_value(**request)
        except errors.ResourceNotFoundException:
            raise
        except errors.ClientError as error:
            hint = _HINTS.get(error.response["Error"]["Code"], "")
            raise Failed(f"The secret {secret} cannot be read: {error}", hint=hint) from None
        if not answer.get("SecretString"):
            raise Failed(f"The secret {secret} holds no text.", hint="Store the connection's URI or JSON as a string.")
        return answer
