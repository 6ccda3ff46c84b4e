"""The image: Airflow's official one, with the very Loadstone that is running now."""

import base64
import csv
import hashlib
import io
import re
import sys
import zipfile
from importlib import metadata
from pathlib import Path

from loadstone.deploy.files import Writer

_FOLDER = "deploy/image"
_ALWAYS = {"aws"}
_WHEEL = "Wheel-Version: 1.0\nGenerator: loadstone\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
_NAMES_LOADSTONE = re.compile(r"\s*loadstone(?![\w.-])|.*[/=]loadstone(\.git|-\d|[@#\[\s]|/?$)", re.IGNORECASE)


def write_image(writer: Writer) -> None:
    installed, airflow = metadata.distribution("loadstone"), metadata.version("apache-airflow")
    wheel = f"loadstone-{installed.version}-py3-none-any.whl"
    writer.add_lines("deploy/.gitignore", {"*.whl": "*.whl"})
    for old in (writer.root / _FOLDER).glob("loadstone-*-py3-none-any.whl"):
        old.unlink()
    writer.write(f"{_FOLDER}/{wheel}", _wheel(installed))
    own = writer.root / "requirements.txt"
    lines = own.read_text(encoding="utf-8-sig").splitlines() if own.exists() else []
    writer.render(
        f"{_FOLDER}/requirements.txt",
        airflow=airflow,
        wheel=wheel,
        extras=_extras(installed),
        own=[line for line in lines if not _NAMES_LOADSTONE.match(line)],
    )
    for path in (writer.root / _FOLDER, *(writer.root / _FOLDER).iterdir()):
        path.chmod(0o755 if path.is_dir() else 0o644)  # the image's user reads them, whatever the umask here
    writer.render("Dockerfile", airflow=airflow, python=f"{sys.version_info.major}.{sys.version_info.minor}")
    writer.render(".dockerignore")


def _wheel(installed: metadata.Distribution) -> bytes:
    """Packed from the installed files, so it makes no difference where they came from. Equal files give equal bytes."""
    package, info = Path(__file__).parents[1], f"loadstone-{installed.version}.dist-info"
    paths = (path for path in sorted(package.rglob("*")) if path.is_file() and "__pycache__" not in path.parts)
    files = {path.relative_to(package.parent).as_posix(): path.read_bytes() for path in paths}
    for name in ("METADATA", "entry_points.txt", "licenses/LICENSE"):
        files[f"{info}/{name}"] = (installed.read_text(name) or "").encode()
    files[f"{info}/WHEEL"] = _WHEEL.encode()
    rows = [(name, f"sha256={_digest(content)}", len(content)) for name, content in files.items()]
    csv.writer(record := io.StringIO()).writerows([*rows, (f"{info}/RECORD", "", "")])
    files[f"{info}/RECORD"] = record.getvalue().encode()
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return packed.getvalue()


def _digest(content: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()


def _extras(installed: metadata.Distribution) -> list[str]:
    """Those that are installed here."""
    needs = re.findall(r"^([\w.-]+).*extra == ['\"](\w+)", "\n".join(installed.requires or ()), re.MULTILINE)
    lacking = {extra for package, extra in needs if not list(metadata.distributions(name=package))}
    return sorted({extra for _, extra in needs} - lacking | _ALWAYS)
