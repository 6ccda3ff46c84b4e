"""How a pipeline stands: is its data right, and is it fresh? `status`, the page and the alerts only show this."""

from collections.abc import Callable, Sequence
from dataclasses import field
from datetime import datetime

from loadstone.connections import Connections
from loadstone.errors import Invalid, LoadstoneError, Problem
from loadstone.frozen import frozen
from loadstone.records import Status
from loadstone.report.chain import Chain
from loadstone.report.days import Day, days_of
from loadstone.report.findings import Finding, findings_of
from loadstone.report.history import History
from loadstone.report.silence import Silence, silences
from loadstone.report.unusual import mark_unusual
from loadstone.report.upstreams import findings_upstream
from loadstone.spec.project import Job
from loadstone.windows import Window
from loadstone.workspace.run import plainly
from loadstone.workspace.workspace import Workspace

TONES = ("bad", "warn", "running", "none", "good")
"""In the order that the page lists them."""


@frozen
class Newest:
    """The last window that brought rows."""

    window: Window
    loaded: datetime


@frozen
class State:
    word: str
    tone: str
    findings: list[Finding] = field(default_factory=list)
    """The worst first."""
    history: History | None = None
    """None if the pipeline is broken, or its store cannot be read."""
    days: list[Day] = field(default_factory=list)
    newest: Newest | None = None
    silences: list[Silence] = field(default_factory=list)

    @classmethod
    def read(
        cls,
        job: Job,
        connections: Connections,
        now: datetime | None = None,
        unreachable: dict[str, Problem] | None = None,
        may_see: Callable[[str], bool] = lambda name: True,
    ) -> "State":
        """It never raises: what cannot be read is a finding. `unreachable` is as for `History.with_ledger`."""

        def history_of(each: Job) -> History:
            return History.of(Workspace(each, connections), now, unreachable)

        try:
            history = history_of(job)
            chain = Chain(job, lambda each: history if each is job else history_of(each))
            return cls.of(history, list(findings_upstream(chain, history, may_see)))
        except Invalid as error:
            return cls.of_problems("broken", plainly(error).problems)
        except (OSError, ValueError, LoadstoneError) as error:
            causes = plainly(error).problems
            told = [Problem(f"Its runs cannot be read. {it.message}", it.hint, it.where) for it in causes]
            return cls.of_problems("unknown", told)

    @classmethod
    def of_problems(cls, word: str, problems: list[Problem]) -> "State":
        return cls(word, "bad", [Finding(word, "bad", problem) for problem in problems])

    @classmethod
    def of(cls, history: History, upstream: Sequence[Finding] = ()) -> "State":
        days = days_of(history)
        mark_unusual(days)
        silent = list(silences(history, days))
        findings = list(findings_of(history, days, silent, upstream))
        return cls(*_word(history, findings), findings, history, days, _newest(history, days), silent)


def _word(history: History, findings: list[Finding]) -> tuple[str, str]:
    if findings and findings[0].tone != "none":
        return findings[0].word, findings[0].tone
    if history.records and history.records[0].status is Status.RUNNING:
        return "running", "running"
    if not history.covered:
        return "never run", "none"
    # With no schedule, nothing says how old is too old.
    return "fresh" if history.job.pipeline.schedule else "published", "good"


def _newest(history: History, days: list[Day]) -> Newest | None:
    """A table that is only looked things up in, beside a source that brings news, does not make a day new."""
    sources = history.job.pipeline.sources
    telling = [name for name, it in sources.items() if not it.reach.is_whole] or list(sources)
    for day in reversed(days):
        if times := [it.at for name in telling if (it := day.arrived.get(name)) and it.at]:
            return Newest(day.window, max(times))
        if not sources and day.loads:
            return Newest(day.window, day.loads[0].finished or day.loads[0].started)
    brought = [(window, at) for windows in history.held.brought.values() for window, at in windows.items()]
    return Newest(*max(brought)) if brought else None
