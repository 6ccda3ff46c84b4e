"""A dry run that also tells how each table would differ, for `SqlDatabase.rehearse`."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from loadstone.destinations.sql import steps
from loadstone.destinations.sql.compiler import Program
from loadstone.destinations.sql.difference import Comparison, Side
from loadstone.destinations.sql.publisher import Publisher
from loadstone.destinations.sql.shape import Shape
from loadstone.destinations.sql.statements import Statements
from loadstone.differences import Difference
from loadstone.ports.comparing import key_of
from loadstone.spec.outputs import Output


@dataclass
class Rehearser(Publisher):
    outputs: Mapping[str, Output]
    """For each table that is to be compared, the output that sets its mode."""
    _comparisons: dict[str, Comparison] = field(default_factory=dict, init=False)
    _sizes: dict[str, steps.Count] = field(default_factory=dict, init=False)
    """For the tables that no change touches."""

    @property
    def spelling(self) -> Statements:
        """Those of no table."""
        return self.statements(self.link.dialect, "", "", Shape(), {})

    def apply_all(self) -> list[Program]:
        programs = self.apply_and_compare(range(len(self.publication.table_changes)))
        for name in self.outputs:
            if name not in self._comparisons and (rows := self.side(name).rows):
                self._sizes[name] = steps.Count(f"select 1 as one from {rows}")
                self.link.run([self._sizes[name]])
        return programs

    def apply_and_compare(self, indexes: range) -> list[Program]:
        """A column that the pipeline no longer fills is not shown, as nothing says whether it was personal."""
        changed = dict.fromkeys(self.publication.table_changes[index].table for index in indexes)
        before = {name: self._set_aside(name) for name in changed}
        programs = [*map(self.apply, indexes)]
        for name, old in before.items():
            if (new := self.side(name)).rows:
                self.compare(name, old, new, self.filled[name])
        return programs

    def compare(self, name: str, old: Side, new: Side, shown: Collection[str]) -> None:
        key, work = key_of(self.outputs[name]), self.temporary("uneven", name)
        self._comparisons[name] = Comparison(self.spelling, work, old, new, key, shown)
        self.link.run(self._comparisons[name].program())

    def differences(self) -> dict[str, Difference]:
        """Once `publish` has ended."""
        answers = self.link.answers
        found = {name: Difference() for name in self.outputs}
        found |= {name: Difference(same=answers[step].count) for name, step in self._sizes.items()}
        return found | {name: it.result(answers) for name, it in self._comparisons.items()}

    def side(self, name: str) -> Side:
        types = self.link.columns(self.tables[name])
        return Side(self.link.name(self.tables[name]) if types else None, types)

    def temporary(self, purpose: str, name: str) -> str:
        return f"_loadstone_work_{purpose}_{list(self.tables).index(name)}"

    def _set_aside(self, name: str) -> Side:
        """A copy of the table as it is now."""
        now = self.side(name)
        if not now.rows:
            return now
        copy = steps.Keep(self.temporary("before", name), f"select * from {now.rows}")
        self.link.run([copy])
        return Side(copy.name, now.types)
