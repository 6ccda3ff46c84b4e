"""Turns one change into steps, and their answers into its effect, for `publisher`. Nothing here touches a database."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from loadstone.destinations.sql import refusals, steps
from loadstone.destinations.sql.dialect import Dialect, StatementError
from loadstone.destinations.sql.known import Known
from loadstone.destinations.sql.statements import Statements
from loadstone.destinations.sql.steps import Answer, Answers, Keep, Step
from loadstone.errors import Blocked, Failed
from loadstone.frozen import frozen
from loadstone.ports.keyed_writes import Counted, Deleting
from loadstone.ports.publishing import Derive, Effect
from loadstone.ports.writes import Erase, Everything, Merge, Write
from loadstone.records import PREVIEW_ROWS
from loadstone.rows import checks


@frozen
class Checks:
    """The checks of a derived table, each with the step that looks for its bad rows."""

    change: Derive
    rules: list[checks.Rule]
    finds: Mapping[str, steps.Find]
    """By the rule's SQL."""

    def verdict(self, answers: Answers) -> checks.Verdict:
        found = {sql: (answers[step].count, answers[step].rows) for sql, step in self.finds.items()}
        return checks.judge(self.change.output, self.rules, found.__getitem__, self._where)

    def steps(self) -> list[Step]:
        blocking = [self.finds[rule.sql] for rule in self.rules if not rule.warn]
        return [*self.finds.values(), steps.StopIf(blocking, lambda answers: Blocked(*self.verdict(answers).failures))]

    def _where(self, check: str) -> str:
        return self.change.where("checks", check)


@frozen
class Tally:
    """A step whose count belongs to one of an effect's numbers, and has perhaps been counted in another."""

    step: Step
    adds_to: str | None
    takes_from: str | None = None
    figure: str | None = None
    """Which of a `Figures` it is, if that step counts for several."""

    def count(self, answers: Answers) -> int:
        answer = answers[self.step]
        return int(answer.rows[0][self.figure]) if self.figure else answer.count


@frozen
class Program:
    """The steps of one change, and those among them whose answers make up its effect."""

    steps: list[Step]
    insert: Step | None
    delete: Step | None
    preview: Step | None = None
    checks: Checks | None = None
    tallies: Sequence[Tally] = ()
    sizes: tuple[Step, Step] | None = None
    """The steps that count the table before and after the change."""
    touched: Keep | None = None
    """For a history: the step that finds the keys whose rows the later steps may change."""
    at_last: Sequence[Step] = ()
    """These follow all changes of the publication."""
    deletions: Statements | None = None
    """For a merge with `delete_when`: with the staged deletions as their stage."""
    share: int | None = None
    """Its own rows, if one statement inserts those of several changes. That is the `insert` of the first."""

    def effect(self, answers: Answers) -> Effect:
        written, deleted, preview = (answers[it] if it else Answer() for it in (self.insert, self.delete, self.preview))
        verdict = self.checks.verdict(answers) if self.checks else checks.Verdict([], [], [])
        effect = Effect(
            inserted=written.count if self.share is None else self.share,
            updated=written.updated,
            unchanged=written.unchanged,
            superseded=written.superseded,
            deleted=deleted.count,
            checks=verdict.reports,
            preview=preview.rows,
            warnings=verdict.warnings,
        )
        for tally in self.tallies:
            for name, sign in ((tally.adds_to, 1), (tally.takes_from, -1)):
                if name:
                    setattr(effect, name, getattr(effect, name) + sign * tally.count(answers))
        return effect


def compile_write(change: Write, known: Known, stage: str | None, once_staged: Sequence[Step] = ()) -> Program:
    """`stage` is the name to stage the rows under, unless they are staged already.

    Raises Blocked if a column's type cannot change as it must.
    """
    sql, rows = known.sql, change.rows
    merge = change.merge if known.stored else None
    delete, twins = erasing(known, change.erase, merge), refusals.twins(change, known)
    if not rows.columns:
        return Program([delete] if delete else [], None, delete)
    is_staged = bool(merge or sql.shape.convert or twins or once_staged)
    program = [*define(change, known)]
    program += [steps.Stage(stage, rows)] if stage and is_staged else ()
    program += [*refusals.misfits(change, sql), *once_staged]
    program += refusals.unsound_merge(change, sql, merge) if merge else ()
    program += refusals.unplaced_rows(change, known)
    insert: Step
    if merge:
        insert = steps.Upsert(known.table, sql, merge, rows, is_own=known.is_own)
    elif is_staged:
        insert = steps.Transfer(known.table, sql)
    else:
        insert = steps.Insert(known.table, rows, [*sql.shape.names.values()])
    program += [*filter(None, [delete]), *twins, insert, *keying(change, known)]
    return Program(program, insert, delete)


def compile_derive(change: Derive, known: Known, previous_count: int | None) -> Program:
    """The query's rows must be in the temporary table `known.sql.stage`. Raises Blocked as `compile_write` does."""
    sql = known.sql
    delete, insert = erasing(known, Everything(), None), steps.Transfer(known.table, sql)
    preview, checked = steps.Sample(f"select * from {sql.stage}", PREVIEW_ROWS), _checks(change, sql, previous_count)
    program = [
        *define(change, known),
        *filter(None, [delete]),
        *refusals.misfits(change, sql, were_sent=False),
        insert,
        preview,
        steps.Execute(f"drop table {sql.stage}"),
        *checked.steps(),
    ]
    return Program(program, insert, delete, preview, checked)


def guards(changes: Sequence[Write | Derive], programs: Sequence[Program]) -> Iterator[Step]:
    """They follow all changes, since a full refresh fills a table by several."""
    for change, program in zip(changes, programs, strict=True):
        yield from program.at_last
        if isinstance(change, Counted) and change.size_limit and program.sizes:
            yield steps.Guard(change.size_limit, program.sizes[0], [program.sizes[1]])
        if not (change.limit and program.delete):
            continue
        same = [it for other, it in zip(changes, programs, strict=True) if other.table == change.table]
        if isinstance(change, Write) and not change.reshape:
            deletions = change.deletions.count if isinstance(change, Deleting) and change.deletions else 0
            yield steps.Guard(change.limit, program.delete, [], change.rows.count + deletions)
        elif program.sizes and same[-1].sizes:
            yield steps.Guard(change.limit, program.sizes[0], [same[-1].sizes[1]])
        else:
            yield steps.Guard(change.limit, program.delete, [it.insert for it in same if it.insert])


def users_sql_failed(dialect: Dialect, what: str, where: str) -> steps.Explain:
    return lambda error: Failed(f"{what} failed in {dialect.title}: {error}", where=where)


def define(change: Write | Derive, known: Known) -> Iterator[Step]:
    sql = known.sql
    if not known.stored:
        yield steps.CreateSchema(known.table.schema)
        key = change.new_key.columns if isinstance(change, Write) and change.new_key else ()
        create = sql.create(is_updated_later=isinstance(change, Write) and change.is_updated_later, key=key)
        yield steps.Define(create, made=known.table)
        return
    if isinstance(change, Write) and change.new_key:
        yield from (steps.Define(it, known.table) for it in sql.drop_key())
    yield from (steps.Define(it, known.table) for it in sql.add_columns())
    for name in sql.shape.retype:
        yield from _retype(change, known, name)


def keying(change: Write, known: Known) -> Iterator[Step]:
    """It follows the rows, since an index is built much faster over those that are there."""
    if change.new_key and change.new_key.columns:
        yield from (steps.Define(it, known.table) for it in known.sql.add_key(change.new_key.columns))


def _retype(change: Write | Derive, known: Known, name: str) -> list[Step]:
    """No hint here advises a cast to the stored type: that would round the values in silence."""
    sql, stored = known.sql, known.stored[name]
    found, wanted = f"`{name}` of {change.table} is {stored}", sql.shape.types[name]
    if not sql.can_retype(stored, wanted):
        message = f"{found}, and {sql.dialect.title} cannot make it {wanted} in a transaction."
        by_hand = "Drop that column and run again" if change.reshape else f"Make it {wanted} yourself"
        raise Blocked(message, hint=f"{by_hand}, or give the output's column a new name.")

    def explain(error: StatementError) -> Blocked | None:
        hint = "If a view or an index is in the way, drop it, run again, and make it anew."
        return Blocked(f"{found}, and cannot become {wanted}: {error}", hint=hint) if error.is_misfit else None

    return [steps.Define(it, known.table, explain=explain) for it in sql.retype(name, keep_values=not change.reshape)]


def erasing(known: Known, erase: Erase | None, merge: Merge | None) -> Step | None:
    if not (erase and known.stored):
        return None
    sql, doomed = known.sql.delete(erase, merge), known.sql.erased(erase, merge)
    return steps.Delete(known.table, sql, doomed, known.rebuilt_later, is_plain=merge is None, is_own=known.is_own)


def _checks(change: Derive, sql: Statements, previous_count: int | None) -> Checks:
    dialect = sql.dialect
    subject = checks.Subject(
        change.output,
        change.window,
        None if change.reshape else previous_count,
        lambda it: dialect.quote(dialect.fold(it)),
        dialect.literal,
        dialect.as_instant,
    )
    rows = f"with {subject.quote(change.output)} as (select * from {sql.table})"
    rules = [replace(it, sql=f"{rows} select * from ({it.sql}) as c") for it in subject.rules(change.checks)]
    explain = users_sql_failed(dialect, f"A check of `{change.output}`", change.where("checks"))
    return Checks(change, rules, {rule.sql: steps.Find(rule.sql, explain=explain) for rule in rules})
