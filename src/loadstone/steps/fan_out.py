"""`extract` for a source of many files, in steps that can run on several machines.

    split -> read_share (per share) -> gather

`gather` leaves the manifest that `extract` would have left, so no later step knows the difference.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import pyarrow as pa
import pyarrow.parquet as pq

from loadstone.contract.rejects import Tally
from loadstone.errors import Blocked, Invalid, Problem, Refused
from loadstone.ports.reading import Part
from loadstone.records import SourceReport
from loadstone.steps.extract import choose_parts, conclude, open_for, read_whole, stage
from loadstone.workspace.manifests import Extracted, Shared, Split, extract_step, split_step
from loadstone.workspace.run import Attempt, Run

_LEAST_FILES = 4
"""Starting a task costs more than reading a few small files."""
_ELSEWHERE = Part("", lambda: iter(()))
"""Holds the place of a file in an earlier share, so that each row gets the index that its file has in the source."""


def split(run: Run, name: str, max_shares: int) -> Split:
    """Decides which files are read, and deals them out in their order. There is always at least one share."""
    with run.step(split_step(name), Split()) as attempt:
        parts, digests, attempt.manifest.intakes = choose_parts(attempt, open_for(attempt, name))
        names = [part.name for part in parts]
        count = max(1, min(max_shares, len(names) // _LEAST_FILES))
        bounds = [len(names) * index // count for index in range(count + 1)]
        attempt.manifest.shares = [names[start:end] for start, end in pairwise(bounds)]
        attempt.manifest.digests = {each: digests[each] for each in names if each in digests}
    return attempt.manifest


def read_share(run: Run, name: str, index: int) -> Shared:
    with run.step(_share_step(name, index), Shared()) as attempt:
        opened, plan = open_for(attempt, name), attempt.needs(split_step(name), Split)
        if index >= len(plan.shares):
            raise Refused(f"The files of `{name}` have been split anew.", hint="Run the steps after that again.")
        present = {part.name: part for part in opened.source.parts()}
        parts = [present[each] for each in plan.shares[index] if each in present and _is_as_split(present[each], plan)]
        before = sum(map(len, plan.shares[:index]))
        try:
            if len(parts) < len(plan.shares[index]):
                attempt.manifest.unsettled = "a file has changed or gone since they were split"
            else:
                typed = stage(attempt, opened, [*[_ELSEWHERE] * before, *parts])
                typed.report.parts = typed.report.parts[before:]
                attempt.manifest.sources[name], attempt.manifest.precedents = typed.report, typed.evidence
        except Blocked as error:  # the other files may show what these leave open
            attempt.manifest.unsettled = error.problems[0].message.rstrip(".")
    return attempt.manifest


def gather(run: Run, name: str) -> tuple[Extracted, str | None]:
    """Joins the shares. If they might differ from one reading of all files, it does that reading, and says why."""
    with run.step(extract_step(name), Extracted()) as attempt:
        attempt.begun()
        plan = attempt.needs(split_step(name), Split)
        shares = [_finished(attempt, _share_step(name, index)) for index in range(len(plan.shares))]
        if why := _unsettled(shares):
            read_whole(attempt, name)
        else:
            _join(attempt, name, plan, shares)
    return attempt.manifest, why


def _share_step(source: str, index: int) -> str:
    return f"share.{source}.{index}"


def _is_as_split(part: Part, plan: Split) -> bool:
    return part.name not in plan.digests or bool(part.digest and part.digest() == plan.digests[part.name])


def _finished(attempt: Attempt[Extracted], step: str) -> Shared:
    """A share has had its own retries, and its problems are the source's."""
    found = attempt.run.manifest(step, Shared)
    if found and found.exit_code:
        raise (Invalid if found.exit_code == Invalid.exit_code else Refused)(*found.problems)
    return attempt.needs(step, Shared)


def _unsettled(shares: Sequence[Shared]) -> str | None:
    for share in shares:
        if share.unsettled:
            return share.unsettled
        for question, precedent in share.precedents.items():
            everywhere = (other.precedents[question].shown for other in shares if question in other.precedents)
            if precedent.relied_on and precedent.shown != frozenset().union(*everywhere):
                return f"the shares differ about {question}"
    return None


def _join(attempt: Attempt[Extracted], name: str, plan: Split, shares: Sequence[Shared]) -> None:
    manifest, reports = attempt.manifest, [share.sources[name] for share in shares]
    manifest.at, manifest.intakes, manifest.warnings = plan.at, plan.intakes, _warnings(shares)
    manifest.reject_files = [file for share in shares for file in share.reject_files]
    if rows := [share.rows for share in shares if share.rows]:
        files = [file for each in rows for file in each.files]
        manifest.rows = rows[0].model_copy(update={"files": files, "count": sum(each.count for each in rows)})
    rejects = Tally()
    for file in manifest.reject_files:
        with pq.ParquetFile(attempt.fetch(file)) as opened:
            for batch in opened.iter_batches():
                rejects.tally(pa.Table.from_batches([batch]))
    report = SourceReport(
        read=sum(each.read for each in reports),
        accepted=sum(each.accepted for each in reports),
        rejected=rejects.count,
        filtered=sum(each.filtered for each in reports),
        parts=[part for each in reports for part in each.parts],
        reasons=rejects.reasons(),
        worst=rejects.worst(),
    )
    conclude(attempt, name, report, plan.digests)


def _warnings(shares: Sequence[Shared]) -> list[Problem]:
    """One that several shares give is told once."""
    warnings = [warning for share in shares for warning in share.warnings]
    counts = Counter(map(str, warnings))
    return [
        replace(each, where=f"{each.where}, in each of {counts[text]} shares") if counts[text] > 1 else each
        for text, each in {str(warning): warning for warning in warnings}.items()
    ]
