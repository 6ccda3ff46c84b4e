"""A source that is a Python function."""

from loadstone.spec.sources.base import BaseSource, Feed
from loadstone.spec.values import Function


class PythonSource(BaseSource):
    """Records, Arrow, pandas or Polars from a function of yours."""

    python: Function
    """The function, as file.py:function. It is called with the run."""
    windowed: bool | None = None
    """Whether it gives only the window's rows. The default is whether its code reads `run.window`."""

    @property
    def feed(self) -> Feed:
        return Feed.WINDOWED if self.windowed else Feed.SNAPSHOT
