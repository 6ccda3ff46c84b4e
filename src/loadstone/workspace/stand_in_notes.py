"""Which deliveries came by `--source`, by the runs in the store. A ledger of format 1 does not say."""

from collections.abc import Iterable, Mapping
from contextlib import suppress

from loadstone.records import RunRecord
from loadstone.stored import Stored
from loadstone.workspace.manifests import BEGIN
from loadstone.workspace.store import Store

Notes = dict[str, dict[str, str]]
"""By a window's id or a file's digest: the path that was read in place of each source."""


class _Request(Stored):
    files: dict[str, str] = {}


class _Begun(Stored):
    """The little that is needed of the manifest of `begin`."""

    request: _Request | None = None


def with_runs(notes: Mapping[str, dict[str, str]], store: Store, records: Iterable[RunRecord]) -> Notes:
    """The notes after these runs, which came later than those that they sum up."""
    after = dict(notes)
    for record in sorted((it for it in records if it.committed), key=lambda it: it.id):
        digests = [part.digest for source in record.sources.values() for part in source.parts if part.digest]
        after |= dict.fromkeys([record.window.id, *digests], _files(store, record.id))
    return {key: files for key, files in after.items() if files}


def _files(store: Store, run_id: str) -> dict[str, str]:
    """A run that was staged ahead has neither that file nor stand-ins."""
    with suppress(ValueError):  # a damaged manifest must not keep the store from being cleaned
        begun = (store.runs / run_id).read(f"steps/{BEGIN}.json", _Begun)
        return begun.request.files if begun and begun.request else {}
    return {}
