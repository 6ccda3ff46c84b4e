"""Chooses which files of an `only_new` source are read, and for which outputs.

A file whose bytes are known is never decoded. The others' cells are digested while they are staged, and only
if one then turns out to be a copy, or is set aside, is the choice made again.
"""

from collections.abc import Callable, Iterable, Mapping, Set
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

from loadstone import commands, settings
from loadstone.errors import Blocked, Problem, counted
from loadstone.frozen import frozen
from loadstone.ledger import Entry, intake
from loadstone.ledger.excerpt import about_files
from loadstone.ledger.identity import Known, Present, Register, latest_by_path
from loadstone.ledger.intake import Intake
from loadstone.masking import mask
from loadstone.modes.entries import lacks_windows
from loadstone.ports.reading import Part, Reading
from loadstone.records import SourceReport
from loadstone.spec.source import BaseSource
from loadstone.steps.other_windows import OtherWindows
from loadstone.workspace.manifests import Begun, Request
from loadstone.workspace.run import Run

_MOST_TOLD = 5


@frozen
class Choice:
    intakes: dict[str, Intake]
    """The files that each output needs."""
    wanted: list[str]
    copies: dict[str, str]
    refused: dict[str, Problem]


@dataclass
class NewFiles:
    run: Run
    begun: Begun
    request: Request
    source: str
    spec: BaseSource
    earlier: SourceReport | None
    """What the run that is redone has read."""
    entries: dict[str, Entry]
    """By output."""
    present: Present
    list_parts: Callable[[], list[Part]]
    reading: Reading
    aside: dict[str, Problem] = field(default_factory=dict)

    @cached_property
    def parts(self) -> dict[str, Part]:
        return {part.name: part for part in self.list_parts()}

    def choose(self) -> Choice:
        """By what is known of the files so far. A changed one is read first, as it may only have been saved again."""
        if self.request.stale:
            self._look_for_lost()
        choice = self._choice()
        while choice.refused:
            if not self.recognise(choice.refused):
                self.set_aside(choice.refused)
            choice = self._choice()
        return choice

    def reconsider(self, choice: Choice) -> Choice:
        """Once its files were read. Most often each has cells of its own, and the choice stands."""
        present, is_first_look = self.present, not self.present.cells
        if not self.recognise(choice.wanted):
            return choice
        cells = set(present.cells.values())
        if not is_first_look or len(cells) < len(present.cells) or self._holds_any(cells):
            return self.choose()
        arrivals = [arrival for each in choice.intakes.values() for arrival in each.arrivals]
        if any(arrival.digest not in present.cells for arrival in arrivals):
            return self.choose()
        for arrival in arrivals:
            arrival.aliases = [present.cells[arrival.digest]]
        return choice

    def related(self, marks: Iterable[str] = ()) -> dict[str, Entry]:
        """The entries, with at least the deliveries that bear on the files as they are known so far, or on `marks`.

        So each of a refresh's many runs looks only at a few.
        """
        present = self.present
        if present.waiting_since or not self.spec.reach.by_window:
            return self.entries
        keys = [*present.digests, *present.digests.values(), *present.cells.values(), *present.packed.values(), *marks]
        return {output: about_files(entry, keys) for output, entry in self.entries.items()}

    def _holds_any(self, cells: Set[str]) -> bool:
        held = (it for entry in self.related(cells).values() for it in entry.deliveries.values())
        return (
            not cells.isdisjoint(mark for it in held for mark in (*it.aliases, *it.former_digests))
            or not cells.isdisjoint(self._undone_marks)
            or any((output, mark) in self.run.refreshed for output in self.entries for mark in cells)
        )

    @cached_property
    def _undone_marks(self) -> dict[str, str]:
        heads = (entry.head or entry.file_head for entry in self.entries.values() if self.takes_what_is_new)
        marks = (it for head in heads if head for it in head.undone if it.recipes == self.begun.recipes)
        return {digest: it.run for it in marks for digest in it.files}

    @property
    def undone(self) -> dict[str, Problem]:
        """The files whose load was undone. Raises Blocked if a refresh would then lose the rows that one had before."""
        marks, found = self._undone_marks, {}
        for path in self.present.digests if marks else ():
            if run := next((marks[it] for it in self.present.marks(path) if it in marks), None):
                hint = (
                    f"Fix the file, or remove it. To load it as it is, use `{commands.redo(self.run.job.name, run)}`."
                )
                found[path] = Problem(
                    f"{mask(path)} is set aside, as its load was undone.", hint, f"source {self.source}"
                )
        held = (it.path for entry in self.entries.values() for it in entry.deliveries.values())
        if found and self.request.full_refresh and (losing := [found[it] for it in held if it and it in found]):
            raise Blocked(losing[0])
        return found

    def _look_for_lost(self) -> None:
        """A delivery that is to be rebuilt may have been packed or saved again since the last run."""
        held = [it for entry in self.entries.values() for it in entry.deliveries.values()]
        if not all(self.present.copy_of(it) for it in held if it.window.overlaps(self.request.window)):
            known = {mark for it in held for mark in it.marks}
            self.recognise(path for path, digest in self.present.digests.items() if digest not in known)

    def recognise(self, paths: Iterable[str]) -> bool:
        """Takes the digests of these files' cells, reading those that were not read yet. Says whether any is new."""
        present, found = self.present, {}
        for path in paths:
            digest, content = present.digests[path], self.parts[path].content
            if content and digest not in present.cells and digest not in found:
                with suppress(Blocked):
                    found[digest] = content.cells()
        self.learn(found)
        return bool(found)

    def learn(self, cells: Mapping[str, str]) -> None:
        """Workbooks that have the same in the sheet that is read are compared in all their sheets."""
        present, alike, sought = self.present, Register[str](self.present.label), set(cells.values())
        if len(sought) == len(cells) and sought.isdisjoint(present.cells.values()) and not self._holds_any(sought):
            present.cells |= cells
            return
        loaded = (it for entry in self.related(sought).values() for it in entry.deliveries.values())
        known = {mark: shared for it in loaded for shared in sought.intersection(it.aliases) for mark in it.marks}
        known |= {digest: shared for digest, shared in present.cells.items() if shared in sought}
        present.cells |= cells
        for path in (path for path, digest in present.digests.items() if digest in known):
            alike.add([known[present.digests[path]]], path, path)
        for path, digest in ((path, digest) for path, digest in present.digests.items() if digest in cells):
            twins = list(alike.find({cells[digest]}, path))
            others = [it for it in twins if present.digests[it] != digest]
            own = self._all_sheets(path) if others else None
            if own and all(self._all_sheets(it) not in (own, None) for it in others):
                present.cells[digest] = own
            elif not twins:
                alike.add([cells[digest]], path, path)

    def _all_sheets(self, path: str) -> str | None:
        with suppress(Blocked):
            if path in self.parts and (content := self.parts[path].content):
                return content.all_sheets()
        return None

    def set_aside(self, bad: Mapping[str, Problem]) -> None:
        """Raises Blocked unless the files may wait: the user has named none of them, and no loaded rows would go."""
        held = {it.path for entry in self.entries.values() for it in entry.deliveries.values()}
        if not (self.spec.sets_aside and self.takes_what_is_new):
            blocking = list(bad)
        elif self.request.full_refresh:
            known = [Known(entry, self.present.label) for entry in self.entries.values()]
            blocking = [
                it for it in bad if it in held or any(each.holder(self.present.marks(it), it) for each in known)
            ]
        else:
            blocking = []
        if blocking:
            more = [Problem(f"And {counted(len(blocking) - _MOST_TOLD, 'more file')}.")] * (len(blocking) > _MOST_TOLD)
            raise Blocked(*(bad[path] for path in blocking[:_MOST_TOLD]), *more)
        self.aside |= bad

    def emptied(self, choice: Choice, report: SourceReport) -> dict[str, Problem]:
        empty = set() if self.spec.allow_empty else {part.name for part in report.parts if not part.accepted}
        found = (intake.emptied(self.related()[name], it, empty) for name, it in choice.intakes.items() if empty)
        return {path: problem for each in found for path, problem in each.items()}

    @property
    def takes_what_is_new(self) -> bool:
        """Whether the run was not told which files to load."""
        return not (self.earlier or self.request.stale or self.source in self.request.files)

    def _choice(self) -> Choice:
        present = self.present.without({*self.aside, *self.undone})
        intakes = {}
        for output, entry in self.related().items():
            own = intakes[output] = self._take(output, entry, present)
            own.arrivals += intake.take_unchanged(self.run.job.flows[output].mode.read_along(entry, own), present)
            own.moved = {it: to for it, to in own.moved.items() if entry.deliveries[it].path not in self.aside}
            own.moved |= self._moved_corrections(entry)
            own.template, own.same = present.template, intake.same_as_known(entry, present)
            own.copies_until = present.seen_until if self.takes_what_is_new else None
        arriving = {arrival.path for each in intakes.values() for arrival in each.arrivals}
        return Choice(
            intakes,
            [path for path in present.digests if path in arriving or not intakes],
            {path: of for each in intakes.values() for path, of in each.copies.items() if path not in arriving},
            {path: problem for each in intakes.values() for path, problem in each.refused.items()},
        )

    def _moved_corrections(self, entry: Entry) -> dict[str, str]:
        """A bad correction that is moved stays that delivery's, or once fixed it would load beside the old rows."""
        moved = {old: new for new, old in self.present.waited_at.items() if new in self.aside}
        if not moved or self.spec.changed_file_is != "correction":
            return {}
        return {it.id: moved[path] for path, it in latest_by_path(entry).items() if path in moved}

    def _take(self, output: str, entry: Entry, present: Present) -> Intake:
        request, by_window = self.request, self.spec.reach.by_window
        if self.earlier is not None:
            names = {it.name: it.digest for it in self.earlier.parts}
            paths = {it if it in present.digests else settings.unmasked(it): digest for it, digest in names.items()}
            return intake.take_again(entry, present, paths)
        if request.is_verifying:
            return self._take_to_verify(output, entry, present) if output in request.verifies else Intake()
        if request.stale:
            stale = (it for it in entry.stale(self.begun.recipes[output]) if it.window.overlaps(request.window))
            return Intake(arrivals=intake.take_unchanged(stale, present))
        others = {
            name: it for name, it in entry.deliveries.items() if by_window and not it.window.overlaps(request.window)
        }
        if not request.full_refresh or self.run.job.flows[output].output.file:
            new = intake.take_new(entry, present, self.spec.changed_file_is)
            # A file that this run did not look for has not moved just because a copy of it is here.
            new.moved = {
                it: to for it, to in new.moved.items() if it not in others and self.source not in request.files
            }
            return new
        # Where the path names the window, each window is refreshed with its own files.
        is_listed = not lacks_windows(self.entries[output])
        later = {key: it for key, it in others.items() if is_listed and it.window > request.window}
        left_out = self._other_windows.files_of(output, later, present)
        return intake.take_all(entry, present.without(left_out), self.spec.changed_file_is)

    @cached_property
    def _other_windows(self) -> OtherWindows:
        return OtherWindows(self.run, self.reading)

    def _take_to_verify(self, output: str, entry: Entry, present: Present) -> Intake:
        """The loaded files that are still there, and the new ones where it is sure what a run would make of them."""
        flow, window = self.run.job.flows[output], self.request.window
        has_own_windows = flow.reach.by_window or bool(flow.output.file)
        may_be_there = flow.mode.repeats_what_it_gets and entry.head and entry.head.adopted_at
        is_sure = self.takes_what_is_new and not (flow.output.file or may_be_there)
        taken = intake.take_new(entry, present, self.spec.changed_file_is)
        if self.request.leaves_new_files or not (is_sure and flow.reach.by_window == self.spec.reach.by_window):
            taken = Intake()
        corrected = {it.id for it in taken.arrivals}
        held = [
            it
            for it in entry.deliveries.values()
            if it.id not in corrected and (it.window == window or not has_own_windows)
            if flow.output.key or flow.parent or not it.is_untagged
        ]
        return Intake(arrivals=[*intake.take_unchanged(held, present), *taken.arrivals], refused=taken.refused)
