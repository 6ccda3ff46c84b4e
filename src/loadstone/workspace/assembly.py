"""Puts a run's record together from the manifests of its steps, for `Run` and, if the record is damaged, `Store`."""

from collections.abc import Mapping
from datetime import datetime

from loadstone.masking import mask
from loadstone.records import Asked, RunRecord, SourceReport, Status
from loadstone.storage.folder import Folder
from loadstone.workspace.manifests import AHEAD, BEGIN, LOAD, SHARE, Begun, Manifest, Request, StagedAhead


def opened(pipeline: str, run_id: str, request: Request, started: datetime) -> RunRecord:
    asked = Asked.model_validate(request.model_dump(include=set(Asked.model_fields)))
    asked.files = {source: mask(file) for source, file in asked.files.items()}
    return RunRecord(
        pipeline=pipeline,
        id=run_id,
        window=request.window,
        started=started,
        dry_run=request.dry_run,
        asked=asked,
        airflow_run_id=request.airflow_run_id,
    )


def assembled(opening: RunRecord, found: Mapping[str, Manifest], now: datetime) -> RunRecord:
    """`found` has the steps that have ended, in their order."""
    failures = {step: each for step, each in found.items() if each.exit_code}
    # Bad data is the cause when the other steps trip over it too.
    failed_step = max(failures, key=lambda step: failures[step].exit_code, default=None)
    exit_code = failures[failed_step].exit_code if failed_step else 0
    outputs = {name: report for each in found.values() for name, report in each.outputs.items()}
    if exit_code:
        status = Status.of_failure(exit_code)
    elif LOAD in found:
        published = any(report.status == "published" for report in outputs.values())
        status = Status.PUBLISHED if published else Status.UNCHANGED
    else:
        status = Status.RUNNING
    problems = [it for each in failures.values() if each.exit_code == exit_code for it in each.problems]
    committed = any(each.committed for each in found.values())
    return opening.model_copy(
        update={
            "status": status,
            "exit_code": exit_code,
            "failed_step": failed_step,
            "finished": None if status is Status.RUNNING else now,
            "sources": {name: _as_shown(it) for each in found.values() for name, it in each.sources.items()},
            "outputs": outputs,
            "problems": [it for index, it in enumerate(problems) if it not in problems[:index]],
            "warnings": [warning for each in found.values() for warning in each.warnings],
            "reject_files": [name for each in found.values() for name in each.reject_files],
            "committed": opening.committed or committed,
            "committed_at": now if committed and not opening.committed else opening.committed_at,
        }
    )


def recovered(pipeline: str, run_id: str, folder: Folder) -> RunRecord | None:
    """None if the manifests are damaged too. A share of a source is left out, as its source's step sums it up."""
    steps = folder / "steps"
    names = [name for name in steps.names() if name.endswith(".json") and not name.startswith(SHARE)]
    try:
        ahead = folder.read(AHEAD, StagedAhead)
        texts = {name.removesuffix(".json"): text for name in names if (text := steps.read_bytes(name)) is not None}
        texts |= {step: text.encode() for step, text in (ahead.manifests if ahead else {}).items()}
        begun = Begun.model_validate_json(texts[BEGIN]) if BEGIN in texts else None
        found = {step: Manifest.model_validate_json(text) for step, text in texts.items()}
    except ValueError:
        return None
    if not (begun and begun.request):
        return None
    in_order = dict(sorted(found.items(), key=lambda step: step[1].at))
    ended = max(each.at for each in found.values())
    return assembled(opened(pipeline, run_id, begun.request, begun.at), in_order, ended)


def _as_shown(report: SourceReport) -> SourceReport:
    """A manifest keeps the paths of `only_new` files as the ledger has them, for the steps that follow."""
    return report.model_copy(update={"parts": [it.model_copy(update={"name": mask(it.name)}) for it in report.parts]})
