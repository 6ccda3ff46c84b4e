"""Steps that look for what would make a change go wrong, and block it. For `compiler`."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from loadstone.destinations.sql import steps
from loadstone.destinations.sql.dialect import StatementError
from loadstone.destinations.sql.known import Known
from loadstone.destinations.sql.statements import Statements
from loadstone.destinations.sql.steps import Answers, Step
from loadstone.errors import Blocked, Problem, counted
from loadstone.ports.keyed_writes import Children, Doubt
from loadstone.ports.publishing import Derive
from loadstone.ports.writes import Between, Merge, RivalsMayReturn, TakenBack, Write


def _refuse(sql: str, message: Callable[[int], str], hint: str, kind: type[Blocked] = Blocked) -> list[Step]:
    """Blocks if the query has rows, and shows some. `message` is given their number."""
    return doubted(sql, lambda count: Problem(message(count), hint), kind)


def doubted(sql: str, doubt: Doubt, kind: type[Blocked] = Blocked) -> list[Step]:
    find = steps.Find(sql)
    return [find, steps.StopIf([find], lambda it: kind(replace(doubt(it[find].count), rows=it[find].rows)))]


def misfits(change: Write | Derive, sql: Statements, *, were_sent: bool = True) -> list[Step]:
    """`were_sent` tells whether the stage came from here, and was not built in the database."""
    return [step for source in sql.shape.convert for step in _refuse_misfits_in(source, change, sql, were_sent)]


def _refuse_misfits_in(source: str, change: Write | Derive, sql: Statements, were_sent: bool) -> list[Step]:
    name = sql.shape.names[source]
    refresh = change.refresh if isinstance(change, Write) else "--full-refresh"
    rebuild = f", or rebuild the table with {refresh}" if name in sql.shape.own else ""
    hint = f"Give the table's column a type that holds them{rebuild}. Cast them in the query only if they may change."
    if rebuild and isinstance(change, Write) and change.refills:
        hint = (
            "That type is from an earlier window of this refresh. "
            "Give the column one type that holds the values of all windows, in the source's `columns` or with a cast."
        )
    found = (
        f"`{source}` is {sql.staged_types[source]} in `{change.output}`, "
        f"but {sql.shape.types[name]} in the table {change.table}"
    )

    def explain(error: StatementError) -> Blocked | None:
        return Blocked(f"{found}, which cannot hold its values: {error}", hint=hint) if error.is_misfit else None

    def refusal(answers: Answers) -> Blocked:
        return Blocked(
            Problem(f"{found}, which would round, cut or respell its values.", hint, rows=answers[find].rows)
        )

    find = steps.Find(sql.misfits(source), reads_only_sent_rows=were_sent, explain=explain)
    return [find, steps.StopIf([find], refusal)]


def unsound_merge(change: Write, sql: Statements, merge: Merge) -> Iterator[Step]:
    table, rebuild = change.table, "rebuild the table with --full-refresh"
    for name in map(sql.source, merge.wins_by):
        if sql.is_text(sql.shape.types[sql.shape.names[name]]) and not sql.is_text(sql.staged_types[name]):
            message = f"`latest_by` names `{name}`, which is text in {table}, and so would not sort by its values."
            raise Blocked(message, hint=f"Make it {sql.staged_types[name]} there, or {rebuild}.")
    if merge.verify_key:
        yield from _refuse(
            sql.repeated_keys(merge),
            lambda count: f"{table} has {counted(count, 'key')} on several rows, so it cannot be merged into.",
            f"Check `key`, or {rebuild}.",
        )
    if merge.is_key_new:
        yield from _refuse(
            sql.lacking(merge.key),
            lambda count: (
                f"{table} has {counted(count, 'row')} with no value for the new `key`, which could be doubled."
            ),
            f"Check `key`, or {rebuild}.",
        )
    if merge.may_be_respelt:
        yield from respelt(change, sql, merge)
    if merge.spacing:
        yield from _refuse(
            sql.maybe_stored_trimmed(merge),
            lambda count: (
                f"{table} may hold {counted(count, 'new key')} already, from when the source's text was trimmed."
            ),
            f"To go on trimming, declare the source's `columns`, without `trim: false`. Otherwise {rebuild}.",
        )
    yield from new_beside_respelt(sql, merge)
    if isinstance(change.erase, TakenBack) and change.erase.rivals:
        yield from _refuse(
            sql.doubtful(change.erase, merge),
            lambda count: (
                f"What is loaded again takes back {counted(count, 'row')} that it had merged into {table}. "
                "Another delivery's older version may have to return in their place."
            ),
            f"If the sources still have all deliveries, {rebuild}. Otherwise delete these rows yourself.",
            RivalsMayReturn if change.erase.rivals.can_be_reopened else Blocked,
        )
    if isinstance(change.erase, TakenBack) and change.erase.may_have_moved:
        yield from _refuse(
            sql.erased(change.erase, merge, merge.key),
            lambda count: (
                f"This window no longer gives {counted(count, 'row')} that it had merged into {table}. "
                "They may have changed since, and so belong to a later window."
            ),
            "Run this again once the later windows are loaded. "
            "If the edit is meant to drop them, or gives them other keys, use --allow-shrink.",
        )


def respelt(change: Write, sql: Statements, merge: Merge) -> list[Step]:
    return _refuse(
        sql.maybe_respelt(merge),
        lambda count: (
            f"The pipeline now makes the key otherwise, and {counted(count, 'key')} of {change.table} no longer come "
            "while new ones do. They may be the same rows, which would be doubled."
        ),
        "Take the edit back, or rebuild the table with --full-refresh. If they are other rows, use --allow-repeats.",
    )


def new_beside_respelt(sql: Statements, merge: Merge) -> list[Step]:
    if not (found := merge.respelling):
        return []
    return doubted(sql.new_keys(merge, only_lookalikes=found.only_lookalikes), found.doubt)


def parentless(change: Children, sql: Statements) -> list[Step]:
    return _refuse(
        sql.lacking(change.parent_key),
        lambda count: (
            f"{change.table} has {counted(count, 'row')} with no value for `parent_key`, which would be lost."
        ),
        "Rebuild the table with --full-refresh. If the column was renamed, rename it in the table too.",
    )


def twins(change: Write, known: Known) -> list[Step]:
    """Compares the columns that the table had before Loadstone added any."""
    shape = known.sql.shape
    shared = [name for name in (change.twins.columns if change.twins else ()) if shape.names[name] in known.stored]
    if not (change.twins and shared):
        return []
    compared = [name for name in shared if shape.names[name] not in shape.own] or shared
    return _refuse(
        known.sql.twins(compared, change.twins.known_deliveries),
        lambda count: (
            f"{change.table} had {counted(count, 'row')} of this load before it was adopted, which would be doubled."
        ),
        "Leave out the files or windows that it has already, or rebuild it with --adopt --full-refresh. "
        "If these rows really are new, use --allow-repeats.",
    )


def unplaced_rows(change: Write, known: Known) -> list[Step]:
    erase, sql = change.erase, known.sql
    if not (isinstance(erase, Between) and erase.verify_column and known.stored):
        return []
    if sql.shape.names[sql.source(erase.column)] not in sql.shape.own:
        return []
    return _refuse(
        sql.lacking([erase.column]),
        lambda count: f"{change.table} has {counted(count, 'row')} with no `{erase.column}`, which could be doubled.",
        "Rebuild the table with --full-refresh. If the column was renamed, rename it in the table too.",
    )
