"""Keeps one small DAG file in dags/ for each pipeline. This module imports no Airflow."""

import hashlib
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from loadstone.airflow_home.home import DAGS
from loadstone.errors import LoadstoneError, Problem
from loadstone.report.history import History
from loadstone.spec.project import Job, Project, contested_targets
from loadstone.storage.local import LocalFiles
from loadstone.workspace.workspace import Workspace, connections_of

_HEADER = "# Made by Loadstone ({}). Edit the pipeline instead: once this file is changed, it is yours to keep up.\n"


def sync(project: Project, jobs: Mapping[str, Job] | None = None) -> dict[str, Path]:
    """Write what is missing and remove what is left over. Gives each pipeline's DAG file.

    A broken pipeline gets a file too, in which Airflow then finds its problems. A hand-written file is never touched.
    `jobs` saves reading the sound pipelines again.
    """
    folder = project.root / DAGS
    folder.mkdir(exist_ok=True)
    texts = {path: path.read_text(encoding="utf-8", errors="replace") for path in folder.glob("*.py") if path.is_file()}
    generated = {path for path, text in texts.items() if text == _signed(text.partition("\n")[2])}
    files = {name: _place(folder, name, texts, generated) for name in project.pipeline_files()}
    jobs = _sound_jobs(project) if jobs is None else jobs
    refusals = _refusals(jobs, {name for name, path in files.items() if texts.get(path) == _dag_file(name)})
    for name, path in files.items():
        text = _refusal_file(refusals[name]) if name in refusals else _dag_file(name)
        if (path in generated or path not in texts) and texts.get(path) != text:
            LocalFiles(folder).write(path.name, text.encode())
    for path in generated - set(files.values()):
        path.unlink(missing_ok=True)
    return files


def _sound_jobs(project: Project) -> dict[str, Job]:
    jobs = {}
    for name in project.pipeline_files():
        with suppress(LoadstoneError, OSError):
            jobs[name] = project.job(name)
    return jobs


def _place(folder: Path, name: str, texts: Mapping[Path, str], generated: set[Path]) -> Path:
    """A hand-written file of the same name stands in if it makes the pipeline's DAG. Otherwise ours goes beside it."""
    path = folder / f"{name}.py"
    if path in generated or path not in texts:
        return path
    makes_the_dag = re.search(rf"""\bdag\(\s*["'][^"']*\b{re.escape(name)}(\.ya?ml)?["']""", texts[path])
    return path if makes_the_dag and "loadstone" in texts[path] else folder / f"{name}__loadstone.py"


def _refusals(jobs: Mapping[str, Job], running: set[str]) -> dict[str, list[Problem]]:
    """Of two pipelines on one table, the one that has been loading it goes on."""
    if not contested_targets(jobs.values()):
        return {}

    def claim(job: Job) -> tuple[bool, bool, float]:
        return not _has_loaded(job), job.name not in running, job.project.pipeline_files()[job.name].stat().st_mtime

    return contested_targets(sorted(jobs.values(), key=claim))


def _has_loaded(job: Job) -> bool:
    """Whether its last good run wrote the tables that it names now."""
    with suppress(LoadstoneError, OSError):
        store = Workspace(job, connections_of(job.project)).store
        if record := History.read(job, store).last_good:
            tables = [flow.table for flow in job.flows.values() if flow.output.loads_table]
            return all(any(output.is_for(table) for output in record.outputs.values()) for table in tables)
    return False


def _dag_file(name: str) -> str:
    return _signed(f'from loadstone.airflow import dag\n\npipeline = dag("{_escaped(name)}")\n')


def _refusal_file(problems: list[Problem]) -> str:
    message = _escaped("\n".join(map(str, problems)))
    return _signed(
        "# Airflow gets no DAG until this is fixed.\nfrom loadstone.airflow.import_errors import refuse\n\n"
        f'refuse("{message}")\n'
    )


def _escaped(text: str) -> str:
    return text.encode("unicode_escape").decode().replace('"', '\\"')


def _signed(body: str) -> str:
    return _HEADER.format(hashlib.sha256(body.encode()).hexdigest()[:8]) + body
