"""bqemulator on loopback. It runs BigQuery's SQL on DuckDB, one job at a time."""

import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

from support.programs import free_port
from support.standins import serving, standin

_LAUNCHER = Path(__file__).parents[1] / "standins" / "bigquery_server.py"


@dataclass
class Dataset:
    """An empty dataset, with its owner's view of it."""

    name: str
    endpoint: str
    client: Any

    @property
    def connection(self):
        extra = {"is_anonymous": True, "project": "p", "api_endpoint": self.endpoint}
        return {"conn_type": "gcpbigquery", "schema": self.name, "extra": extra}

    def execute(self, sql):
        from google.cloud import bigquery

        config = bigquery.QueryJobConfig(default_dataset=f"p.{self.name}")
        return [tuple(row) for row in self.client.query(sql, config).result()]

    def tables(self):
        return sorted(table.table_id for table in self.client.list_tables(self.name))


@pytest.fixture(scope="session")
def bigquery_server():
    port = free_port()
    rest = ["--rest-host", "127.0.0.1", "--rest-port", port]
    grpc = ["--grpc-host", "127.0.0.1", "--grpc-port", free_port()]
    with serving([standin("bigquery", "python"), _LAUNCHER, "start", *rest, *grpc, "--project", "p"], port):
        yield f"http://127.0.0.1:{port}"


@pytest.fixture
def bigquery_dataset(bigquery_server):
    from google.auth.credentials import AnonymousCredentials
    from google.cloud import bigquery

    with bigquery.Client("p", AnonymousCredentials(), client_options={"api_endpoint": bigquery_server}) as client:
        name = f"test_{uuid.uuid4().hex}"
        client.create_dataset(name)
        yield Dataset(name, bigquery_server, client)
