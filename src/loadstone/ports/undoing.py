"""The seam for `undo`: what a destination keeps of a publication, and the changes that take one back."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Protocol

from loadstone.frozen import frozen
from loadstone.ledger import Amendment
from loadstone.ledger.journal import Image, Reversal, StagedRows
from loadstone.ports.writes import Write
from loadstone.rows.staged import Rows


class Keeper(Protocol):
    """Takes into the store what a publication removes or overwrites. A destination calls `close` before it commits."""

    name: str
    """No other publication has it."""
    until: datetime

    @property
    def scratch(self) -> Path: ...

    def staged(self, change: Write) -> StagedRows | None:
        """The change's rows, if the store has them."""

    def is_replaced(self, table: str) -> bool:
        """Whether each load replaces all its rows, so that what one has staged can stand for what the next erases."""

    def former(self, table: str) -> Reversal | None:
        """That of the last load, if it is of all rows of the table, and the store still has it."""

    def keep(self, local: Path) -> str:
        """Moves a file into the run's folder, and gives its name there."""

    def close(self, reversals: Sequence[Reversal], unkept: str | None = None) -> Mapping[str, Amendment]:
        """Writes the journal, and gives the ledger to commit with it."""


@frozen
class Saved:
    rows: Rows | None
    """None if the destination holds them itself."""
    image: Image | None
    """None for rows as a run has staged them."""


@frozen(kw_only=True)
class Restore(Write):
    """Blocks unless the reversal's rows are as they were after it, and then makes them as they were before."""

    reversal: Reversal
    keys: Saved | None
    before: Saved | None
    after: Saved | None
