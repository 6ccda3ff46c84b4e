"""How far the reading of a source has come. The contract counts, and a terminal looks at it now and then."""

import time
from dataclasses import dataclass, field


@dataclass
class Pass:
    """One reading of all of a source's parts."""

    size: int = 0
    """Their bytes. 0 if they are no files."""
    purpose: str = ""
    """Set if it is not the one in which the rows are converted."""
    rows: int = 0
    bytes: int = 0
    started: float = field(default_factory=time.monotonic)
    _reached: dict[int, tuple[int, int]] = field(default_factory=dict)

    def reach(self, part: int, rows: int, size: int) -> None:
        """So much of a part has been read. What is read a second time does not count again."""
        rows_before, size_before = self._reached.get(part, (0, 0))
        self._reached[part] = max(rows, rows_before), max(size, size_before)
        self.rows += max(rows - rows_before, 0)
        self.bytes += max(size - size_before, 0)


@dataclass
class Meter:
    current: Pass = field(default_factory=Pass)

    def begin(self, size: int = 0, purpose: str = "") -> None:
        self.current = Pass(size, purpose)
