"""gcp-storage-emulator on loopback. It ignores preconditions, and never pages a listing."""

import uuid
from dataclasses import dataclass
from urllib.parse import quote

import httpx
import pytest

from support.programs import free_port
from support.standins import serving, standin


@dataclass
class GcsBucket:
    """An empty bucket, with another client's view of it."""

    name: str
    endpoint: str
    client: httpx.Client

    @property
    def url(self):
        return f"gs://{self.name}"

    @property
    def connection(self):
        """For `project.connect("google_cloud_default", ...)`."""
        extra = {"is_anonymous": True, "project": "p", "gcs.endpoint": self.endpoint}
        return {"conn_type": "google_cloud_platform", "extra": extra}

    def write(self, key, content):
        sent = self.client.post(
            f"/upload/storage/v1/b/{self.name}/o",
            params={"uploadType": "media", "name": key},
            headers={"Content-Type": "application/octet-stream"},
            content=content,
        )
        sent.raise_for_status()

    def read(self, key):
        path = f"/download/storage/v1/b/{self.name}/o/{quote(key, safe='')}?alt=media"
        return self.client.get(path).raise_for_status().content

    def keys(self):
        listing = self.client.get(f"/storage/v1/b/{self.name}/o").raise_for_status().json()
        return sorted(each["name"] for each in listing.get("items", ()))


@pytest.fixture(scope="session")
def gcs_server():
    port = free_port()
    command = [standin("gcs", "gcp-storage-emulator"), "start", "-H", "127.0.0.1", "--port", port, "--in-memory"]
    with (
        serving(command, port),
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60) as client,
    ):
        yield client


@pytest.fixture
def gcs_bucket(gcs_server):
    name = f"test-{uuid.uuid4().hex}"
    gcs_server.post("/storage/v1/b", json={"name": name}).raise_for_status()
    return GcsBucket(name, str(gcs_server.base_url).rstrip("/"), gcs_server)
