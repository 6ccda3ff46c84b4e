"""Finds a sender that has stopped. Its pipeline's runs may all be green, as they find nothing to load."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from itertools import pairwise

from loadstone.errors import Problem
from loadstone.frozen import frozen
from loadstone.report.days import Day
from loadstone.report.history import History, time_allowed
from loadstone.report.words import length_of
from loadstone.spec.path_names import labeller, sender_of
from loadstone.windows import Window, joined

_LONG_WEEKEND = timedelta(days=4)
_LEAST_WINDOWS_OF_A_SENDER = 3
"""A name in braces that came less often may be a batch's number, which never comes again."""


@frozen
class Silence:
    problem: Problem
    is_expected_by_user: bool
    """Whether `expect_every` has run out. Otherwise the pause is only longer than any before."""
    key: str
    """The same for as long as this silence lasts."""
    source: str


@dataclass
class _Sender:
    name: str
    windows: list[Window]
    """Those that had rows from it, oldest first."""
    at: datetime | None = None
    """When its latest rows were loaded."""
    unlisted: list[Window] = field(default_factory=list)
    """Earlier stretches with rows, whose windows were not all read from the ledger."""


def silences(history: History, days: Sequence[Day]) -> Iterator[Silence]:
    job = history.job
    for source, spec in job.pipeline.sources.items():
        looked = [day for day in days if source in day.arrived]
        if not looked or not (spec.expect_every or spec.path):
            continue
        for sender in _senders(history, source, looked):
            if not (sender.windows or spec.expect_every):
                continue
            since = sender.windows[-1].end if sender.windows else looked[0].window.start
            if lasted := _too_long(history, sender, looked[-1].window, since, spec.expect_every):
                last = f"Its last rows are those of {sender.windows[-1]}." if sender.windows else "It never had any."
                allowed = f", and `expect_every` is {length_of(spec.expect_every)}" if spec.expect_every else ""
                hint = "Ask its sender, and check where the source looks. If such a pause is normal, "
                hint += "raise `expect_every`." if spec.expect_every else "say so with `expect_every`."
                message = f"{sender.name} has brought no rows for {length_of(lasted)}{allowed}. {last}"
                where = job.where("sources", source)
                yield Silence(Problem(message, hint, where), bool(spec.expect_every), f"{sender.name} {since}", source)
                if sender.name == f"`{source}`":
                    break  # then all of its senders have stopped


def _too_long(
    history: History, sender: _Sender, checked: Window, since: datetime, expected: timedelta | None
) -> timedelta | None:
    """Counted in the windows that were run, and under `expect_every` by the clock too, as there may be no runs."""
    lasted = checked.end - since
    if not expected:
        pauses = [later.start - earlier.end for earlier, later in pairwise(joined([*sender.unlisted, *sender.windows]))]
        usual = max(_LONG_WEEKEND, 2 * max([*pauses, checked.end - checked.start]))
        return lasted if lasted > usual else None
    if lasted >= expected:
        return lasted
    waited = history.now - sender.at if sender.at else timedelta()
    until_next_run = checked.end - checked.start if history.job.pipeline.schedule else timedelta()
    return waited if waited > expected + until_next_run + (time_allowed(history.job) or timedelta()) else None


def _senders(history: History, source: str, days: Sequence[Day]) -> Iterator[_Sender]:
    """The source as a whole, and then each value of the names in braces in its path."""
    flows = history.job.flows
    came = [day for day in days if day.arrived[source].rows]
    # The store forgets old runs, and the ledger does not.
    earlier = {
        window
        for name, windows in history.held.brought.items()
        for window in (windows if source in flows[name].sources else ())
        if window.end <= days[0].window.start
    }
    windows = sorted({*earlier, *(day.window for day in came)})
    times = (it.arrived[source].at for it in came)
    until = max((it.end for it in earlier), default=None)
    unlisted = [
        Window(it.start, min(it.end, until))
        for name, stretches in history.held.with_rows.items()
        for it in stretches
        if source in flows[name].sources and until and it.start < until
    ]
    yield _Sender(f"`{source}`", windows, max(filter(None, times), default=None), unlisted)
    if not (spec := history.job.pipeline.sources[source]).path:
        return
    label, by_name = labeller(spec.address), defaultdict[str, list[Day]](list)
    for day in came:
        names = (label(file).names for file in day.arrived[source].files)
        for name in {*map(sender_of, names)} - {""}:
            by_name[name].append(day)
    for name, own in sorted(by_name.items()):
        if len(own) >= _LEAST_WINDOWS_OF_A_SENDER:
            yield _Sender(f"`{name}` of `{source}`", [day.window for day in own], own[-1].arrived[source].at)
