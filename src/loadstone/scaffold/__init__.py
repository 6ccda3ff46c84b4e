"""Writes projects and pipelines for the user: `init`, `add` and the examples."""
