"""A source in a distribution of its own: its rows."""

import pyarrow as pa

from loadstone.ports.reading import Chunk, Part, Source
from loadstone.spec import templates


class TallyReader(Source):
    def parts(self):
        return [Part("the text", self.chunks)]

    def chunks(self):
        words = templates.render(self.spec.tally, self.reading.run.window).split()
        yield Chunk(pa.table({"word": words}), lines=1)

    def probe(self):
        return "there is nothing to connect to"
