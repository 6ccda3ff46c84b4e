"""Who is told when a pipeline cannot run. It is remembered, since a broken file may no longer say."""

from collections.abc import Mapping
from contextlib import suppress

from pydantic import TypeAdapter

from loadstone.airflow_home.home import Home
from loadstone.errors import Invalid
from loadstone.spec.document import read_document
from loadstone.spec.notify import Notify, Recipient
from loadstone.spec.project import Job, Project
from loadstone.storage.local import LocalFiles

_FILE = "recipients.json"
_BY_PIPELINE = TypeAdapter(dict[str, list[Recipient]])


class Recipients:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._known: dict[str, list[Recipient]] = {}
        with suppress(OSError, ValueError):
            self._known = _BY_PIPELINE.validate_json((home.folder / _FILE).read_bytes())

    def learn(self, jobs: Mapping[str, Job]) -> bool:
        """Takes them from the pipelines that are sound. Whether any has changed."""
        files = self._home.project.pipeline_files()
        known = {name: each for name, each in self._known.items() if name in files}
        known |= {name: job.pipeline.notify.failure for name, job in jobs.items()}
        if known == self._known:
            return False
        self._known = known
        with suppress(OSError):
            LocalFiles(self._home.folder).write(_FILE, _BY_PIPELINE.dump_json(known, exclude_defaults=True))
        return True

    def of(self, name: str) -> list[Recipient]:
        """Those of its last sound version. For one that has had none, what can be read of it, or else the defaults."""
        if name in self._known:
            return self._known[name]
        with suppress(Invalid, OSError, LookupError, TypeError, ValueError):
            return Notify.model_validate(
                read_document(self._home.project.pipeline_files()[name], name).data["notify"]
            ).failure
        return self.defaults()

    def defaults(self) -> list[Recipient]:
        with suppress(Invalid, OSError):
            return Project(self._home.project.root).settings.defaults.notify.failure
        return []

    def everyone(self) -> list[Recipient]:
        return [*(each for recipients in self._known.values() for each in recipients), *self.defaults()]
