"""Secrets backends, asked for a connection. Amazon's is its own, with its own client."""

import json
from contextlib import suppress
from functools import cached_property
from types import SimpleNamespace

import pytest
from botocore.session import Session
from google.api_core.exceptions import NotFound, PermissionDenied
from support.airflow import in_airflow

from loadstone.airflow.secrets_backends import connection_in
from loadstone.errors import Failed

BACKEND = "airflow.providers.amazon.aws.secrets.secrets_manager.SecretsManagerBackend"
ASKING = """
    import json
    from botocore.awsrequest import AWSResponse
    from botocore.handlers import BUILTIN_HANDLERS

    def fail(params, **_):  # moto has no way to give these two
        code = json.loads(params["body"])["SecretId"].rpartition("/")[2]
        if code in ("DecryptionFailure", "InternalServiceError"):
            return AWSResponse("", 400, {}, None), {"Error": {"Code": code, "Message": "No."}}

    BUILTIN_HANDLERS.append(("before-call.secrets-manager.GetSecretValue", fail))
    from loadstone.airflow import ask, internals
    from loadstone.errors import Failed

    def outcome(find, name):
        try:
            return find(name).host
        except Failed as error:
            return str(error)

    print(json.dumps([{name: outcome(find, name) for name in %r} for find in (ask.find, internals.find_connection)]))
"""


def test_only_a_secret_that_is_missing_lets_the_search_go_on(project, s3_server):
    login = {"endpoint_url": s3_server.endpoint, "aws_access_key_id": "testing", "aws_secret_access_key": "dummy-key"}
    secrets = Session().create_client("secretsmanager", "us-east-1", **login)
    for name in ("good", "deleted"):
        secrets.create_secret(Name=f"asked/{name}", SecretString="postgresql://own.example.com/data")
    secrets.delete_secret(SecretId="asked/deleted")
    secrets.create_secret(Name="asked/binary", SecretBinary=b"postgresql://own.example.com/data")
    expected = {
        "good": "own.example.com",
        "missing": "next.example.com",
        "deleted": "restore it",
        "binary": "holds no text",
        "DecryptionFailure": "kms:Decrypt",
        "InternalServiceError": "asked/InternalServiceError cannot be read",
    }
    options = {"connections_prefix": "asked", "config_prefix": None, "region_name": "us-east-1", **login}
    settings = {f"AIRFLOW_CONN_{name.upper()}": "postgresql://next.example.com/data" for name in expected}
    settings |= {"AIRFLOW__SECRETS__BACKEND": BACKEND, "AIRFLOW__SECRETS__BACKEND_KWARGS": json.dumps(options)}
    by_command, by_task = in_airflow(project, ASKING % [*expected], **settings)
    assert by_command == by_task
    assert all(part in by_task[name] for name, part in expected.items()), by_task


class GoogleService:
    def access_secret_version(self, request):
        if error := {"missing": NotFound, "denied": PermissionDenied}.get(request["name"]):
            raise error("No.")
        return SimpleNamespace(payload=SimpleNamespace(data=b"" if request["name"] == "empty" else b"{}"))


class CloudSecretManagerBackend:
    """Stands in for that of Google's provider, which needs too many packages for CI, with its two layers of clients."""

    class Holder:
        client = cached_property(lambda _: GoogleService())

    client = property(lambda self: self.Holder())

    def get_connection(self, conn_id):
        with suppress(NotFound, PermissionDenied):
            text = self.client.client.access_secret_version(request={"name": conn_id}).payload.data.decode()
            return text and SimpleNamespace(as_json=lambda: text)


def test_a_secret_that_google_refuses_does_not_pass_for_missing():
    backend = CloudSecretManagerBackend()
    assert [connection_in(backend, name) for name in ("good", "missing")] == ["{}", None]
    for name, says in {"denied": "denied cannot be read", "empty": "holds no text"}.items():
        with pytest.raises(Failed, match=says):
            connection_in(backend, name)
    assert backend.get_connection("denied") is None
