"""Reads one source, and types its rows under the contract."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from typing import Any, TypeVar

from loadstone import hash_key
from loadstone.contract import apply_contract
from loadstone.errors import Blocked, Refused
from loadstone.ledger.identity import Present, named_otherwise
from loadstone.ledger.origin import NOTHING_NEW
from loadstone.masking import mask
from loadstone.ports.reading import Part, Reading, Source, open_source
from loadstone.ports.staged import Typed
from loadstone.records import Copy, SourceReport
from loadstone.rows import engine
from loadstone.rows.relation import Relation, visible
from loadstone.rows.staged import LINE, PART
from loadstone.sources.files.spec import FileSource
from loadstone.spec.reach import Feed
from loadstone.spec.source import BaseSource
from loadstone.steps import bad_files
from loadstone.steps.empty_source import no_rows
from loadstone.steps.new_files import Choice, NewFiles
from loadstone.steps.old_deliveries import recognise_old_deliveries
from loadstone.steps.positions import starting_point
from loadstone.steps.set_aside import take_note
from loadstone.steps.stand_ins import refusing_rejects, stand_in_of
from loadstone.workspace.manifests import Extracted, Request, extract_step
from loadstone.workspace.run import Attempt, M, Run
from loadstone.workspace.set_aside import Notes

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
    opened, (_, request) = open_for(attempt, name), attempt.begun()
    parts = opened.source.parts()
    if name in request.files:
        parts = refusing_rejects(attempt.run.job, name, parts)
    if opened.spec.reach.delivers_files:
        files = new_files(attempt, opened, parts)
        choice, typed = _stage_new(files, opened)
        parts = [files.parts[path] for path in choice.wanted]
        report = keep(attempt, typed).report
        account_for(attempt, files, choice, report)
    else:
        report = stage(attempt, opened, parts).report
    if name in request.files:
        attempt.manifest.stand_in = stand_in_of(request, name, parts)
    report.since = opened.source.started_at()
    conclude(attempt, name, report)
    attempt.manifest.position = opened.source.bookmark()


def _stage_new(files: NewFiles, opened: Opened) -> tuple[Choice, Typed]:
    """Stages again, without them, only if some files turn out to be copies or are set aside."""
    spec, choice = opened.spec, files.choose()
    while True:
        wanted = choice.wanted
        parts = [files.parts[path] for path in wanted]
        try:
            typed = apply_contract(spec, parts, opened.reading)
        except Blocked as error:
            if (choice := files.reconsider(choice)).wanted != wanted:
                continue
            if not spec.sets_aside or not (bad := bad_files.unreadable(spec, parts, opened.reading, error)):
                raise
        else:
            if (choice := files.reconsider(choice)).wanted != wanted:
                typed.discard()
                continue
            bad = files.emptied(choice, typed.report) | (bad_files.faulty(spec, typed) if spec.sets_aside else {})
            if not bad:
                return choice, typed
            typed.discard()
        files.set_aside(bad)
        choice = files.choose()


def open_for(attempt: Attempt[M], name: str) -> Opened:
    (begun, request), run = attempt.begun(), attempt.run
    spec = source_spec(run, name, request)
    if spec.hashed_columns and hash_key.fingerprint() != begun.hash_key:
        hint = "Give all workers the same one, and start a new run."
        raise Refused(f"{hash_key.HASH_KEY} is not what it was when this run began.", hint=hint)
    earlier = run.store.record(request.redo).sources.get(name, SourceReport()) if request.redo else None
    since, bookmarks = starting_point(attempt, name, earlier)
    context = replace(attempt.context(request), warn=partial(attempt.warn, where=f"source {name}"))
    reading = Reading(name, run.job.project, context, attempt.scratch, since, bookmarks, request.adopt, run.meter)
    return Opened(spec, reading, open_source(spec, reading), earlier)


def new_files(attempt: Attempt[M], opened: Opened, parts: list[Part] | Present) -> NewFiles:
    """For an `only_new` source: from its parts, or from what an earlier step has found out about them."""
    (begun, request), run, name, spec = attempt.begun(), attempt.run, opened.reading.name, opened.spec
    if isinstance(parts, Present):
        return NewFiles(run, begun, request, name, spec, opened.earlier, parts, opened.source.parts)
    digests = {part.name: part.digest() for part in parts if part.digest}
    notes = Notes(run.store).of(name)
    gone = {note.digest: path for path, note in notes.items() if path not in digests}
    moved = {path: gone[digest] for path, digest in digests.items() if digest in gone and path not in notes}
    since = {path: note.since for path, note in notes.items()} | {new: notes[old].since for new, old in moved.items()}
    days = [name for name, column in spec.added_columns.items() if column.type == "date"]
    template = spec.own_path or ""
    earlier = named_otherwise(begun.entries_of(name, run.job).values(), template)
    present = Present(
        digests, template, days, datetime.now(UTC), waiting_since=since, waited_at=moved, named_otherwise=earlier
    )
    files = NewFiles(run, begun, request, name, spec, opened.earlier, present, lambda: parts)
    recognise_old_deliveries(files)
    return files


def account_for(attempt: Attempt[Extracted], files: NewFiles, choice: Choice, report: SourceReport) -> None:
    """Says of each file of an `only_new` source that the ledger does not have what has become of it."""
    attempt.manifest.intakes = choice.intakes
    for part in report.parts:
        part.digest = files.present.digests[part.name]
    report.copies = [Copy(name=mask(path), of=mask(of)) for path, of in sorted(choice.copies.items())]
    # A file may have been set aside before `on_bad_file` was taken out.
    notes = take_note(files, choice) if files.spec.sets_aside or files.present.waiting_since else []
    report.set_aside = [mask(note.path) for note in notes]
    attempt.manifest.warnings[:0] = [note.problem for note in notes if note.problem]


def conclude(attempt: Attempt[Extracted], name: str, report: SourceReport) -> None:
    """What follows once all parts are staged, in one step or in shares."""
    begun, request = attempt.begun()
    spec = source_spec(attempt.run, name, request)
    entries = begun.entries_of(name, attempt.run.job)
    has_rows = {it: entry.head.has_rows for it, entry in entries.items() if entry.head}
    for part in report.parts:
        part.name = part.name if spec.reach.delivers_files else mask(part.name)
    # A source that has been emptied must take its position back, or the rows that refill it would be passed over.
    heads = (entry.head for entry in entries.values())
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
    return keep(attempt, apply_contract(opened.spec, parts, opened.reading))


def keep(attempt: Attempt[E], typed: Typed) -> Typed:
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
