"""Which of an `only_new` source's files a target still needs."""

from collections.abc import Iterable, Mapping
from datetime import UTC, datetime

from loadstone.errors import Blocked, Failed, Problem, counted
from loadstone.ledger import Delivery, Entry
from loadstone.records import Stored

_NAMED_FILES = 5


class Arrival(Stored):
    """A file to load."""

    id: str
    """When the file was first loaded, a space, and its path."""
    path: str
    digest: str
    replaces: str | None = None
    """The digest of the delivery with the same id, whose rows this file's take the place of."""
    follows: str | None = None
    """The id of the last delivery from the same path, which stays."""

    @property
    def stamp(self) -> str:
        return self.id.partition(" ")[0]


class Intake(Stored):
    arrivals: list[Arrival] = []
    moved: dict[str, str] = {}
    """The new paths of deliveries whose file was renamed, so that a later change to it is still noticed."""
    adopted: list[Arrival] | None = None
    """If a file output was compared with the files in its place: the new files whose rows are there already."""


def take_new(entry: Entry, digests: Mapping[str, str], on_change: str, now: datetime) -> Intake:
    """`digests` holds each file that is there now, by its path."""
    by_path = latest_by_path(entry)
    known = {digest for each in entry.deliveries.values() for digest in (each.digest, *each.former_digests)}
    current = {each.digest: each for each in entry.deliveries.values()}
    intake, changed, present = Intake(), [], set(digests.values())
    for path, digest in digests.items():
        before = by_path.get(path)
        reverted = before is not None and digest in before.former_digests and digest not in current
        if digest in known and not reverted:
            holder = current.get(digest)
            if holder and digests.get(holder.path or "") != digest:
                intake.moved.setdefault(holder.id, path)
            elif holder and before and before.digest not in present and on_change != "new_delivery":
                raise Blocked(_overwritten(path, holder))
            continue
        known.add(digest)
        if before is None or on_change == "new_delivery":
            intake.arrivals.append(_first_arrival(path, digest, now, before))
        elif on_change == "correction":
            intake.arrivals.append(Arrival(id=before.id, path=path, digest=digest, replaces=before.digest))
        else:
            changed.append(path)
    if changed:
        raise Blocked(_changed(changed))
    corrected = {each.id for each in intake.arrivals}
    return Intake(
        arrivals=intake.arrivals, moved={it: path for it, path in intake.moved.items() if it not in corrected}
    )


def take_again(entry: Entry, digests: Mapping[str, str], earlier: Mapping[str, str | None], now: datetime) -> Intake:
    """The files of an earlier run, as they are now. `earlier` holds the digest that each had then, by its path."""
    held = {digest: it for it in entry.deliveries.values() for digest in (*it.former_digests, it.digest)}
    current = {it.digest for it in entry.deliveries.values()}
    by_path = latest_by_path(entry)
    arrivals, missing = [], []
    for old_path, old_digest in earlier.items():
        before = held.get(old_digest) or by_path.get(old_path)
        path = before.path if before and before.path else old_path
        if path not in digests:
            missing.append(path)
        elif digests[path] in current and not (before and before.digest == digests[path]):
            continue  # what the file holds now is in the table as another delivery
        elif before:
            arrivals.append(Arrival(id=before.id, path=path, digest=digests[path], replaces=before.digest))
        else:
            arrivals.append(_first_arrival(path, digests[path], now))
    if missing:
        raise Failed(f"{_some(missing)} of that run cannot be found.", hint="Put the files back, then redo the run.")
    return Intake(arrivals=list({each.digest: each for each in reversed(arrivals)}.values())[::-1])


def take_all(entry: Entry, digests: Mapping[str, str], now: datetime) -> Intake:
    """Every file, once. Known ones keep their ids, so that `merge` ranks them as it did before."""
    current = {each.digest: each for each in entry.deliveries.values()}
    outdated = {digest for each in entry.deliveries.values() for digest in each.former_digests} - current.keys()
    by_path = latest_by_path(entry)
    arrivals: dict[str, Arrival] = {}
    for path, digest in digests.items():
        if digest in current:
            arrivals.setdefault(digest, Arrival(id=current[digest].id, path=path, digest=digest))
        elif digest not in outdated or (path in by_path and digest in by_path[path].former_digests):
            arrivals.setdefault(digest, _first_arrival(path, digest, now))
    return Intake(arrivals=list(arrivals.values()))


def take_unchanged(deliveries: Iterable[Delivery], digests: Mapping[str, str]) -> list[Arrival]:
    """To load them again: those deliveries whose content is still there, under any path."""
    paths = {digest: path for path, digest in digests.items()}
    arrivals = []
    for each in deliveries:
        if each.path and each.digest and each.digest in paths:
            path = each.path if digests.get(each.path) == each.digest else paths[each.digest]
            arrivals.append(Arrival(id=each.id, path=path, digest=each.digest, replaces=each.digest))
    return arrivals


def sharing_a_tag(entry: Entry, intake: Intake) -> list[Delivery]:
    """In format 1, the merged rows of files that came together share one `_delivery`.

    Gives the other files whose rows cannot be told from those that the intake replaces.
    """
    replaced = {each.id for each in intake.arrivals if each.replaces}
    old = [each for each in entry.deliveries.values() if each.rows is None]
    stamps = {each.stamp for each in old if each.id in replaced}
    return [each for each in old if each.stamp in stamps and each.id not in replaced]


def latest_by_path(entry: Entry) -> dict[str, Delivery]:
    return {each.path: each for _, each in sorted(entry.deliveries.items()) if each.path}


def _first_arrival(path: str, digest: str, now: datetime, before: Delivery | None = None) -> Arrival:
    stamp = f"{now.astimezone(UTC):%Y-%m-%dT%H:%M:%S.%f}Z"
    return Arrival(id=f"{stamp} {path}", path=path, digest=digest, follows=before.id if before else None)


def _changed(paths: list[str]) -> Problem:
    return Problem(
        f"{_some(paths)} changed after being loaded.",
        "Set `on_change: correction` to replace the file's rows, or `on_change: new_delivery` to add to them.",
    )


def _overwritten(path: str, twin: Delivery) -> Problem:
    return Problem(
        f"{path} changed after being loaded, and now holds the same as {twin.path}.",
        "Fix the file. If its old rows are to go, rebuild the table with --full-refresh.",
    )


def _some(paths: list[str]) -> str:
    more = len(paths) - _NAMED_FILES
    return ", ".join(paths[:_NAMED_FILES]) + (f" and {counted(more, 'more file')}" if more > 0 else "")
