"""The `python` source: the rows that a function of the user's gives."""
