"""How much of its data one run sees. `lineage` works this out once for each output, and all else asks it."""

from collections.abc import Iterable
from enum import StrEnum

from loadstone.frozen import frozen


class Feed(StrEnum):
    """What a source gives to one run. Later members give less. The ledger stores these values."""

    SNAPSHOT = "snapshot"
    WINDOWED = "windowed"
    NEW_FILES = "only_new"
    CURSOR = "cursor"

    @property
    def incremental(self) -> bool:
        return self in (Feed.NEW_FILES, Feed.CURSOR)

    @classmethod
    def least(cls, feeds: Iterable["Feed"]) -> "Feed":
        """That of rows which are built from several."""
        return max(feeds, key=list(cls).index, default=cls.SNAPSHOT)


@frozen
class Reach:
    feed: Feed
    by_window: bool
    """Whether another window gives other rows: a path, URL, query, `where`, SQL or function names the window."""

    @property
    def is_whole(self) -> bool:
        """Whether every run sees everything."""
        return self.feed is Feed.SNAPSHOT and not self.by_window

    @property
    def delivers_windows(self) -> bool:
        """Whether the ledger lists each window that was loaded."""
        return self.by_window and not self.feed.incremental

    @property
    def delivers_files(self) -> bool:
        """Whether the ledger lists each file that was loaded."""
        return self.feed is Feed.NEW_FILES

    def __str__(self) -> str:
        """Completes "it sees ..." in a message."""
        return {
            Feed.SNAPSHOT: "one window of its source" if self.by_window else "all of its source on every run",
            Feed.WINDOWED: "one window of its source",
            Feed.NEW_FILES: "only the new files of its source",
            Feed.CURSOR: "only the changed rows of its source",
        }[self.feed]
