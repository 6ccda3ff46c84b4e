"""One package for each kind of source, and `formats` for what `file` and `http` both parse.

In each, `spec` is the model of its keys, which is registered as an entry point and stays light. `source` reads.
"""
