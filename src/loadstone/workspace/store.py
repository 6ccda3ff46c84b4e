"""The store: each run's manifests, staged rows, rejects and record."""

import json
import secrets
import stat
from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from loadstone import commands
from loadstone.connections import Connections
from loadstone.errors import Invalid
from loadstone.frozen import frozen
from loadstone.ledger import check_format
from loadstone.records import RECORD_FORMAT, RunRecord
from loadstone.spec import templates
from loadstone.spec.project import Project
from loadstone.storage import locate
from loadstone.storage.folder import Folder
from loadstone.storage.local import LocalFiles
from loadstone.workspace.assembly import recovered

_ID_TIME = "%Y%m%d-%H%M%S-%f"
_RECORD = "record.json"
_PARALLEL_READS = 10
_OF_THIS_FORMAT = b'{"format":%d,' % RECORD_FORMAT


def new_run_id() -> str:
    """Later runs sort later."""
    return f"{datetime.now(UTC):{_ID_TIME}}{secrets.token_hex(1)}"


def first_id_at(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):{_ID_TIME}}"


def _own_folder(project: Project, root: Path, pipeline: str) -> Path:
    """The store's root, unless that holds the project too, or is everybody's as /tmp is."""
    is_shared = project.root.is_relative_to(root.resolve()) or (root.exists() and root.stat().st_mode & stat.S_ISVTX)
    return root / pipeline if is_shared else root


@frozen
class Store:
    """One pipeline's part of the store."""

    pipeline: str
    folder: Folder

    @classmethod
    def of(cls, project: Project, pipeline: str, connections: Connections) -> "Store":
        settings = project.settings
        root = locate(templates.render(settings.store), project.root, connections, settings.store_connection)
        if isinstance(root.file_system, LocalFiles):
            private = _own_folder(project, project.root / root.path, pipeline)
            root = replace(root, file_system=replace(root.file_system, private=private))
        return cls(pipeline, Folder(root / pipeline))

    @property
    def runs(self) -> Folder:
        return self.folder / "runs"

    @property
    def of_airflow(self) -> Folder:
        """What the tasks of all pipelines share. It lies beside their folders."""
        location = self.folder.location
        return Folder(replace(location, path=f"{location.path.removesuffix(self.pipeline)}.airflow"))

    def save(self, record: RunRecord) -> None:
        (self.runs / record.id).write(_RECORD, record.packed())

    def find(self, run_id: str) -> RunRecord | None:
        text = (self.runs / run_id).read_bytes(_RECORD)
        if text is None:
            return None
        try:
            if not text.startswith(_OF_THIS_FORMAT):  # which spares thousands of records a second parse
                check_format(json.loads(text)["format"], RECORD_FORMAT, f"The record of run {run_id}")
            return RunRecord.model_validate_json(text)
        except (ValueError, LookupError, TypeError):  # as a power cut may leave it
            return recovered(self.pipeline, run_id, self.runs / run_id)

    def records(self) -> Iterator[RunRecord]:
        """The newest first."""
        return filter(None, map(self.find, reversed(self.runs.names())))

    def all_records(self, known: Mapping[str, RunRecord] | None = None) -> list[RunRecord]:
        """The newest first, with the `known` ones unread. From a bucket, several are asked for at once."""

        def find(run_id: str) -> RunRecord | None:
            return (known or {}).get(run_id) or self.find(run_id)

        if self.folder.local_path:
            return list(filter(None, map(find, reversed(self.runs.names()))))
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(_PARALLEL_READS) as pool:
            return list(filter(None, pool.map(find, reversed(self.runs.names()))))

    def record(self, run_id: str | None = None) -> RunRecord:
        """A run by its id or the end of it, or else the latest run."""
        if run_id and run_id.replace("-", "").isalnum() and (exact := self.find(run_id)):
            return exact.unpacked()
        ids = (each for each in reversed(self.runs.names()) if each.endswith(run_id or ""))
        if found := next(filter(None, map(self.find, ids)), None):
            return found.unpacked()
        if run_id:
            hint = f"`{commands.status(self.pipeline)}` lists the runs that are kept."
            raise Invalid(f"`{self.pipeline}` has no run {run_id}.", hint=hint)
        raise Invalid(f"`{self.pipeline}` has not run yet.", hint=f"Start it with `{commands.run(self.pipeline)}`.")

    def rejects(self, record: RunRecord, scratch: Path) -> list[Path]:
        """Local Parquet files with all of a run's rejects."""
        return [(self.runs / record.id).get(name, scratch) for name in record.reject_files]
