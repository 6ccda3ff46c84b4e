"""Rows read, published and rejected, as a bar for each window."""

from math import ceil

from loadstone.frozen import frozen
from loadstone.report.days import Day

_WIDEST_HOLE = 7
"""In bars. A longer stretch with no runs would squeeze out the runs."""


@frozen
class Chart:
    bars: list[Day | None]
    """None leaves room for a window with no run."""
    top: int
    top_rejected: int
    """Rejects have their own scale, since one in a million must still show."""

    @classmethod
    def of(cls, days: list[Day], most_bars: int) -> "Chart | None":
        bars: list[Day | None] = []
        shown = days[-most_bars:]
        for before, day in zip([None, *shown], shown, strict=False):
            if before:
                hole = (day.window.start - before.window.end) / (day.window.end - day.window.start)
                bars += [None] * min(round(hole), _WIDEST_HOLE)
            bars.append(day)
        bars = bars[-most_bars:]
        while bars and bars[0] is None:
            del bars[0]
        with_runs = [day for day in bars if day]
        if not with_runs:
            return None
        top = max(max(day.read, day.published) for day in with_runs)
        return cls(bars, _round_up(top), max(day.rejected for day in with_runs))

    @property
    def unusual(self) -> list[Day]:
        """The newest first."""
        return [day for day in reversed(self.bars) if day and day.unusual]

    def heights(self, day: Day) -> str:
        """As CSS variables, in percent. A count above zero never vanishes."""
        parts = {"r": (day.read, self.top), "p": (day.published, self.top)}
        parts["x"] = (day.rejected, self.top_rejected)
        least = {"r": 1, "p": 1, "x": 10}
        return ";".join(
            f"--{name}:{max(round(100 * count / top), least[name])}" for name, (count, top) in parts.items() if count
        )


def _round_up(count: int) -> int:
    """To a round number whose half is whole too."""
    step = max(2 * 10 ** (len(str(count)) - 2), 2) if count >= 10 else 2
    return int(max(ceil(count / step), 1) * step)
