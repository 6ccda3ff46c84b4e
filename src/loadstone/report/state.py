"""How a pipeline stands, in a word and a sentence: is its data right, and is it fresh?"""

from dataclasses import dataclass, field
from itertools import chain, islice

from loadstone.errors import Problem, counted
from loadstone.records import RunRecord, Status
from loadstone.report.history import History
from loadstone.report.words import has_warnings, rerun_command
from loadstone.windows import Window

TONES = ("bad", "warn", "running", "none", "good")
"""In the order that the page lists them."""
_MOST_COUNTED = 1000
_NAMED_GAPS = 4


@dataclass(frozen=True)
class Finding:
    """Something that a person should know or do."""

    word: str
    tone: str
    problem: Problem
    run: RunRecord | None = None


@dataclass(frozen=True)
class State:
    word: str
    tone: str
    findings: list[Finding] = field(default_factory=list)
    """The worst first."""

    @classmethod
    def of_problems(cls, word: str, problems: list[Problem]) -> "State":
        return cls(word, "bad", [Finding(word, "bad", problem) for problem in problems])

    @classmethod
    def of(cls, history: History, standing: list[RunRecord], gaps: list[Window]) -> "State":
        unknown = history.ledger_problem and Finding("unknown", "bad", history.ledger_problem)
        stale = history.staleness and Finding("stale", "warn", history.staleness)
        aside = [Finding("set aside", "bad", problem) for problem in history.set_aside]
        bad = (_failure(history), _lateness(history), unknown, *aside)
        findings = [it for it in (*bad, _holes(history, gaps), _warning(standing), stale) if it]
        if findings:
            return cls(findings[0].word, findings[0].tone, findings)
        if history.records and history.records[0].status is Status.RUNNING:
            return cls("running", "running")
        if not history.covered:
            return cls("never run", "none")
        # With no schedule, nothing says how old is too old.
        return cls("fresh" if history.job.pipeline.schedule else "published", "good")


def _failure(history: History) -> Finding | None:
    """A good run of an old window, as in a backfill, does not make up for the newest one."""
    ended = [record for record in history.records if record.status is not Status.RUNNING]
    newest = max(ended, key=lambda record: record.window.end, default=None)
    record = next((it for it in (newest, *ended[:1]) if it and not it.status.good), None)
    if record is None:
        return None
    cause = record.problems[0] if record.problems else Problem("The run gave no cause.")
    hint = f"{cause.hint} Run it again with `{rerun_command(record)}`.".strip()
    return Finding(record.status.value, "bad", Problem(cause.message, hint, cause.where), record)


def _lateness(history: History) -> Finding | None:
    problem = history.lateness(history.due) if history.due and history.is_overdue else None
    return Finding("overdue", "bad", problem) if problem else None


def _holes(history: History, gaps: list[Window]) -> Finding | None:
    if not gaps or gaps == [history.due]:
        return None
    calendar = history.job.calendar
    count = sum(1 for _ in islice(chain.from_iterable(map(calendar.within, gaps)), _MOST_COUNTED + 1))
    amount = f"Over {_MOST_COUNTED:,} windows" if count > _MOST_COUNTED else counted(count, "window")
    first, last = calendar.holding(gaps[0].start), calendar.before(Window(gaps[-1].end, gaps[-1].end))
    named = ", ".join(map(_stretch, gaps[-_NAMED_GAPS:]))
    earlier = f", and {counted(len(gaps) - _NAMED_GAPS, 'earlier gap')}" if len(gaps) > _NAMED_GAPS else ""
    command = f"loadstone backfill {history.job.name} --from {first.id} --to {last.id} --missing"
    message = f"{amount} {'is' if count == 1 else 'are'} missing: {named}{earlier}."
    return Finding("gaps", "warn", Problem(message, f"Load what is missing with `{command}`."))


def _stretch(gap: Window) -> str:
    if gap.whole_days or len(gap.days) == 1:
        return str(gap)
    return f"{gap.local_start:%Y-%m-%d %H:%M} to {gap.local_end:%Y-%m-%d %H:%M %Z}"


def _warning(standing: list[RunRecord]) -> Finding | None:
    record = next((record for record in reversed(standing) if record.status.good), None)
    if record is None or not has_warnings(record):
        return None
    if record.rejected:
        hint = f"See them all with `loadstone rejects {record.pipeline} --run {record.id}`."
        return Finding("rejects", "warn", Problem(f"{counted(record.rejected, 'row')} rejected.", hint), record)
    others = [it for it in record.warnings if not any(it.message.startswith(name) for name in record.set_aside)]
    return Finding("warning", "warn", others[0], record) if others else None
