"""PostgreSQL and moto, dressed as Redshift for runs in this process.

COPY from S3 is done here, by reading the manifest as Redshift's documentation describes. Statements that PostgreSQL
would take, but that Redshift lacks or that would end its transaction, fail the test.
"""

import io
import json
import re
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

import psycopg
import pyarrow.parquet as pq
import pytest

from support import postgres

_COPY = re.compile(r"copy (\w+) from '(s3://[^']+)' iam_role (?:default|'arn:[^']+') format as parquet manifest")
_NOT_IN_REDSHIFT = re.compile(
    r"^truncate|alter column|advisory|to_regclass|on commit|on conflict|savepoint|set local|jsonb|from stdin"
    r"|format_type|is_visible|is distinct from|generate_series",
    re.I,
)


@dataclass
class FakeRedshift:
    url: str
    bucket: Any
    statements: list[str] = field(default_factory=list)
    manifests: list[dict] = field(default_factory=list)

    def connection(self, **extra):
        parts = urlsplit(self.url)
        extra = {"s3_staging": f"{self.bucket.url}/staging", "sslmode": "disable", **extra}
        place = {"host": parts.hostname, "port": parts.port, "schema": parts.path[1:], "login": parts.username}
        return {"conn_type": "redshift", **place, "extra": extra}

    def execute(self, sql):
        return postgres.execute(self.url, sql)

    def copy(self, session, table, manifest_url):
        manifest = json.loads(self._read(manifest_url))
        self.manifests.append(manifest)
        with session.cursor().copy(f"copy {table} from stdin") as copy:
            for entry in manifest["entries"]:
                content = self._read(entry["url"])
                assert (entry["mandatory"], entry["meta"]["content_length"]) == (True, len(content))
                file = pq.ParquetFile(io.BytesIO(content))
                _check_decimals(file.schema)
                for row in file.read().to_pylist():
                    copy.write_row(list(row.values()))

    def _read(self, url):
        return self.bucket.read(url.removeprefix(f"{self.bucket.url}/"))


def _check_decimals(schema):
    """COPY answers other lengths with "invalid type length": https://github.com/G-Research/ParquetSharp/issues/252"""
    for column in schema:
        if column.logical_type.type == "DECIMAL":
            shortest = (10**column.precision - 1).bit_length() // 8 + 1
            assert (column.physical_type, column.length) == ("FIXED_LEN_BYTE_ARRAY", shortest), column


@pytest.fixture
def redshift(project, postgres_url, s3_bucket, monkeypatch):
    """The project's warehouse."""
    from loadstone.destinations import redshift as module

    fake, connect = FakeRedshift(postgres_url, s3_bucket), module.connect
    fake.execute(f"alter database {urlsplit(postgres_url).path[1:]} set standard_conforming_strings = off")

    def connect_to_fake(connection):
        session = connect(connection)

        def execute(sql):
            fake.statements.append(sql)
            assert not _NOT_IN_REDSHIFT.search(sql), sql
            if copy := _COPY.fullmatch(sql):
                fake.copy(session, *copy.groups())
                sql = "select"
            return psycopg.Connection.execute(session, sql)

        session.execute = execute
        return session

    monkeypatch.setattr(module, "connect", connect_to_fake)
    project.connect("aws_default", s3_bucket.connection)
    project.connect("warehouse", fake.connection())
    return fake
