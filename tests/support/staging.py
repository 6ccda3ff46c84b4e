"""Runs taken step by step, which are shipped with the conformance suite."""

from loadstone.testing.staging import begun_run, staged_run

__all__ = ["begun_run", "staged_run"]
