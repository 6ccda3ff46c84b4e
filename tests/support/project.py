"""The scratch project, which is shipped with the conformance suite."""

from loadstone.testing.project import BLOCKED, COMMAND, FAILED, INVALID, OK, PLAIN, ScratchProject

__all__ = ["BLOCKED", "COMMAND", "FAILED", "INVALID", "OK", "PLAIN", "ScratchProject"]
