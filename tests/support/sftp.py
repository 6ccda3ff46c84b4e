"""OpenSSH's sshd on loopback. It serves only SFTP, to the user who runs the tests, with a throwaway key."""

import getpass
import os
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

from support.programs import free_port, require
from support.standins import serving


def make_key(path, kind="ed25519", passphrase=""):
    """Gives the public half."""
    command = [require("ssh-keygen", "openssh-client"), "-q", "-t", kind, "-a", "1", "-N", passphrase, "-f", path]
    subprocess.run(command, check=True)
    return " ".join(Path(f"{path}.pub").read_text().split()[:2])


@dataclass
class SftpServer:
    port: int
    host_key: str
    folder: Path

    def connection(self, **extra):
        extra = {"host_key": self.host_key, "key_file": str(self.folder / "user"), **extra}
        fields = {"conn_type": "sftp", "host": "127.0.0.1", "port": self.port, "login": getpass.getuser()}
        return fields | {"extra": {name: value for name, value in extra.items() if value is not None}}

    def authorize(self, public_key):
        with (self.folder / "authorized").open("a") as keys:
            keys.write(public_key + "\n")


@dataclass
class SftpFolder:
    """An empty folder on the server, seen from the server's own side."""

    server: SftpServer
    path: Path

    @property
    def url(self):
        return f"sftp://127.0.0.1:{self.server.port}{self.path}"

    @property
    def connection(self):
        """For `project.connect("sftp_default", ...)`."""
        return self.server.connection()

    def write(self, key, content):
        (self.path / key).parent.mkdir(parents=True, exist_ok=True)
        (self.path / key).write_bytes(content)

    def read(self, key):
        return (self.path / key).read_bytes()

    def keys(self):
        return sorted(str(each.relative_to(self.path)) for each in self.path.rglob("*") if each.is_file())


def _with_password(folder, password):
    """The environment in which sshd finds the user's password in files of the test's, and not in the machine's."""
    wrapper = next(Path("/usr/lib").glob("*/libnss_wrapper.so"), None)
    if not wrapper:
        pytest.skip("nss_wrapper is missing: install it, on Debian with `apt-get install libnss-wrapper`")
    hashing = [require("openssl", "openssl"), "passwd", "-6", "-stdin"]
    hashed = subprocess.run(hashing, input=password, check=True, capture_output=True, text=True).stdout.strip()
    user = f"{getpass.getuser()}:{hashed}:{os.getuid()}:{os.getgid()}::{folder}:/bin/sh"
    (folder / "passwd").write_text(f"{user}\nsshd:*:65534:65534::/run/sshd:/bin/false\n")
    (folder / "shadow").touch()
    files = {"PASSWD": folder / "passwd", "SHADOW": folder / "shadow", "GROUP": "/etc/group"}
    return ["env", f"LD_PRELOAD={wrapper}", *(f"NSS_WRAPPER_{name}={file}" for name, file in files.items())]


@contextmanager
def running_sshd(folder, *, host_key="ed25519", password=None, **more_settings):
    sshd = require("sshd", "openssh-server")
    server = SftpServer(free_port(), make_key(folder / "host", host_key), folder)
    server.authorize(make_key(folder / "user"))
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)  # as root it will not start without this empty folder
    settings = {
        "ListenAddress": f"127.0.0.1:{server.port}",
        "HostKey": folder / "host",
        "AuthorizedKeysFile": folder / "authorized",
        "PidFile": "none",
        "StrictModes": "no",
        "PermitRootLogin": "yes",
        "PasswordAuthentication": "yes" if password else "no",
        "KbdInteractiveAuthentication": "no",
        "DisableForwarding": "yes",
        "Subsystem": "sftp internal-sftp",
        "ForceCommand": f"internal-sftp -d {folder}",
        **more_settings,
    }
    (folder / "config").write_text("".join(f"{name} {value}\n" for name, value in settings.items()))
    environment = _with_password(folder, password) if password else []
    with serving([*environment, sshd, "-D", "-e", "-f", folder / "config"], server.port):
        yield server


@pytest.fixture(scope="session")
def sftp_server(tmp_path_factory):
    with running_sshd(tmp_path_factory.mktemp("sshd")) as server:
        yield server


@pytest.fixture
def sftp_folder(sftp_server, tmp_path_factory):
    return SftpFolder(sftp_server, tmp_path_factory.mktemp("sftp"))
