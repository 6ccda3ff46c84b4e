"""What `deploy compose` writes. No Docker engine reads it here."""

import os
import re
import stat
import subprocess
import sys
import zipfile
from importlib.metadata import version
from pathlib import Path

import pytest
from dotenv import dotenv_values
from support.celery_stack import read_compose
from support.standins import standin

import loadstone
from loadstone.testing.project import ScratchProject

READS = "sources:\n  rows: {file: '%s'}\noutputs:\n  %s: {sql: from rows}\n"
SERVICES = {"postgres", "mail", "init", "dag-files", "api-server", "scheduler", "dag-processor", "triggerer"}


@pytest.fixture(scope="module", params=[[], ["--celery"]], ids=["plain", "celery"])
def deployed(request, tmp_path_factory):
    project = ScratchProject(tmp_path_factory.mktemp("compose"))
    project.call("deploy", "compose", *request.param)
    project.has_celery = bool(request.param)
    return project


def secrets_of(project):
    return dotenv_values(project.root / "deploy/secrets.env")


def passes(root, *command):
    done = subprocess.run(command, cwd=root, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_it_fits_the_compose_schema(deployed):
    checker = standin("linters", "check-jsonschema")
    passes(deployed.root, checker, "--builtin-schema", "vendor.compose-spec", "compose.yaml")


def test_the_dockerfile_passes_a_linter(deployed):
    offline = ["--slow-checks", "off", "--no-config", "--context", ".", "--fail-level", "warning"]
    passes(deployed.root, standin("linters", "tally"), "lint", *offline, "Dockerfile")


def test_all_that_it_names_exists(deployed):
    compose = read_compose(deployed.root)
    services, dockerfile = compose["services"], (deployed.root / "Dockerfile").read_text()
    assert set(services) == SERVICES | ({"redis", "worker"} if deployed.has_celery else set())
    for name, service in services.items():
        assert "healthcheck" in service or name in ("init", "dag-files")
        assert "image" in service or f" AS {service['build']['target']}\n" in dockerfile
        for other, need in service.get("depends_on", {}).items():
            assert ("healthcheck" in services[other]) == (need["condition"] == "service_healthy")
        assert {each.partition(":")[0] for each in service.get("volumes", ())} <= {".", *compose["volumes"]}
        environment = dict(service.get("environment", {}))
        for file in service.get("env_file", ()):
            assert (deployed.root / file).is_file()
            environment |= dotenv_values(deployed.root / file)
        texts = " ".join([*environment.values(), *service.get("command", ()), str(service.get("healthcheck"))])
        assert set(re.findall(r"\$(\w+)", texts)) <= set(environment)
        assert set(re.findall(r"(?<![\w$-])([a-z][a-z-]+):\d{4}", texts)) <= {*services, "localhost"}


def test_ports_are_published_on_loopback_only(deployed):
    services = read_compose(deployed.root)["services"].values()
    published = sorted(port for service in services for port in service.get("ports", ()))
    assert published == ["127.0.0.1:5433:5432", "127.0.0.1:8025:8025", "127.0.0.1:8080:8080"]
    assert not any("network_mode" in service or "privileged" in service for service in services)


def test_secrets_are_new_private_and_in_one_ignored_file(deployed, project):
    project.call("deploy", "compose")
    values, file = set(secrets_of(deployed).values()), deployed.root / "deploy/secrets.env"
    assert len(values) == 7
    assert min(map(len, values)) >= 32
    assert values.isdisjoint(secrets_of(project).values())
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    for path in (each for each in deployed.root.rglob("*") if each.is_file() and each != file):
        assert not any(value.encode() in path.read_bytes() for value in values)
    passes(deployed.root, "git", "init", "--quiet")
    tracked = passes(deployed.root, "git", "ls-files", "--others", "--exclude-standard").split()
    assert "compose.yaml" in tracked
    assert "deploy/secrets.env" not in tracked


def test_only_code_enters_the_image(deployed):
    dockerfile = (deployed.root / "Dockerfile").read_text()
    taken = re.findall(r"^(?:COPY|ADD) (?:--\S+ )*(.+) \S+$", dockerfile, re.MULTILINE)
    taken += re.findall(r"source=([^,]+)", dockerfile)
    assert taken == ["pipelines", "dags", "loadstone.yam[l] deploy/image/*.whl", "deploy/image"]
    rules = (deployed.root / ".dockerignore").read_text().splitlines()[1:]
    assert rules[:5] == ["*", "!deploy/image", "!pipelines", "!dags", "!loadstone.yaml"]
    assert "**/.env" in rules[5:]
    assert re.findall(r"^USER (.*)", dockerfile, re.MULTILINE) == ["airflow"]


def test_the_wheel_installs_this_very_loadstone(project, tmp_path):
    project.call("deploy", "compose")
    [wheel] = project.root.glob("deploy/image/*.whl")
    assert f"file:///opt/image/{wheel.name}\n" in (wheel.parent / "requirements.txt").read_text()
    uv = Path(sys.executable).with_name("uv")
    passes(tmp_path, uv, "pip", "install", "--offline", "--no-deps", "--python", sys.executable, "--target", ".", wheel)
    assert (tmp_path / "bin/loadstone").exists()
    assert "[airflow.plugins]" in next(tmp_path.glob("*.dist-info/entry_points.txt")).read_text()
    for name in ("runner.py", "report/templates/page.html"):
        assert (tmp_path / "loadstone" / name).read_bytes() == (Path(loadstone.__file__).parent / name).read_bytes()
    assert not any(name.endswith(".pyc") for name in zipfile.ZipFile(wheel).namelist())


def test_the_image_gets_the_versions_that_are_tested(deployed):
    pins = dict(re.findall(r"^(\S+)==(\S+)$", (deployed.root / "deploy/image/requirements.txt").read_text(), re.M))
    assert {"apache-airflow", "apache-airflow-providers-celery", "celery"} <= set(pins)
    assert pins == {name: version(name) for name in pins}


def test_the_projects_requirements_come_along_without_another_loadstone(project):
    others = ["polars>=2", "loadstone-helpers", "git+https://example.com/loadstone/tools.git"]
    ours = [
        "Loadstone[aws] @ git+https://example.com/x.git",
        "git+https://example.com/a/loadstone.git@v1",
        "-e ../loadstone",
    ]
    project.write("requirements.txt", "\r\n".join([*ours, *others]))
    project.call("deploy", "compose")
    lines = (project.root / "deploy/image/requirements.txt").read_text().splitlines()
    assert [line for line in lines if line in ours + others] == others


def test_a_second_deploy_keeps_the_secrets_and_renews_its_own_files(project):
    project.call("deploy", "compose")
    before, compose = secrets_of(project), project.root / "compose.yaml"
    assert b"\r" not in compose.read_bytes()
    compose.write_bytes(compose.read_bytes().replace(b"\n", b"\r\n"))  # as Git checks it out on Windows
    assert "warning" not in project.call("deploy", "compose", "--celery")
    assert secrets_of(project) == before
    assert "worker" in read_compose(project.root)["services"]


def test_files_that_a_person_wrote_or_edited_stay(project):
    project.call("deploy", "compose")
    edited = (project.root / "compose.yaml").read_text().replace("postgres:17", "postgres:16")
    own = {"compose.yaml": edited, "Dockerfile": "FROM scratch\n", ".dockerignore": ""}
    for name, text in own.items():
        project.write(name, text)
    project.write("deploy/.gitignore", "notes")
    project.call("deploy", "compose", says=[f"{name}.new" for name in own])
    assert {name: (project.root / name).read_text() for name in own} == own
    assert (project.root / "deploy/.gitignore").read_text().split() == ["notes", "secrets.env", "*.whl"]


def test_the_store_is_kept_only_with_the_warehouse_that_it_describes(project):
    def store():
        return read_compose(project.root)["services"]["scheduler"]["environment"].get("LOADSTONE_STORE")

    project.call("deploy", "compose", says=["new, empty PostgreSQL"])
    assert store() == "/opt/project/.loadstone/compose-store"
    project.connect("warehouse", "postgresql://me@db.example.com/data")
    assert "new, empty" not in project.call("deploy", "compose")
    assert store() is None


def test_it_warns_of_what_a_container_cannot_reach(project, monkeypatch):
    project.pipeline(READS % ("data/*.csv", "a"), "inside")
    project.pipeline(READS % ("../elsewhere.csv", "b"), "outside")
    project.connect("warehouse", "postgresql://me@localhost/data")
    monkeypatch.setenv("AIRFLOW_CONN_SMTP_DEFAULT", "smtp://mail.example.com")
    says = ["outside.yaml:2", "host.docker.internal", "`smtp_default` is not in .env"]
    assert "inside.yaml" not in project.call("deploy", "compose", says=says)
    assert (project.root / "dags/inside.py").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="Docker Desktop lets any user write")
@pytest.mark.parametrize(
    ("context", "settings", "is_rootless"),
    [
        ("default", {}, False),
        ("rootless", {}, True),
        ("rootless", {"DOCKER_CONTEXT": "default"}, False),
        ("rootless", {"DOCKER_HOST": "unix:///var/run/docker.sock"}, False),
        ("default", {"DOCKER_HOST": "unix:///run/user/1000/docker.sock"}, True),
    ],
)
def test_containers_run_as_whom_they_see_as_the_owner(project, monkeypatch, context, settings, is_rootless):
    owner = os.getuid() or 1234
    os.chown(project.root, owner, -1)
    folder = project.write("docker/config.json", f'{{"currentContext": "{context}"}}').parent
    for name, value in {"DOCKER_CONFIG": str(folder), "DOCKER_HOST": "", "DOCKER_CONTEXT": "", **settings}.items():
        monkeypatch.setenv(name, value)
    project.call("deploy", "compose")
    assert read_compose(project.root)["services"]["scheduler"]["user"] == f"{0 if is_rootless else owner}:0"


def test_a_container_that_cannot_read_dotenv_names_the_user_who_can(project):
    project.write(".env", "A=b\n").chmod(0)
    project.root.chmod(0o755)
    start = "from loadstone.local_airflow.container.main import *; os.getuid() or os.setuid(1234); main('init')"
    done = subprocess.run([sys.executable, "-c", start], cwd=project.root, capture_output=True, text=True, check=False)
    assert (done.returncode, f"Put AIRFLOW_UID={os.getuid()} in .env" in done.stderr) == (1, True), done.stderr
