"""What tasks do when they may run on several machines."""

from typing import Any

from airflow.sdk.configuration import conf

from loadstone.airflow.tasks.task import Task
from loadstone.diagnostics.locality import on_one_disk
from loadstone.errors import Invalid, counted
from loadstone.report import terminal
from loadstone.spec import templates
from loadstone.spec.workers import max_shares, shared_folders
from loadstone.steps import extract as extract_step
from loadstone.steps import fan_out
from loadstone.steps.restart import is_outdated
from loadstone.workspace.manifests import Extracted, Manifest, split_step


def refuse_local_state(task: Task) -> None:
    executor = conf.get("core", "executor").partition(",")[0].strip()
    if task.operator.setup.request or executor.endswith("LocalExecutor"):
        return
    store = templates.render(task.job.project.settings.store)
    if problems := list(on_one_disk(task.job, task.connections, store, shared_folders())):
        raise Invalid(*problems)


def split(task: Task) -> list[str]:
    """Airflow makes one task for each item."""
    shares = fan_out.split(task.run, task.operator.subject, max_shares()).shares
    task.say(f"{counted(sum(map(len, shares)), 'file')} to read, in {counted(len(shares), 'share')}.")
    return [f"{files[0]} to {files[-1]}" if files else "no file" for files in shares]


def share(task: Task) -> dict[str, Any]:
    name = task.operator.subject
    if is_outdated(task.run, task.times_cleared) or not _is_split(task):
        task.say(f"A task was cleared since the files were split, so `extract_{name}` reads them all again.")
        return {}
    manifest = fan_out.read_share(task.run, name, task.instance.map_index)
    if manifest.unsettled:
        task.say(f"These files are left to `extract_{name}`: {manifest.unsettled}.")
        return {}
    task.say(f"{name}: {terminal.describe_source(manifest.sources[name])}")
    return manifest.sources[name].model_dump(include={"read", "accepted", "rejected", "filtered"})


def extract(task: Task) -> Extracted:
    name = task.operator.subject
    if f"split_{name}" not in task.operator.siblings() or not _is_split(task):
        return extract_step.extract(task.run, name)
    manifest, why = fan_out.gather(task.run, name)
    if why:
        task.say(f"This task has read all files itself: {why}. Declared columns with their spellings spare that.")
    return manifest


def _is_split(task: Task) -> bool:
    return task.run.manifest(split_step(task.operator.subject), Manifest) is not None
