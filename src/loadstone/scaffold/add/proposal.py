"""Proposes a contract for any source's parts, and tries it on all of them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from loadstone.contract import apply_contract
from loadstone.contract.spelling import OddYear
from loadstone.errors import Blocked, Problem, counted
from loadstone.frozen import frozen
from loadstone.hiding import HIDDEN
from loadstone.ports.reading import Part, Reading
from loadstone.ports.staged import Typed
from loadstone.records import SourceReport
from loadstone.rows import engine
from loadstone.rows.headers import header_key
from loadstone.scaffold.add.profile import Profile, Settle, profile
from loadstone.spec.columns import Column
from loadstone.spec.project import Project
from loadstone.spec.source import BaseSource
from loadstone.sqltext import literal, quote

_KEY_TYPES = ("integer", "text", "date", "timestamp", "timestamptz")
_KEY_ENDINGS = ("id", "key", "no", "number", "code", "sku", "uuid", "ref")


@frozen
class Summary:
    """What one column holds."""

    empty: int
    distinct: int
    least: Any
    greatest: Any


@dataclass
class Proposal:
    spec: BaseSource
    """The source, with its columns."""
    notes: dict[str, str]
    report: SourceReport
    summaries: dict[str, Summary]
    warnings: list[Problem] = field(default_factory=list)
    children: dict[str, "Proposal"] = field(default_factory=dict)
    """The lists inside its records, by the names of their tables."""

    def tables(self, name: str) -> dict[str, "Proposal"]:
        """Itself under that name, and all that are within it."""
        return {name: self} | {
            it: found for own, child in self.children.items() for it, found in child.tables(own).items()
        }

    @property
    def key(self) -> str | None:
        """A column that tells all rows apart: one that is named like a key, or else the first."""
        rows, columns = self.report.accepted, self.spec.columns
        unique = [
            name
            for name, each in self.summaries.items()
            if each.distinct == rows > 1 and name in columns and columns[name].type in _KEY_TYPES
        ]
        named = (name for name in unique if name.rpartition("_")[2] in _KEY_ENDINGS or name == next(iter(columns)))
        return next(named, None)


def propose(spec: BaseSource, parts: Sequence[Part], reading: Reading, settle: Settle) -> Proposal:
    """The `chunks` of each part are called several times. A column that rejects a value becomes text."""
    found = profile(reading.name, parts, reading.scratch, settle, spec.read_options)
    if not found.columns:
        raise Blocked("There are no columns to load.", hint="Give data with at least a header or one record.")
    found.columns |= {name: column for name, column in spec.added_columns.items() if name not in found.columns}
    while True:
        spec = spec.model_copy(update={"columns": found.columns})
        try:
            typed = apply_contract(spec, parts, reading)
        except OddYear as error:
            for doubt in error.doubts:
                name = doubt.column
                if doubt.or_text:
                    _make_text(found, name, f"{doubt.example} may be {doubt.or_text}")
                    continue
                choice = settle(doubt)
                setting = {doubt.option: int(choice) if choice.isdecimal() else choice}
                found.columns[name] = found.columns[name].model_copy(update=setting)
                found.notes[name] = f"{doubt.example} is {doubt.meanings[choice]}"
            continue
        failing = {each.column: each for each in typed.report.reasons[::-1] if each.column}
        failing = {name: group for name, group in failing.items() if found.columns[name].type != "text"}
        if not failing:
            break
        for name, group in failing.items():
            kind = found.columns[name].type
            _make_text(found, name, f"{kind} but for {counted(group.count, 'value')}: one {group.reason}")
    warnings = found.warnings + typed.warnings + _about_rejects(typed.report)
    _mark_personal(found, reading.project)
    spec = spec.model_copy(update={"columns": found.columns})
    return Proposal(spec, found.notes, typed.report, _summaries(typed, found.columns), warnings)


def _mark_personal(found: Profile, project: Project) -> None:
    """A header that another pipeline keeps private is likely to hold the same here."""
    marked = {
        header_key(column.from_ or name): job.name
        for job in (*project.jobs_that_say("personal"), *project.jobs_that_say("hash"))
        for source in job.pipeline.sources.values()
        for name, column in source.columns.items()
        if column.personal or column.hash
    }
    for name, column in found.columns.items():
        if other := marked.get(header_key(column.from_ or name)):
            found.columns[name] = column.model_copy(update={"personal": True})
            found.notes[name] = f"it is personal, as `{other}` keeps a column of that name private"


def _make_text(found: Profile, name: str, why: str) -> None:
    column, found.notes[name] = found.columns[name], why
    errors = [each for each in column.nulls if each.startswith(("#", "Err:"))]
    kept = column.model_dump(include={"from_", "default", "parse"})
    found.columns[name] = Column(**kept, nulls=errors, trim=found.trims.get(name, True))


def _about_rejects(report: SourceReport) -> list[Problem]:
    if not report.rejected:
        return []
    message = f"{counted(report.rejected, 'row')} cannot be read, and will block the run."
    rows = [each.model_dump(include={"file", "line", "column", "reason"}) for each in report.worst]
    return [Problem(message, "Fix them, or allow for them with `max_rejected`.", rows=rows)]


def _summaries(typed: Typed, columns: dict[str, Column]) -> dict[str, Summary]:
    rows = engine.parquet([typed.accepted] if typed.accepted else [])
    summaries = {}
    with engine.session() as session:
        for name in columns:
            column = quote(name)
            ends = f"cast(min({column}) as varchar), cast(max({column}) as varchar)"
            ends = f"{literal(HIDDEN)}, {literal(HIDDEN)}" if columns[name].personal else ends
            sql = f"select count(*) - count({column}), count(distinct {column}), {ends} from {rows}"
            summaries[name] = Summary(*session.execute(sql).fetchall()[0])
    return summaries
