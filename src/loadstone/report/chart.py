"""Rows read, published and rejected, as a bar for each window."""

from dataclasses import dataclass
from math import ceil

from loadstone.records import RunRecord
from loadstone.report.words import rows_read

_WIDEST_HOLE = 7
"""In bars. A longer stretch with no runs would squeeze out the runs."""


@dataclass(frozen=True)
class Chart:
    bars: list[RunRecord | None]
    """None leaves room for a window with no run."""
    top: int
    top_rejected: int
    """Rejects have their own scale, since one in a million must still show."""

    @classmethod
    def of(cls, standing: list[RunRecord], most_bars: int) -> "Chart | None":
        bars: list[RunRecord | None] = []
        shown = standing[-most_bars:]
        for before, record in zip([None, *shown], shown, strict=False):
            if before:
                hole = (record.window.start - before.window.end) / (record.window.end - record.window.start)
                bars += [None] * min(round(hole), _WIDEST_HOLE)
            bars.append(record)
        bars = bars[-most_bars:]
        while bars and bars[0] is None:
            del bars[0]
        records = [record for record in bars if record]
        if not records:
            return None
        top = max(max(rows_read(record), record.published) for record in records)
        return cls(bars, _round_up(top), max(record.rejected for record in records))

    def heights(self, record: RunRecord) -> str:
        """As CSS variables, in percent. A count above zero never vanishes."""
        parts = {"r": (rows_read(record), self.top), "p": (record.published, self.top)}
        parts["x"] = (record.rejected, self.top_rejected)
        least = {"r": 1, "p": 1, "x": 10}
        return ";".join(
            f"--{name}:{max(round(100 * count / top), least[name])}" for name, (count, top) in parts.items() if count
        )


def _round_up(count: int) -> int:
    """To a round number whose half is whole too."""
    step = max(2 * 10 ** (len(str(count)) - 2), 2) if count >= 10 else 2
    return int(max(ceil(count / step), 1) * step)
