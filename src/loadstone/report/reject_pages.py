"""A run's rejects as the report gives them, without personal values: a page at a time, or as a download."""

from collections.abc import Iterator
from itertools import islice
from math import ceil

from loadstone import commands
from loadstone.connections import Connections
from loadstone.contract.personal import may_be_personal, without_personal
from loadstone.errors import Invalid
from loadstone.frozen import frozen
from loadstone.records import Reject, RunRecord
from loadstone.report.html import render_page
from loadstone.report.links import Links
from loadstone.report.rejects import Row, as_csv, rows_of
from loadstone.rows.engine import scratch_folder
from loadstone.spec.project import Project
from loadstone.spec.source import BaseSource
from loadstone.workspace.personal import source_to_read
from loadstone.workspace.store import Store
from loadstone.workspace.workspace import Workspace

_ROWS_PER_PAGE = 100


@frozen
class RejectPages:
    store: Store
    record: RunRecord
    sources: dict[str, BaseSource]

    @classmethod
    def of(cls, project: Project, connections: Connections, pipeline: str, run_id: str) -> "RejectPages":
        store = Store.of(project, pipeline, connections)
        record = store.record(run_id)
        try:
            job = project.job(pipeline)
            personal = Workspace(job, connections).personal
            sources = {name: source_to_read(job, personal, name) for name in job.pipeline.sources}
        except Invalid:
            sources = {}
        if any(it.rejected and name not in sources for name, it in record.sources.items()):
            message = "The pipeline is broken or lacks this run's source, so nothing says which values are personal."
            raise Invalid(message, hint=f"`{commands.rejects(pipeline, record.id, as_csv=True)}` gives the rejects.")
        return cls(store, record, sources)

    def render(self, page: int, links: Links) -> str:
        """Pages count from 1. One that does not exist gives the nearest."""
        pages = max(ceil(self.record.rejected / _ROWS_PER_PAGE), 1)
        page = min(max(page, 1), pages)
        skipped = (page - 1) * _ROWS_PER_PAGE
        with scratch_folder() as scratch:
            rows = [*islice(rows_of(self.store.rejects(self.record, scratch), skip=skipped), _ROWS_PER_PAGE)]
        return render_page(
            "rejects.html",
            record=self.record,
            rejects=[*map(self._shown, rows)],
            hides=any(map(self._hides, rows)),
            page=page,
            pages=pages,
            skipped=skipped,
            links=links,
            commands=commands,
        )

    def download(self) -> Iterator[bytes]:
        with scratch_folder() as scratch:
            yield from as_csv(self.store.rejects(self.record, scratch), self._shown)

    def _hides(self, row: Row) -> bool:
        return may_be_personal(row["record"], self.sources[row["source"]])

    def _shown(self, row: Row) -> Row:
        return dict(without_personal(Reject(**row), self.sources[row["source"]])) if self._hides(row) else row
