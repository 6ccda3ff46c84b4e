"""A mirror's runs in short: the tables that changed most, and a count of the others."""

from collections.abc import Sequence

from loadstone import commands
from loadstone.errors import Problem, counted
from loadstone.frozen import frozen
from loadstone.records import OutputReport, RunRecord, SourceReport, digest_of
from loadstone.workspace.workspace import Workspace

_MOST_TABLES = 15


@frozen
class Listing:
    """What is shown of a run's sources and outputs. That is all of them, unless it is a mirror's."""

    sources: dict[str, SourceReport]
    outputs: dict[str, OutputReport]
    rest: str = ""
    """A sentence that stands for the tables that are left out."""


def listing(record: RunRecord) -> Listing:
    if not record.is_mirror:
        return Listing(record.sources, record.outputs)
    copies = {name: it for name, it in record.outputs.items() if name in record.sources}
    changed = [name for name, it in copies.items() if it.status == "published"]
    changed.sort(key=lambda name: copies[name].inserted + copies[name].updated + copies[name].deleted, reverse=True)
    shown = {name: copies[name] for name in changed[:_MOST_TABLES]}
    shown |= {name: it for name, it in record.outputs.items() if name not in copies}
    return Listing({}, shown, summary(record, len(changed)) if record.sources or record.idle_copies else "")


def summary(record: RunRecord, changed: int) -> str:
    count = len(record.sources) + len(record.idle_copies)
    read = f"{counted(count, 'table')}, {counted(record.read, 'row')} read"
    if not (record.status.good or record.committed):
        return f"{read}."
    unlisted = f" ({changed - _MOST_TABLES:,} not listed)" if changed > _MOST_TABLES else ""
    return f"{read}: {changed:,} changed{unlisted}, {count - changed:,} unchanged."


def lag_of_copies(workspace: Workspace, records: Sequence[RunRecord]) -> tuple[Problem, RunRecord] | None:
    """If the warehouse lacks what a run has published: in words, and the last good run. The newest record is first."""
    good = [it for it in records if it.status.good and it.is_mirror]
    if not good:
        return None
    own = {digest_of(name): it for name, it in workspace.warehouse.survey_own().items()}
    last_written = {
        output.target_digest: record.started
        for record in reversed(good)
        for output in record.outputs.values()
        if output.status == "published"
    }
    latest, behind = good[0].unpacked(), []
    for output in (it for name, it in latest.outputs.items() if name in latest.sources):
        state, written = own.get(output.target_digest or ""), last_written.get(output.target_digest)
        head = state.entry.head if state and state.exists and not state.lost_its_rows else None
        behind += [output.target] if not head or (written and head.read_at < written) else []
    if not behind:
        return None
    which = f"The table {behind[0]} lacks" if len(behind) == 1 else f"{len(behind):,} tables, such as {behind[0]}, lack"
    message = f"{which} what the mirror has published, as after a restore or when a copy was emptied."
    return Problem(message, f"Bring it up to date with `{commands.run(latest.pipeline)}`."), good[0]
