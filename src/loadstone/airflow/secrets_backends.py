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
    kinds = {kind.__name__ for kind in type(backend).__mro__}
    if "SecretsManagerBackend" in kinds:
        backend = _with_client(backend, _AmazonClient(backend.client))
    elif "CloudSecretManagerBackend" in kinds:
        holder = backend.client  # the provider's own class, around Google's client
        backend = _with_client(backend, _with_client(holder, _GoogleClient(holder.client)))
    found = backend.get_connection(conn_id=name)
    return str(found.as_json()) if found else None


def _with_client(owner: Any, client: Any) -> Any:
    """A copy, since Airflow's own searches share the original. Of a subclass, since `client` may be read-only."""
    changed = copy(owner)
    changed.__class__ = type(type(owner).__name__, (type(owner),), {"client": property(lambda _: client)})
    return changed


def _empty(secret: str) -> Failed:
    return Failed(f"The secret {secret} holds no text.", hint="Store the connection's URI or JSON as a string.")


class _Wrapper:
    def __init__(self, client: Any) -> None:
        self._client = client

    def __getattr__(self, name: str) -> Any:
        return getattr(self._client, name)


class _GoogleClient(_Wrapper):
    """Google's backend gives None for a secret that it may not read, and takes an empty one for none."""

    def access_secret_version(self, request: dict[str, str], **options: Any) -> Any:
        from google.api_core.exceptions import PermissionDenied

        try:
            answer = self._client.access_secret_version(request=request, **options)
        except PermissionDenied as error:
            hint = (
                "Give Airflow's account the role Secret Manager Secret Accessor on the project, or on all names with "
                "the connections' prefix. Without it, Google does not tell whether the secret exists."
            )
            raise Failed(f"The secret {request['name']} cannot be read: {error.message}", hint=hint) from None
        if not answer.payload.data:
            raise _empty(request["name"])
        return answer


class _AmazonClient(_Wrapper):
    """Amazon's backend gives None for most of its client's errors, and for a secret that holds no text."""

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
            raise _empty(secret)
        return answer
