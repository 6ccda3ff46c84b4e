"""What the contract gives to the steps after it."""

from pathlib import Path

from loadstone.errors import Problem
from loadstone.frozen import frozen
from loadstone.records import SourceReport


@frozen
class Evidence:
    """What some parts show about a question that is decided over all parts, such as how a column spells its dates."""

    shown: frozenset[str]
    relied_on: bool
    """Whether a part was read by what the others show, and so might be read otherwise among more parts."""


@frozen
class Typed:
    """A source's rows, sorted into accepted and rejected."""

    report: SourceReport
    """The counts, with one `PartReport` for each part, in order."""
    accepted: Path | None
    """Parquet, in the source's order: its columns, then PART and LINE. None only if no column is known."""
    rejects: Path | None
    """Parquet with the fields of `records.Reject`, with `record` as JSON text. None if there are none."""
    warnings: list[Problem]
    evidence: dict[str, Evidence]
    """Keyed by the question, such as "the spelling of `day`"."""
    headers: list[str]
    """If it has no `columns`: the `header_key` of each header that its files have."""

    def discard(self) -> None:
        for path in filter(None, (self.accepted, self.rejects)):
            path.unlink()
