"""The kinds of source."""

from typing import TYPE_CHECKING

from loadstone.spec.sources.base import BaseSource, Feed
from loadstone.spec.sources.file import FileSource
from loadstone.spec.sources.http import HttpSource
from loadstone.spec.sources.python import PythonSource
from loadstone.spec.sources.query import QuerySource
from loadstone.spec.values import one_of

if TYPE_CHECKING:
    Source = FileSource | HttpSource | QuerySource | PythonSource
else:
    Source = one_of(file=FileSource, http=HttpSource, query=QuerySource, python=PythonSource)

__all__ = ["BaseSource", "Feed", "FileSource", "HttpSource", "PythonSource", "QuerySource", "Source"]
