"""The small pipeline, which is shipped with the conformance suite."""

from loadstone.testing.deliveries import APPEND, DAILY, MERGE, NEW_FILES, SNAPSHOT, WINDOW, day, define, deliver, table

__all__ = ["APPEND", "DAILY", "MERGE", "NEW_FILES", "SNAPSHOT", "WINDOW", "day", "define", "deliver", "table"]
