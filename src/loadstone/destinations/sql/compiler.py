"""Turns one change into steps, and their answers into its effect, for `publisher`. Nothing here touches a database."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace

from loadstone.destinations.sql import steps
from loadstone.destinations.sql.dialect import Dialect, StatementError, Table
from loadstone.destinations.sql.statements import Statements
from loadstone.destinations.sql.steps import Answer, Answers, Step
from loadstone.errors import Blocked, Failed, Problem, counted
from loadstone.ports.publishing import Derive, Effect, Erase, Everything, Merge, Write
from loadstone.records import PREVIEW_ROWS
from loadstone.rows import checks
from loadstone.rows.staged import DELIVERY


@dataclass(frozen=True)
class Known:
    """What is known of a change's table just before the change."""

    table: Table
    stored: Mapping[str, str]
    """The types of its columns. It has none if it does not exist yet."""
    sql: Statements
    rebuilt_later: Collection[Table]
    """The tables whose rows are all replaced by later changes of the publication."""


@dataclass(frozen=True)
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


@dataclass(frozen=True)
class Program:
    """The steps of one change, and those among them whose answers make up its effect."""

    steps: list[Step]
    insert: Step
    delete: Step | None
    warnings: list[Problem] = field(default_factory=list)
    preview: Step | None = None
    checks: Checks | None = None

    def effect(self, answers: Answers) -> Effect:
        written = answers[self.insert]
        deleted, preview = (answers[step] if step else Answer() for step in (self.delete, self.preview))
        verdict = self.checks.verdict(answers) if self.checks else checks.Verdict([], [], [])
        return Effect(
            inserted=written.count,
            updated=written.updated,
            superseded=written.superseded,
            deleted=deleted.count,
            checks=verdict.reports,
            preview=preview.rows,
            warnings=[*self.warnings, *verdict.warnings],
        )


def compile_write(change: Write, known: Known, stage: str) -> Program:
    """`stage` is the name to stage the rows under. Raises Blocked if a column's type cannot change as it must."""
    sql, rows = known.sql, change.rows
    merge = change.merge if known.stored else None
    delete = _delete(known, change.erase)
    program = [*_define(change, known), *filter(None, [delete])]
    insert: Step
    if merge or sql.shape.convert:
        program += [steps.Stage(stage, rows), *_refuse_misfits(change, sql)]
        program += _refuse_repeated_keys(change, sql, merge) if merge and merge.verify_key else ()
        insert = steps.Upsert(sql, merge, rows) if merge else steps.Execute(sql.insert())
    else:
        insert = steps.Insert(known.table, rows, [*sql.shape.names.values()])
    return Program([*program, insert], insert, delete, _lost_columns(change, sql))


def compile_derive(change: Derive, known: Known, previous_count: int | None) -> Program:
    """The query's rows must be in the temporary table `known.sql.stage`. Raises Blocked as `compile_write` does."""
    sql = known.sql
    delete, insert = _delete(known, Everything()), steps.Execute(sql.insert())
    preview, checked = steps.Sample(f"select * from {sql.stage}", PREVIEW_ROWS), _checks(change, sql, previous_count)
    program = [
        *_define(change, known),
        *filter(None, [delete]),
        *_refuse_misfits(change, sql),
        insert,
        preview,
        steps.Execute(f"drop table {sql.stage}"),
        *checked.steps(),
    ]
    return Program(program, insert, delete, _lost_columns(change, sql), preview, checked)


def users_sql_failed(dialect: Dialect, what: str, where: str) -> steps.Explain:
    return lambda error: Failed(f"{what} failed in {dialect.title}: {error}", where=where)


def _define(change: Write | Derive, known: Known) -> Iterator[Step]:
    sql = known.sql
    if not known.stored:
        yield steps.CreateSchema(known.table.schema)
        yield steps.Define(sql.create(is_updated_later=isinstance(change, Write) and change.is_updated_later))
        return
    yield from map(steps.Define, sql.add_columns())
    for name in sql.shape.retype:
        yield from _retype(change, sql, name, known.stored[name])


def _retype(change: Write | Derive, sql: Statements, name: str, stored: str) -> list[Step]:
    found, wanted = f"`{name}` of {change.table} is {stored}", sql.shape.types[name]
    if not sql.can_retype(stored, wanted):
        message = f"{found}, and {sql.dialect.title} cannot make it {wanted} in a transaction."
        raise Blocked(message, hint=f"Drop that column and run again, or cast it to {stored} in the query.")

    def explain(error: StatementError) -> Blocked | None:
        hint = f"Change the column's type yourself, or cast it to {stored} in the query."
        return Blocked(f"{found}, and cannot become {wanted}: {error}", hint=hint) if error.is_misfit else None

    return [steps.Define(it, explain=explain) for it in sql.retype(name, keep_values=not change.reshape)]


def _delete(known: Known, erase: Erase | None) -> Step | None:
    return steps.Delete(known.sql.delete(erase), known.table, known.rebuilt_later) if erase and known.stored else None


def _refuse_misfits(change: Write | Derive, sql: Statements) -> list[Step]:
    return [step for source in sql.shape.convert for step in _refuse_misfits_in(source, change, sql)]


def _refuse_misfits_in(source: str, change: Write | Derive, sql: Statements) -> list[Step]:
    name = sql.shape.names[source]
    rebuild = ", or rebuild the table with --full-refresh" if name in sql.shape.own else ""
    hint = f"Cast it in the query, or change the column's type{rebuild}."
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

    find = steps.Find(sql.misfits(source), reads_only_sent_rows=isinstance(change, Write), explain=explain)
    return [find, steps.StopIf([find], refusal)]


def _refuse_repeated_keys(change: Write, sql: Statements, merge: Merge) -> list[Step]:
    find = steps.Find(sql.repeated_keys(merge))

    def refusal(answers: Answers) -> Blocked:
        found = answers[find]
        message = f"{change.table} has {counted(found.count, 'key')} on several rows, so it cannot be merged into."
        return Blocked(Problem(message, "Check `key`, or rebuild the table with --full-refresh.", rows=found.rows))

    return [find, steps.StopIf([find], refusal)]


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


def _lost_columns(change: Write | Derive, sql: Statements) -> list[Problem]:
    hint = f"Drop it from {change.table} if it is not needed."
    return [
        Problem(f"`{change.output}` no longer has the column `{name}`, so it is null in the new rows.", hint)
        for name in sorted(sql.shape.own.keys() - sql.shape.types.keys() - {DELIVERY})
    ]
