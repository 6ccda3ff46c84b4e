"""A mirror's `extract`: reads the ledger, then one snapshot, and stages for each table what its copy lacks."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from operator import attrgetter

from loadstone import hash_key
from loadstone.errors import Blocked, CannotConnect, Problem, counted, suggest
from loadstone.frozen import frozen
from loadstone.ledger.mirrored import Layout, Mirrored
from loadstone.ledger.origin import NOTHING_NEW
from loadstone.mirror.carrying import AS_TEXT
from loadstone.mirror.choosing import Chooser, Chosen
from loadstone.mirror.copies import filling, refresh_of, target_of
from loadstone.mirror.counting import Sizes, surveyed
from loadstone.mirror.manifest import ExtractedMirror, StagedCopy, Update
from loadstone.mirror.reading import Read, Reader
from loadstone.mirror.snapshot import OpenSession, Snapshot, is_taken, listed_snapshot
from loadstone.modes.base import Consent
from loadstone.ports.publishing import HeadStart, TargetState
from loadstone.ports.reading import Reading
from loadstone.records import SourceReport
from loadstone.rows import engine
from loadstone.sources.query.session import TEXT, session_on
from loadstone.spec.mirror import MIRROR, Mirror, names
from loadstone.spec.values import listed
from loadstone.workspace.manifests import Request, extract_step
from loadstone.workspace.run import Attempt, Run
from loadstone.workspace.workspace import Workspace

_MOST_NAMED = 10
_LOGIN = attrgetter("host", "port", "schema", "login")


@frozen
class Opened:
    """A snapshot, with the tables to copy and the state of their copies."""

    snapshot: Snapshot
    reader: type[Reader]
    tables: list[Chosen]
    own: dict[str, TargetState]
    """The pipeline's tables before the snapshot began. So whatever they hold is older than the snapshot."""
    sizes: Sizes


def extract_mirror(run: Run) -> ExtractedMirror:
    with run.step(extract_step(MIRROR), ExtractedMirror()) as attempt:
        (begun, request), mirror = attempt.begun(), run.job.pipeline.mirror
        assert mirror
        if mirror.hashes:
            hash_key.require(begun.hash_key)
        context = replace(attempt.context(request), warn=partial(attempt.warn, where=MIRROR))
        reading = Reading(MIRROR, run.job.project, context, attempt.scratch, meter=run.meter)
        _Extraction(attempt, mirror, request, reading).perform()
    return attempt.manifest


@contextmanager
def opened(workspace: Workspace, mirror: Mirror, reading: Reading) -> Iterator[Opened]:
    """Raises Blocked if a table cannot be copied."""
    warehouse, connections = workspace.warehouse, reading.run.connections
    reader: type[Reader] = Reader
    if is_postgres := _is_postgres(mirror, reading):
        from loadstone.mirror.postgres_reading import PostgresReader

        reader = PostgresReader
    stays_in_postgres = is_postgres and warehouse.traits.takes_copy_data
    # A pooler may have only one connection for the same login, and the two would wait for each other.
    logins = {_LOGIN(connections[it]) for it in (mirror.connection, workspace.job.pipeline.to) if stays_in_postgres}
    with surveyed(warehouse, in_background=len(logins) > 1) as (own, sizes), ExitStack() as stack:
        try:
            snapshot = stack.enter_context(snapshot_of(mirror, reading, workspace.open_session))
        except CannotConnect:  # a user may be limited to one connection, which the count then has
            if len(logins) < 2:
                raise
            sizes.result()
            snapshot = stack.enter_context(snapshot_of(mirror, reading, workspace.open_session))
        chooser = Chooser(workspace.job, mirror, warehouse.name_of, stays_in_postgres)
        tables = chooser.choose(snapshot, [*filter(None, map(_mirrored, own.values()))])
        if any(it.target not in own for it in tables):  # the warehouse is asked about those
            sizes.result()
        _refuse_own_source(workspace, reading, snapshot, tables, own)
        yield Opened(snapshot, reader, tables, own, sizes)


def _refuse_own_source(
    workspace: Workspace, reading: Reading, snapshot: Snapshot, tables: Sequence[Chosen], own: Collection[str]
) -> None:
    """In the source's own database, a copy could overwrite the very table that it is of."""
    job, connections = workspace.job, reading.run.connections
    assert job.pipeline.mirror
    sources = {str(it.table).lower() for it in tables}
    alike = [it.target for it in tables if it.target not in own and it.target.lower().replace('"', "") in sources]
    if not alike or connections[job.pipeline.to].kind != connections[job.pipeline.mirror.connection].kind:
        return
    if taken := [name for name, it in workspace.warehouse.survey(alike, heads_only=True).items() if it.exists]:
        with session_on(job.pipeline.to, reading) as session:
            is_same = session.database().is_same_as(snapshot.session.database())
        if is_same:
            message = f"The copy {taken[0]} would overwrite a table of the source, which is the same database."
            hint = "Give the mirror another `into`, or put that table under `except`."
            raise Blocked(message, hint=hint, where=job.where("mirror", "into"))


def snapshot_of(
    mirror: Mirror, reading: Reading, open_session: OpenSession = session_on
) -> AbstractContextManager[Snapshot]:
    if not _is_postgres(mirror, reading):
        return listed_snapshot(mirror, reading, open_session)
    from loadstone.mirror.postgres import postgres_snapshot

    return postgres_snapshot(mirror, reading)


def _is_postgres(mirror: Mirror, reading: Reading) -> bool:
    return reading.run.connections[mirror.connection].kind == "postgres"


def admitted(
    workspace: Workspace, found: Opened, consent: Consent, refreshed: Collection[str] = ()
) -> dict[str, TargetState]:
    """The state of each copy. Raises Blocked, before any row is read, if the pipeline may not load one."""
    new = [it.target for it in found.tables if it.target not in found.own]
    states = (workspace.warehouse.survey(new, heads_only=True) if new else {}) | found.own
    for it in found.tables:
        own = replace(consent, full_refresh=it.target in refreshed)
        target_of(workspace, it.name, it.target, it.rule, it.key).admit(states[it.target], own)
    return states


@frozen
class _Extraction:
    attempt: Attempt[ExtractedMirror]
    mirror: Mirror
    request: Request
    reading: Reading

    def perform(self) -> None:
        workspace, manifest = self.attempt.run.workspace, self.attempt.manifest
        with engine.session() as bench:
            with opened(workspace, self.mirror, self.reading) as found:
                refreshed = self._refreshed(found.tables)
                states = admitted(workspace, found, self.request.consent, refreshed)
                refreshed |= {it.target for it in found.tables if _has_another_mode(it, states[it.target])}
                mended = {it.target for it in found.tables if it.name in self.request.reads_whole}
                held = self._held(found, refreshed | mended)
                reader = found.reader(workspace.job, found.snapshot, self.reading, bench, workspace.warehouse, held)
                reader, sizes = reader.with_counts(found.tables), found.sizes.result()
                held = {name: it for name, it in held.items() if self._is_intact(found.own[name], sizes.get(name, 0))}
                reader = replace(reader, held=held)
                head_start, reads = self._head_start(found, states), {}
                for each in reader.read(found.tables):
                    reads[each.chosen.name] = each
                    if head_start:
                        _send(head_start, each)
                wholes = self._read_whole(reader, found, reads) if self.request.is_verifying else {}
            if head_start:
                head_start.wait()
            for chosen in found.tables:
                state, read = states[chosen.target], reads.get(chosen.name)
                is_held = state.exists or chosen.rule.mode or self.request.is_verifying
                before = _mirrored(state) if chosen.target in found.own and is_held else None
                size = before.rows if before and chosen.rule.mode else sizes.get(chosen.target, 0)
                revision = self._revision(found, chosen, state)
                copy = StagedCopy(target=chosen.target, rule=chosen.rule_name, revision=revision, size=size)
                if read:
                    copy.update = self._update(read, before, held.get(chosen.target), chosen.target in refreshed)
                    copy.update.forgets = copy.update.erases and _may_hold_clear(read, state)
                    copy.update.rebuilds = bool(chosen.rule.mode) and (chosen.target in mended or state.lost_its_rows)
                if whole := wholes.get(chosen.name):
                    is_staged = whole is read and copy.update and copy.update.rows
                    copy.whole = copy.update if is_staged else self._update(whole, before, None, False)
                count = read.rows.count if read else 0
                manifest.copies[chosen.name] = copy
                manifest.sources[chosen.name] = SourceReport(
                    read=count, accepted=count, skipped=None if read else NOTHING_NEW
                )
        manifest.warnings += self._gone(found)

    def _head_start(self, found: Opened, states: Mapping[str, TargetState]) -> HeadStart | None:
        """By which the warehouse fills a new copy while the next table is read.

        It locks all copies. If one exists already, the pipelines that use it would have to wait for the source.
        """
        run = self.attempt.run
        if run.until_loaded is None or self.request.dry_run or self.request.is_verifying:
            return None
        if any(states[it.target].exists for it in found.tables):
            return None
        warehouse, flows = run.workspace.warehouse, run.job.flows.values()
        tables = [*(it.target for it in found.tables), *(warehouse.name_of(it.table) for it in flows)]
        queries = [
            sql for it in flows for sql in (it.output.warehouse_sql, *(c.sql for c in it.output.checks.values()))
        ]
        return run.until_loaded.enter_context(warehouse.head_start(tables, [*filter(None, queries)]))

    def _read_whole(self, reader: Reader, found: Opened, reads: Mapping[str, Read]) -> dict[str, Read]:
        """All tables. Those that were not yet read whole keep the types that their copies have."""
        wholes = {name: it for name, it in reads.items() if it.is_whole}
        for read in replace(reader, held={}).read([it for it in found.tables if it.name not in wholes]):
            wholes[read.chosen.name] = replace(read, so_far=reader.held[read.chosen.target].layout.columns)
        return wholes

    def _revision(self, found: Opened, chosen: Chosen, state: TargetState) -> str | None:
        """A head that has become the pipeline's since the snapshot began is another run's, which may be the later."""
        head, job = state.entry.head, self.attempt.run.job
        is_own = head and head.owner == job.name and head.project in (None, job.project.settings.project)
        return None if head is None or (is_own and chosen.target not in found.own) else head.revision

    def _refreshed(self, tables: Sequence[Chosen]) -> set[str]:
        only = self.request.only
        for name in only:
            if not any(names(name, it.table.schema, it.table.name) for it in tables):
                hint = suggest(name, [it.name for it in tables])
                raise Blocked(f"--only names `{name}`, which is none of the mirror's tables.", hint=hint)
        named = (it for it in tables if not only or any(names(name, it.table.schema, it.table.name) for name in only))
        return {it.target for it in named} if self.request.full_refresh else set()

    def _held(self, found: Opened, refreshed: set[str]) -> dict[str, Mirrored]:
        """The copies that need only their changes, if they are intact."""
        return {
            target: before
            for target, state in found.own.items()
            if (before := _mirrored(state))
            and (self.request.is_verifying or (state.exists and not state.lost_its_rows and target not in refreshed))
        }

    def _is_intact(self, state: TargetState, size: int) -> bool:
        """Whether a copy has as many rows as its table had. Any other has been changed by hand.

        `verify` is to find such a change, and so asks of each copy only what its table has changed.
        """
        head = state.entry.head
        assert head
        assert head.mirrored
        return self.request.is_verifying or (head.size if head.versioning else size) == head.mirrored.rows

    def _update(self, read: Read, before: Mirrored | None, intact: Mirrored | None, is_refreshed: bool) -> Update:
        chosen, layout, keep = read.chosen, read.layout, self.attempt.keep
        now = Mirrored(
            source_schema=chosen.table.schema,
            source_table=chosen.table.name,
            layout=layout,
            rows=read.total,
            basis=read.basis,
            digest=read.digest,
            **read.position,
        )
        if intact and intact.digest == now.digest:
            return Update(mirrored=now)
        if chosen.rule.mode and before and not is_refreshed:
            self._refuse_clear_versions(chosen, before.layout, layout)
        is_relaid = not before or before.layout != layout
        self.attempt.manifest.warnings += _now_text(read, before) if is_relaid else ()
        return Update(
            mirrored=now,
            rows=read.rows.staged(layout.columns, keep),
            is_whole=read.is_whole,
            erases=is_refreshed or (not chosen.rule.mode and (is_relaid or not layout.key)),
            reshapes=is_relaid,
            other_keys=read.other_keys and read.other_keys.staged(layout.key_types, keep),
            absent_keys=read.absent_keys and read.absent_keys.staged(layout.key_types, keep),
        )

    def _refuse_clear_versions(self, chosen: Chosen, held: Layout, layout: Layout) -> None:
        """Earlier versions would keep what a rule now drops, and have other hashes or none."""
        unhashed = [it for it in held.hashed if it in chosen.columns and it not in layout.hashed]
        if edited := [*_kept_back_anew(chosen, held, layout), *unhashed]:
            job = self.attempt.run.job
            raise Blocked(
                f"The versions in {chosen.target} hold {listed(edited, 'and')} as it was before `drop`, `hash` or "
                f"{hash_key.HASH_KEY} changed.",
                hint=f"Take that back, or erase the versions with `{refresh_of(job.name, chosen.name)}`.",
                where=job.where("mirror", "rules", chosen.rule_name),
            )

    def _gone(self, found: Opened) -> Iterator[Problem]:
        present = {(it.table.schema, it.table.name) for it in found.tables}
        targets, gone = {it.target for it in found.tables}, []
        for target, state in found.own.items():
            if (before := _mirrored(state)) and state.exists and target not in targets:
                source = before.source_schema, before.source_table
                gone += [target] if source not in present and is_taken(self.mirror, *source) else []
        if gone:
            named = ", ".join(sorted(gone)[:_MOST_NAMED]) + (" and others" if gone[_MOST_NAMED:] else "")
            message = (
                f"`{self.mirror.connection}` no longer has {counted(len(gone), 'table')}, whose rows stay in {named}."
            )
            yield Problem(message, "Drop such a copy, or put its table under `except` to keep it.", MIRROR)


def _send(head_start: HeadStart, read: Read) -> None:
    if not read.chosen.rule.mode and (rows := read.rows.as_they_are()):
        head_start.send(filling(read.chosen.name, read.chosen.target, rows, read.layout))


def _mirrored(state: TargetState) -> Mirrored | None:
    return state.entry.head.mirrored if state.entry.head else None


def _has_another_mode(chosen: Chosen, state: TargetState) -> bool:
    """Short of a refresh, only a copy with no rows gets this far."""
    return bool(state.entry.head and bool(state.entry.head.versioning) != bool(chosen.rule.mode))


def _kept_back_anew(chosen: Chosen, held: Layout, layout: Layout) -> list[str]:
    """The columns that a copy holds, and that are now dropped, hashed for the first time, or under another key."""
    hidden = chosen.table.columns.keys() - set(chosen.columns)
    hidden |= {it for it in layout.hashed if held.hashed.get(it) != layout.hashed[it]}
    hidden |= {it + AS_TEXT for it in hidden} - chosen.table.columns.keys()
    return [it for it in held.columns if it in hidden]


def _may_hold_clear(read: Read, state: TargetState) -> bool:
    """Only the ledger's word shows that it does not. It tells nothing of others' rows."""
    head, rule = state.entry.head, read.chosen.rule
    if not (rule.drop or rule.hash) or not (state.has_rows or (head and head.versioning)):
        return False
    return not (head and head.mirrored) or bool(_kept_back_anew(read.chosen, head.mirrored.layout, read.layout))


def _now_text(read: Read, before: Mirrored | None) -> Iterator[Problem]:
    for name in read.rows.as_text(read.layout.columns):
        if not before or before.layout.columns.get(name) != TEXT:
            message = (
                f"`{name}` of {read.chosen.target} is text, as the column's own type cannot hold all its values there."
            )
            yield Problem(message, "Look for NaN, infinity, more than 38 digits, or a date that is none.", MIRROR)
