"""A source that is ready to be read, as `extract` hands it on."""

from typing import Any

from loadstone.frozen import frozen
from loadstone.ports.reading import Reading, Source
from loadstone.records import SourceReport
from loadstone.spec.source import BaseSource


@frozen
class Opened:
    spec: BaseSource
    reading: Reading
    source: Source[Any]
    earlier: SourceReport | None
    """What the run that is redone has read."""
