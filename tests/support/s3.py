"""moto's S3 on loopback. It takes any credentials. With `--services`, buckets are in MinIO, which checks them."""

import uuid
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import httpx
import pytest

from support.programs import free_port, service, wait_until
from support.standins import serving, standin

SECRET = "dummy/secret+key"


@dataclass
class S3Bucket:
    """An empty bucket, with another client's view of it."""

    name: str
    endpoint: str
    client: Any

    @property
    def url(self):
        return f"s3://{self.name}"

    @property
    def connection(self):
        """For `project.connect("aws_default", ...)`."""
        extra = {"endpoint_url": self.endpoint, "region_name": "us-east-1"}
        return {"conn_type": "aws", "login": "testing", "password": SECRET, "extra": extra}

    def write(self, key, content):
        self.client.put_object(Bucket=self.name, Key=key, Body=content)

    def read(self, key):
        return self.client.get_object(Bucket=self.name, Key=key)["Body"].read()

    def keys(self):
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=self.name)
        return [each["Key"] for page in pages for each in page.get("Contents", ())]


class S3Server:
    def __init__(self, port):
        from botocore.session import Session

        self.endpoint = f"http://127.0.0.1:{port}"
        self.client = Session().create_client(
            "s3", "us-east-1", endpoint_url=self.endpoint, aws_access_key_id="testing", aws_secret_access_key=SECRET
        )

    def bucket(self):
        name = f"test-{uuid.uuid4().hex}"
        self.client.create_bucket(Bucket=name)
        return S3Bucket(name, self.endpoint, self.client)


@contextmanager
def running_s3():
    port = free_port()
    with serving([standin("moto", "moto_server"), "-H", "127.0.0.1", "-p", port], port):
        yield S3Server(port)


@pytest.fixture(scope="session")
def minio_server(pytestconfig):
    def is_ready():
        with suppress(httpx.TransportError):
            return httpx.get(f"http://127.0.0.1:{port}/minio/health/cluster", trust_env=False).is_success

    port, services = free_port(), pytestconfig.getoption("services")
    settings = ["MINIO_ROOT_USER=testing", f"MINIO_ROOT_PASSWORD={SECRET}", "MINIO_BROWSER=off", "MINIO_UPDATE=off"]
    options = ["server", "data", "--address", f"127.0.0.1:{port}", "--certs-dir", "certs"]
    with serving(["env", *settings, *service(services, "minio"), *options], port):
        wait_until(is_ready, "MinIO")  # it tries its port out long before it serves
        yield S3Server(port)


@pytest.fixture(scope="session")
def s3_server():
    with running_s3() as server:
        yield server


@pytest.fixture
def s3_bucket(request):
    return request.getfixturevalue("minio_server" if request.config.getoption("services") else "s3_server").bucket()
