"""Which `only_new` files a run of a full refresh leaves to its other runs, for `new_files`."""

from contextlib import suppress
from dataclasses import dataclass, field, replace

from loadstone.errors import Blocked
from loadstone.ledger import Delivery, Entry
from loadstone.ledger.identity import Known, Present, Register
from loadstone.ports.reading import Part, Reading
from loadstone.sources.files.spec import FileSource
from loadstone.spec import templates
from loadstone.workspace.run import Run


@dataclass
class OtherWindows:
    run: Run
    reading: Reading
    _listed: dict[tuple[str, ...], dict[str, Part]] = field(default_factory=dict)

    def files_of(self, output: str, later: dict[str, Delivery], present: Present) -> set[str]:
        """Those that an earlier run has taken, and those that the run of one of these later deliveries will take."""
        taken, known, found = Register[str](present.label), Known(Entry(deliveries=later), present.label), set()
        for mark in {mark for path in present.digests for mark in present.marks(path)}:
            for path in self.run.refreshed.get((output, mark), ()):
                taken.add([mark], path, path)
        for path in present.digests:
            marks = present.marks(path)
            holder = known.holder(marks, path) or known.at_path.get(path)
            if any(taken.find(marks, path)) or (holder and self._comes_with(holder, path)):
                found.add(path)
        return found

    def _comes_with(self, delivery: Delivery, path: str) -> bool:
        """The ledger alone cannot say, as the delivery's file may have changed or gone, or `file` have been edited."""
        if not (part := self._files_beside(delivery).get(delivery.path or "")):
            return False
        with suppress(Blocked):
            if part.digest and part.content:
                return part.name == path or part.digest() in delivery.marks or part.content.cells() in delivery.marks
        return False

    def _files_beside(self, delivery: Delivery) -> dict[str, Part]:
        """Those that its run will find."""
        stand_in = delivery.stand_ins.get(self.reading.name)
        spec = self.run.job.pipeline.sources[self.reading.name]
        spec = FileSource.in_place_of(spec, stand_in.path) if stand_in else spec
        addresses = tuple(templates.render_each_day(spec.path or "", delivery.window))
        if addresses not in self._listed:
            reading = replace(self.reading, run=replace(self.reading.run, window=delivery.window))
            source = self.run.workspace.open_source(spec, reading)
            self._listed[addresses] = {it.name: it for it in source.parts()} if source.presence().found else {}
        return self._listed[addresses]
