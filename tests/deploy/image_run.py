"""Builds the generated Dockerfile with buildah, and runs a pipeline in the result. `make image` runs it, as root.

The base is a stand-in for Airflow's image: Debian with the same user, folders and virtual environment, after the `main`
stage of https://github.com/apache/airflow/blob/main/Dockerfile. It has no entrypoint, and Debian's Python.
"""

import json
import os
import re
import shutil
import ssl
import subprocess
from importlib.metadata import version

import pytest
from support.programs import require
from support.standins import OFFLINE

from loadstone.testing.project import ScratchProject

pytestmark = pytest.mark.timeout(1800)

STAND_IN = """
FROM scratch
COPY debian /
ENV PATH=/home/airflow/.local/bin:/usr/sbin:/usr/bin VIRTUAL_ENV=/home/airflow/.local AIRFLOW_HOME=/opt/airflow
ENV LANG=C.UTF-8 SSL_CERT_FILE=/etc/ssl/host.pem PIP_CERT=/etc/ssl/host.pem
RUN useradd --uid 50000 --gid 0 --create-home airflow && install -d -o airflow -g 0 -m 775 /opt/airflow /home/airflow
USER 50000
RUN python3 -m venv $VIRTUAL_ENV && pip install --no-cache-dir uv && uv pip install --no-cache apache-airflow==%s
WORKDIR /opt/airflow
"""
PIPELINE = """
sources:
  sales: {file: "${FOLDER}/sales.csv", columns: {amount: decimal}}
outputs:
  total: {sql: select sum(amount) as total from sales}
"""
RUNNER = ["python", "-P", "-m", "loadstone.airflow.container"]
SERVICES_IMPORT = [
    "airflow.providers.amazon.aws.log.s3_task_handler",
    "airflow.providers.amazon.aws.secrets.secrets_manager",
    "airflow.providers.celery.executors.celery_executor",
    "airflow.providers.fab.auth_manager.fab_auth_manager",
    "s3fs",
]


class Buildah:
    """It keeps its images in one folder, and needs no daemon."""

    def __init__(self, folder):
        storage = ["--root", folder / "images", "--runroot", folder / "state", "--storage-driver", "vfs"]
        self.command = [require("buildah", "buildah"), *storage]

    def __call__(self, *arguments, code=0):
        return passes(*self.command, *arguments, code=code, env=os.environ | {"BUILDAH_ISOLATION": "chroot"})

    def container(self, folder, stage):
        self("build", "--pull-never", "--target", stage, "--tag", stage, folder)
        return self("from", "--pull-never", stage).stdout.strip()

    def run(self, container, *command, options=(), code=0):
        offline = [f"--env={name}={value}" for name, value in OFFLINE.items()]
        return self("run", *offline, *options, container, "--", *command, code=code)


def passes(*command, code=0, **options):
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert done.returncode == code, done.stdout[-4000:] + done.stderr[-4000:]
    return done


@pytest.fixture(scope="module")
def deployed(tmp_path_factory):
    project = ScratchProject(tmp_path_factory.mktemp("project"))
    project.pipeline(PIPELINE)
    project.write("loadstone.yaml", "project: image\n")
    project.write("data/sales.csv", "amount\n0.10\n0.20\n")
    project.write(".env", "FOLDER=data\n").chmod(0o600)
    project.call("deploy", "compose")
    return project


@pytest.fixture(scope="module")
def buildah(tmp_path_factory, deployed):
    if os.getuid():
        pytest.skip("debootstrap needs root")
    folder = tmp_path_factory.mktemp("buildah")
    buildah, base = Buildah(folder), folder / "base"
    base.mkdir()
    packages = ["--variant=minbase", "--include=python3-venv,ca-certificates"]
    passes(require("debootstrap", "debootstrap"), *packages, "bookworm", base / "debian")
    shutil.copy(ssl.get_default_verify_paths().cafile, base / "debian/etc/ssl/host.pem")  # for a proxy's certificate
    (base / "Dockerfile").write_text(STAND_IN % version("apache-airflow"))
    [name] = re.findall(r"^FROM (apache/\S+)", (deployed.root / "Dockerfile").read_text(), re.MULTILINE)
    buildah("build", "--tag", f"docker.io/{name}", base)
    yield buildah
    shutil.rmtree(folder)


def total_of(done):
    record = json.loads(done.stdout)
    return record["status"], record["outputs"]["total"]["preview"]


def test_the_image_for_fargate_holds_the_code_and_runs_it_on_airflow(buildah, deployed):
    container = buildah.container(deployed.root, "project")
    files = buildah.run(container, "find", ".", "-type", "f", "-not", "-regex", r".*\(ignore\|whl\)").stdout.split()
    assert sorted(files) == ["./dags/p.py", "./loadstone.yaml", "./pipelines/p.yaml"]
    buildah.run(container, "python", "-c", f"import {', '.join(SERVICES_IMPORT)}")
    options = ["--volume", f"{deployed.root}/data:/mnt:ro", "--env", "FOLDER=/mnt"]
    # The stack has a database and a bucket for what is written into the project's folder here.
    copy = "cp -r . /tmp/project && cd /tmp/project && loadstone run p --airflow --json"
    assert total_of(buildah.run(container, "sh", "-c", copy, options=options)) == ("published", [{"total": "0.30"}])


def test_the_image_for_compose_runs_a_mounted_project_as_its_owner(buildah, deployed):
    container = buildah.container(deployed.root, "runtime")

    def run(user, *command, code=0):
        options = ["--volume", f"{deployed.root}:/opt/project", "--user", f"{user}:0"]
        options += ["--env", "HOME=/home/airflow", "--env", "USER=default"]  # the real entrypoint gives any user these
        return buildah.run(container, *command, options=options, code=code)

    deployed.root.chmod(0o755)  # it is root's, as rootless Docker shows a user's folder
    assert "AIRFLOW_UID=0" in run(1234, *RUNNER, "sync", code=1).stderr
    run(0, *RUNNER, "sync")
    passes("chown", "--recursive", "1234", deployed.root)
    assert total_of(run(1234, "loadstone", "run", "p", "--airflow", "--json")) == ("published", [{"total": "0.30"}])
