"""The package works once it is installed, away from this checkout."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]
UV = Path(sys.executable).with_name("uv")


def call(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """What a clone would hold if the work at hand were committed."""
    folder = tmp_path_factory.mktemp("repository")
    shutil.copytree(CHECKOUT / "src", folder / "src")
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(CHECKOUT / name, folder)
    git = ("git", "-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false")
    for command in (["init"], ["add", "."], ["commit", "-m", "All"]):
        call(*git, *command, cwd=folder)
    return folder


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_the_example_runs_through_airflow(repository, tmp_path, origin):
    if origin == "wheel":
        call(UV, "build", "--python", sys.executable, "--out-dir", "dist", repository, cwd=tmp_path)
        [package] = tmp_path.glob("dist/*.whl")
    else:
        package = f"loadstone @ git+{repository.as_uri()}"
    call(UV, "venv", "--python", sys.executable, "env", cwd=tmp_path)
    call(UV, "pip", "install", "--python", "env", "--constraints", CHECKOUT / "constraints.txt", package, cwd=tmp_path)
    os.environ.pop("PYTHONPATH", None)
    loadstone, project = tmp_path / "env/bin/loadstone", tmp_path / "shop"
    call(loadstone, "init", project, "--example", "daily_sales", cwd=tmp_path)
    record = json.loads(call(loadstone, "run", "daily_sales", "--airflow", "--json", cwd=project))
    assert record["status"] == "published"
    assert record["sources"]["sales"]["rejected"] > 0
    assert json.loads(call(loadstone, "sql", "from daily_sales", "--json", cwd=project))
