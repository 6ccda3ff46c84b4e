"""Fixtures that every test can use."""

import gc
import os
import time
from pathlib import Path

import pytest
from support.postgres import PostgresServer
from support.standins import OFFLINE

from loadstone import masking
from loadstone.testing.project import ScratchProject

pytest_plugins = [
    "support.api",
    "support.bigquery",
    "support.gcs",
    "support.redshift",
    "support.mariadb",
    "support.s3",
    "support.sftp",
]


def pytest_addoption(parser):
    about = "a folder with MySQL and MinIO in bin/, to use in place of MariaDB and moto's S3"
    parser.addoption("--services", type=lambda text: Path(text).resolve(), help=about)


def pytest_collection_finish():
    gc.freeze()  # every full collection would go through all that the test files have imported


@pytest.fixture(autouse=True)
def private_environment(monkeypatch):
    """Opening a project loads its .env, and a developer's own connections must never be used."""
    monkeypatch.setattr(masking, "_known", masking._Known())  # one test's password is a plain word in another
    before = dict(os.environ)
    for name in [name for name in before if name.startswith(("AIRFLOW", "LOADSTONE", "PG", "AWS_", "GOOGLE_"))]:
        del os.environ[name]
    os.environ.update(OFFLINE)
    yield
    os.environ.clear()
    os.environ.update(before)


@pytest.fixture
def skipped_sleep(monkeypatch):
    """The seconds of each sleep, which only moves the clock on."""
    slept, clock = [], time.monotonic
    monkeypatch.setattr(time, "sleep", slept.append)
    monkeypatch.setattr(time, "monotonic", lambda: clock() + sum(slept))
    return slept


@pytest.fixture(scope="session")
def postgres_server():
    with PostgresServer() as server:
        yield server


@pytest.fixture
def postgres_url(postgres_server):
    """An empty database of its own."""
    with postgres_server.database() as url:
        yield url


@pytest.fixture
def project(tmp_path_factory):
    """An empty project that loads into the embedded warehouse."""
    return ScratchProject(tmp_path_factory.mktemp("project"))


@pytest.fixture
def load(tmp_path_factory):
    """Puts a file through a contract, without a pipeline."""
    from support.contracts import Loader

    return Loader(tmp_path_factory.mktemp("data"))


@pytest.fixture
def deliveries_read(monkeypatch):
    """The ids of the deliveries that have come from a warehouse."""
    from loadstone.destinations.sql import ledger_table

    found, entry = [], ledger_table._entry

    def noting(target, items):
        found.extend(items.keys() - {ledger_table.HEAD})
        return entry(target, items)

    monkeypatch.setattr(ledger_table, "_entry", noting)
    return found


@pytest.fixture
def postgres_project(project, postgres_url):
    project.connect("warehouse", postgres_url)
    return project


@pytest.fixture(params=["project", "postgres_project"], ids=["duckdb", "postgres"])
def either_project(request):
    return request.getfixturevalue(request.param)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and not hasattr(report, "wasxfail") and os.environ.get("CI") == "true":
        report.outcome = "failed"
        report.longrepr = f"In CI a skip is a failure: {report.longrepr}"
    return report
