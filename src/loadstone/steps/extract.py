"""Reads one source, and types its rows under the contract."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, TypeVar

from loadstone import settings
from loadstone.contract import apply_contract
from loadstone.errors import Blocked
from loadstone.ledger import Entry, intake
from loadstone.ledger.intake import Intake
from loadstone.ledger.origin import NOTHING_NEW
from loadstone.masking import mask
from loadstone.modes.entries import lacks_windows
from loadstone.ports.reading import Part, Reading, Source, open_source
from loadstone.ports.staged import Typed
from loadstone.records import SourceReport
from loadstone.rows import engine
from loadstone.rows.relation import Relation, visible
from loadstone.rows.staged import LINE, PART
from loadstone.sources.files.spec import FileSource
from loadstone.spec.reach import Feed
from loadstone.spec.source import BaseSource
from loadstone.steps.empty_source import no_rows
from loadstone.steps.positions import starting_point
from loadstone.steps.stand_ins import refusing_rejects, stand_in_of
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
    if name in (request := attempt.begun()[1]).files:
        attempt.manifest.stand_in = stand_in_of(request, name, parts)
        parts = refusing_rejects(attempt.run.job, name, parts)
    report = stage(attempt, opened, parts).report
    report.since = opened.source.started_at()
    conclude(attempt, name, report, digests)
    attempt.manifest.position = opened.source.bookmark()


def open_for(attempt: Attempt[M], name: str) -> Opened:
    (_, request), run = attempt.begun(), attempt.run
    spec = source_spec(run, name, request)
    earlier = run.store.record(request.redo).sources.get(name, SourceReport()) if request.redo else None
    since, bookmarks = starting_point(attempt, name, earlier)
    reading = Reading(name, run.job.project, attempt.context(request), attempt.scratch, since, bookmarks, request.adopt)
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
    begun, request = attempt.begun()
    spec = source_spec(attempt.run, name, request)
    has_rows = {it: entry.head.has_rows for it, entry in _entries(attempt.run, name, begun).items() if entry.head}
    for part in report.parts:
        part.digest = digests.get(part.name)
        part.name = part.name if spec.reach.delivers_files else mask(part.name)
    # A source that has been emptied must take its position back, or the rows that refill it would be passed over.
    heads = (entry.head for entry in _entries(attempt.run, name, begun).values())
    has_fallen = not report.since and any(it and it.position and it.position.value for it in heads)
    is_emptying = has_fallen or (request.full_refresh and any(has_rows.values()))
    if not report.parts or (spec.feed is Feed.CURSOR and not report.read and not is_emptying):
        report.skipped = NOTHING_NEW if spec.feed.incremental else "there is no file"
    attempt.manifest.sources[name] = report
    if not (attempt.manifest.rows or report.skipped):
        attempt.manifest.rows = no_rows(attempt, name)
        flows = attempt.run.job.flows
        replaced = [it for it in has_rows if has_rows[it] and not flows[it].mode.keeps_earlier_rows]
        if replaced and spec.allow_empty and not attempt.manifest.rows:
            message = f"`{name}` has no rows and shows no columns, so `{replaced[0]}` cannot be built without its rows."
            raise Blocked(message, hint="Declare the source's `columns`.")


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


def _intakes(
    attempt: Attempt[M], source: str, spec: BaseSource, digests: dict[str, str], earlier: SourceReport | None
) -> dict[str, Intake]:
    (begun, request), run, now = attempt.begun(), attempt.run, datetime.now(UTC)

    def sought(entry: Entry, delivery: str) -> bool:
        in_window = entry.deliveries[delivery].window.overlaps(request.window)
        return source not in request.files and (in_window or not spec.reach.by_window)

    def take(output: str, entry: Entry) -> Intake:
        if earlier is not None:
            paths = {it.name if it.name in digests else settings.unmasked(it.name): it.digest for it in earlier.parts}
            return intake.take_again(entry, digests, paths, now)
        if request.stale:
            stale = (it for it in entry.stale(begun.recipes[output]) if it.window.overlaps(request.window))
            return Intake(arrivals=intake.take_unchanged(stale, digests))
        if not request.full_refresh or run.job.flows[output].output.file:
            new = intake.take_new(entry, digests, spec.changed_file_is, now)
            # A file that this run did not look for has not moved just because a copy of it is here.
            return Intake(arrivals=new.arrivals, moved={it: to for it, to in new.moved.items() if sought(entry, it)})
        # Where the path names the window, each window is refreshed with its own files.
        others = [it for it in entry.deliveries.values() if not it.window.overlaps(request.window)]
        taken = {each.digest for each in others} if spec.reach.by_window and not lacks_windows(entry) else set()
        return intake.take_all(entry, {path: digest for path, digest in digests.items() if digest not in taken}, now)

    def completed(output: str, entry: Entry) -> Intake:
        own = take(output, entry)
        along = intake.take_unchanged(run.job.flows[output].mode.read_along(entry, own), digests)
        return Intake(arrivals=[*own.arrivals, *along], moved=own.moved) if along else own

    return {output: completed(output, entry) for output, entry in _entries(run, source, begun).items()}
