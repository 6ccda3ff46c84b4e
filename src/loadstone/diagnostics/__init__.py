"""Finds what would go wrong before a run does, for `doctor`, `lint`, `deploy` and `begin`."""
