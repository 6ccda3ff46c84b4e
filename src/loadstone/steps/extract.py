"""Reads one source, and types its rows under the contract."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, TypeVar

from loadstone.contract import apply_contract
from loadstone.ledger import Entry, intake
from loadstone.ledger.intake import Intake
from loadstone.ledger.origin import NOTHING_NEW
from loadstone.masking import mask
from loadstone.ports.reading import Part, Reading, Source, open_source
from loadstone.ports.staged import Typed
from loadstone.records import Position, SourceReport
from loadstone.rows import engine
from loadstone.rows.relation import Relation, visible
from loadstone.rows.staged import LINE, PART
from loadstone.sources.files.spec import FileSource
from loadstone.spec.reach import Feed
from loadstone.spec.source import BaseSource
from loadstone.steps.empty_source import no_rows
from loadstone.workspace.manifests import Begun, Extracted, Request, extract_step
from loadstone.workspace.run import Attempt, M, Run

E = TypeVar("E", bound=Extracted)


@dataclass(frozen=True)
class Opened:
    spec: BaseSource
    reading: Reading
    source: Source[Any]
    earlier: SourceReport | None
    """What the run that is redone has read."""


def extract(run: Run, name: str) -> Extracted:
    with run.step(extract_step(name), Extracted()) as attempt:
        read_whole(attempt, name)
    return attempt.manifest


def read_whole(attempt: Attempt[Extracted], name: str) -> None:
    opened = open_for(attempt, name)
    parts, digests, attempt.manifest.intakes = choose_parts(attempt, opened)
    report = stage(attempt, opened, parts).report
    conclude(attempt, name, report, digests)
    report.since = opened.reading.since
    attempt.manifest.position = opened.source.position()


def open_for(attempt: Attempt[M], name: str) -> Opened:
    (begun, request), run = attempt.begun(), attempt.run
    spec = source_spec(run, name, request)
    earlier = run.store.record(request.redo).sources.get(name, SourceReport()) if request.redo else None
    since = _least_position(run, name, begun, request)
    if earlier and since and not (earlier.since and since.order < earlier.since.order):
        since = earlier.since  # only ever further back, or a table that lags would skip rows
    reading = Reading(name, run.job.project, attempt.context(request), attempt.scratch, since)
    return Opened(spec, reading, open_source(spec, reading), earlier)


def choose_parts(attempt: Attempt[M], opened: Opened) -> tuple[list[Part], dict[str, str], dict[str, Intake]]:
    """The parts to read. With `only_new`, also the digest of each file, and the files that each output needs."""
    parts = opened.source.parts()
    if not opened.spec.reach.delivers_files:
        return parts, {}, {}
    digests = {part.name: part.digest() for part in parts if part.digest}
    intakes = _intakes(attempt, opened.reading.name, opened.spec, digests, opened.earlier)
    wanted = {arrival.path for each in intakes.values() for arrival in each.arrivals}
    return [part for part in parts if part.name in wanted or not intakes], digests, intakes


def conclude(attempt: Attempt[Extracted], name: str, report: SourceReport, digests: Mapping[str, str]) -> None:
    """What follows once all parts are staged, in one step or in shares."""
    spec = source_spec(attempt.run, name, attempt.begun()[1])
    for part in report.parts:
        part.digest = digests.get(part.name)
        part.name = part.name if spec.path else mask(part.name)
    if not report.parts or (spec.feed is Feed.CURSOR and not report.read):
        report.skipped = NOTHING_NEW if spec.feed.incremental else "there is no file"
    attempt.manifest.sources[name] = report
    if not (attempt.manifest.rows or report.skipped):
        attempt.manifest.rows = no_rows(attempt, name)


def source_spec(run: Run, name: str, request: Request) -> BaseSource:
    """The source, or the file that `--source` puts in its place under the same contract."""
    spec = run.job.pipeline.sources[name]
    return FileSource.in_place_of(spec, request.files[name]) if name in request.files else spec


def stage(attempt: Attempt[E], opened: Opened, parts: Sequence[Part]) -> Typed:
    typed = apply_contract(opened.spec, parts, opened.reading)
    manifest = attempt.manifest
    manifest.warnings += typed.warnings
    if typed.accepted:
        with engine.session() as session:
            columns = visible(engine.columns_of(session, f"from {engine.parquet([typed.accepted])}"))
        files = [attempt.keep(typed.accepted)]
        manifest.rows = Relation(files=files, columns=columns, count=typed.report.accepted, hidden=[PART, LINE])
    if typed.rejects:
        manifest.reject_files = [attempt.keep(typed.rejects)]
    return typed


def _entries(run: Run, source: str, begun: Begun) -> dict[str, Entry]:
    """The ledger's entry for each published output that reads a source."""
    return {name: entry for name, entry in begun.ledger.items() if source in run.job.flows[name].sources}


def _least_position(run: Run, source: str, begun: Begun, request: Request) -> Position | None:
    """Tables can stand at different positions. All get the rows from the least one, as merging twice does no harm."""
    column = run.job.pipeline.sources[source].cursor_column
    if not column or request.full_refresh:
        return None
    held = [entry.head.position if entry.head else None for entry in _entries(run, source, begun).values()]
    usable = [position for position in held if position and position.column == column]
    return min(usable, key=lambda position: position.order) if usable and len(usable) == len(held) else None


def _intakes(
    attempt: Attempt[M], source: str, spec: BaseSource, digests: dict[str, str], earlier: SourceReport | None
) -> dict[str, Intake]:
    (begun, request), run, now = attempt.begun(), attempt.run, datetime.now(UTC)

    def sought(entry: Entry, delivery: str) -> bool:
        in_window = entry.deliveries[delivery].window.overlaps(request.window)
        return source not in request.files and (in_window or not spec.reach.by_window)

    def take(output: str, entry: Entry) -> Intake:
        if earlier is not None:
            return intake.take_again(entry, digests, {part.name: part.digest for part in earlier.parts}, now)
        if not request.full_refresh or run.job.flows[output].output.file:
            new = intake.take_new(entry, digests, spec.changed_file_is, now)
            # A file that this run did not look for has not moved just because a copy of it is here.
            return Intake(arrivals=new.arrivals, moved={it: to for it, to in new.moved.items() if sought(entry, it)})
        # Where the path names the window, each window is refreshed with its own files.
        others = [it for it in entry.deliveries.values() if not it.window.overlaps(request.window)]
        taken = {each.digest for each in others} if spec.reach.by_window else set()
        return intake.take_all(entry, {path: digest for path, digest in digests.items() if digest not in taken}, now)

    return {output: take(output, entry) for output, entry in _entries(run, source, begun).items()}
