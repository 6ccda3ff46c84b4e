"""A generated compose.yaml, run with no Docker: each service is a process, and its hosts and ports are loopback."""

import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
from dotenv import dotenv_values
from ruamel.yaml import YAML

from support.airflow import Api, private_environment
from support.mail import MailCatcher
from support.postgres import PostgresServer, execute
from support.programs import free_port, listens, require, wait_until

HOST = "127.0.0.1"
_VARIABLE = re.compile(r"\$\{(\w+):-([^${}]*)\}")


def read_compose(root):
    """As Compose reads it, with the defaults or the values of .env filled in."""
    values, text = dotenv_values(root / ".env"), (root / "compose.yaml").read_text().replace("$$", "\0")
    while _VARIABLE.search(text):
        text = _VARIABLE.sub(lambda found: values.get(found[1]) or found[2], text)
    assert "$" not in text, "a variable with no default would be empty"
    return YAML(typ="safe").load(text.replace("\0", "$"))


class ComposeProcesses:
    """Each worker gets a copy of the project, and a home and a temporary folder of its own."""

    def __init__(self, root, folder):
        self.root, self.folder = root, folder
        self.services = read_compose(root)["services"]
        self.secrets = dotenv_values(root / "deploy/secrets.env")
        self.processes, self._places = {}, {}
        self._ports = {"api": free_port(), "redis": free_port()}
        self.url = f"http://{HOST}:{self._ports['api']}"

    def __enter__(self):
        with ExitStack() as stack:
            self.postgres, self.mail = stack.enter_context(PostgresServer()), stack.enter_context(MailCatcher())
            stack.callback(lambda: [self.kill(name) for name in self.processes])
            self._start_all()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    @property
    def warehouse(self):
        return f"postgresql://warehouse:{self.secrets['LOADSTONE_WAREHOUSE_PASSWORD']}@{HOST}:{self.postgres.port}/warehouse"

    def family(self, name):
        with suppress(psutil.NoSuchProcess):
            parent = psutil.Process(self.processes[name].pid)
            return [parent, *parent.children(recursive=True)] if self.processes[name].poll() is None else []
        return []

    def kill(self, name):
        """As when its machine is lost."""
        family = self.family(name)
        for signal in (psutil.Process.suspend, psutil.Process.kill):
            for process in family:
                with suppress(psutil.NoSuchProcess):
                    signal(process)
        self.processes[name].wait()

    def sockets(self, name):
        found = []
        for process in self.family(name):
            with suppress(psutil.Error):
                found += process.net_connections("tcp")
        return found

    def is_healthy(self, name):
        kind, command = self.services[name.rstrip("0123456789")]["healthcheck"]["test"]
        assert kind == "CMD-SHELL"
        command = self._mapped(command, name).replace("$(hostname)", name)
        command = command.replace("redis-cli", f"redis-cli -h {HOST} -p {self._ports['redis']}")
        return self.execute(name, "sh", "-c", command).returncode == 0

    def execute(self, name, *command):
        """As `docker compose exec` does."""
        return subprocess.run(command, **self._places[name], capture_output=True, text=True, check=False)

    def log(self, name):
        return (self.folder / name / "log").read_text()

    def run_init(self):
        assert self._start("init").wait(500) == 0, self.log("init")

    def _start_all(self):
        require("curl", "curl")
        self._make_owner()
        if "redis" in self.services:
            require("redis-server", "redis-server")
            self.services["redis"]["command"][-1] += f" --bind {HOST} --port {self._ports['redis']}"
            self._start("redis")
        self.run_init()
        self._start("dag-files")
        self._start("api-server", "--host", HOST, "--port", str(self._ports["api"]))
        for name in ("dag-processor", "triggerer"):
            self._start(name)
        wait_until(lambda: listens(self._ports["api"]) or self.processes["api-server"].poll(), "the API server", 300)
        assert self.processes["api-server"].poll() is None, self.log("api-server")
        self._start("scheduler")
        for number in range(self.services["worker"]["deploy"]["replicas"] if "worker" in self.services else 0):
            self._start(f"worker{number}", "--celery-hostname", f"worker{number}")
        self.api = Api(self.url, "admin", self.secrets["LOADSTONE_ADMIN_PASSWORD"])

    def _make_owner(self):
        """What the postgres image does with its settings. As on RDS, the owner is no superuser."""
        user, password = self.services["postgres"]["environment"]["POSTGRES_USER"], "LOADSTONE_DATABASE_PASSWORD"
        assert f"POSTGRES_PASSWORD=${password} " in self.services["postgres"]["command"][-1]
        rules = f"host all postgres {HOST}/32 trust\nhost all all {HOST}/32 scram-sha-256\n"
        (self.postgres.folder / "pg_hba.conf").write_text(rules)
        role = f"create role {user} login createdb createrole password '{self.secrets[password]}'"
        for sql in (role, f"create database {user} owner {user}", "select pg_reload_conf()"):
            execute(self.postgres.url(), sql)

    def _start(self, name, *more):
        service, own = self.services[name.rstrip("0123456789")], self.folder / name
        (own / "tmp").mkdir(parents=True, exist_ok=True)
        if name.startswith("worker"):
            shutil.copytree(self.root, self._project(name))
        image = dict(re.findall(r"^ENV (\w+)=(.*)", (self.root / "Dockerfile").read_text(), re.MULTILINE))
        files = {key: value for file in service["env_file"] for key, value in dotenv_values(self.root / file).items()}
        settings = image | files | service.get("environment", {})
        environment = private_environment(
            **{key: self._mapped(value, name) for key, value in settings.items()},
            PATH=os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
            AIRFLOW_HOME=str(own),
            TMPDIR=str(own / "tmp"),
            AIRFLOW__CORE__HOSTNAME_CALLABLE="socket.gethostname",
            no_proxy=HOST,
        )
        environment = {key: value for key, value in environment.items() if not key.startswith("AWS_") or "META" in key}
        self._places[name] = {"cwd": own if name == "redis" else self._project(name), "env": environment}
        command = [*(self._mapped(each, name) for each in service["command"]), *more]
        with (own / "log").open("w") as log:
            self.processes[name] = subprocess.Popen(command, **self._places[name], stdout=log, stderr=log)
        return self.processes[name]

    def _project(self, name):
        return self.folder / name / "project" if name.startswith("worker") else self.root

    def _mapped(self, text, name):
        ports = {
            "postgres:5432": self.postgres.port,
            "redis:6379": self._ports["redis"],
            "mail:1025": self.mail.port,
            "api-server:8080": self._ports["api"],
            "localhost:8080": self._ports["api"],
        }
        for address, port in ports.items():
            text = text.replace(address, f"{HOST}:{port}")
        return text.replace("/opt/project", str(self._project(name)))
