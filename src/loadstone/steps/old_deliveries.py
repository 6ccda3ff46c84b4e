"""Keeps known the files that earlier versions loaded or skipped. Those knew a file by its bytes alone."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from loadstone.errors import Blocked
from loadstone.ledger import Delivery
from loadstone.ledger.identity import Present, latest_date
from loadstone.ports.reading import Content
from loadstone.steps.new_files import NewFiles


def recognise_old_deliveries(files: NewFiles) -> None:
    """Those that are still there are read once more, for their cells."""
    held = [it for entry in files.related().values() for it in entry.deliveries.values()]
    old, first = [it for it in held if not it.aliases], [it for it in held if it.copies_until is None]
    if not (old or first):
        return
    present, digests = files.present, {it.digest for it in old}
    contents = {path: it.content for path, it in files.parts.items() if it.content}
    if first:
        _unpack_lost(present, first, contents)
        _date_the_last_run(files, first, contents)
    known = [path for path, digest in present.digests.items() if present.packed.get(digest, digest) in digests]
    for digest, path in {present.digests[path]: path for path in known}.items():
        present.cells[digest] = f"unreadable:{digest}"  # so that it is not tried in every run
        with suppress(Blocked):
            present.cells[digest] = contents[path].cells()


def _unpack_lost(present: Present, old: Sequence[Delivery], contents: Mapping[str, Content]) -> None:
    """A file may have been packed before its cells were learnt."""
    digests = {it.digest for it in old}
    lost = digests - set(present.digests.values())
    for path, digest in present.digests.items() if lost else ():
        with suppress(Blocked):
            if digest not in digests and (unpacked := contents[path].unpacked_digest()) in lost:
                present.packed[digest] = unpacked


def _date_the_last_run(files: NewFiles, old: Sequence[Delivery], contents: Mapping[str, Content]) -> None:
    """Finds the files that no earlier version can have seen. In doubt one has, so that nothing loads twice."""
    present, window, by_window = files.present, files.request.window, files.spec.reach.by_window
    runs = [it for it in files.run.store.all_records() if it.covers_its_window]
    newest = max([*(it.window for it in old), *(it.window for it in runs)]) if runs else window
    if by_window and newest.end <= window.start:
        present.unseen = set(contents)
    # Times tell only if a file that was loaded still shows one from before then.
    elif runs and any(it.path in contents and contents[it.path or ""].written_at() < it.read_at for it in old):
        last = runs[0].finished or present.now
        present.unseen = {path for path, content in contents.items() if content.written_at() > last}
    seen = latest_date(present.label(path) for path in contents if path not in present.unseen)
    # Where the path names the window, this run has not listed the files of the others.
    present.seen_until = max(seen, f"{newest.days[-1]}-24") if by_window else seen
