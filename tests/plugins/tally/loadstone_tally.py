"""A source in a distribution of its own: its keys."""

from typing import ClassVar

from loadstone.spec.source import BaseSource
from loadstone.spec.values import Template


class TallySource(BaseSource):
    """The words of a text, one on each row."""

    tally: Template
    """The text. With {date} in it, the source is windowed."""

    reader: ClassVar[str] = "loadstone_tally_reader:TallyReader"

    @property
    def address(self):
        return self.tally
