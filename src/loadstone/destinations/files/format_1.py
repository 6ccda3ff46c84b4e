"""Takes up a ledger of format 1, which lists files by their paths and deliveries by their output's name."""

from collections.abc import Mapping

from loadstone.destinations.files.ledger import FileLedger, PlaceLedger
from loadstone.destinations.files.place import Place
from loadstone.ledger import Edition
from loadstone.records import RunRecord
from loadstone.storage.folder import Folder


def sorted_into_places(ledger: FileLedger, places: Mapping[str, Place], runs: Folder) -> FileLedger:
    """`places` has each output's. What matches none of them is kept, as the pipeline may go back to its place."""
    if not (ledger.editions or ledger.deliveries):
        return ledger
    found, left, taken = {}, dict(ledger.editions), set()
    for key, place in {it.key: it for it in places.values() if it.key not in ledger.places}.items():
        own = {
            path: it
            for path, it in ledger.editions.items()
            if place.key_of(path, it.connection) == place.file_key(it.window)
        }
        # Only the latest files are listed, so an output that rarely writes may have nothing but its name to go by.
        unlisted = ledger.deliveries.keys() - {it.output for it in ledger.editions.values()}
        outputs = {it.output for it in own.values()} | {it for it in unlisted & places.keys() if places[it].key == key}
        if outputs:
            found[key] = _of_place(ledger, place, own, outputs, runs)
            left = {path: it for path, it in left.items() if path not in own}
            taken |= outputs
    taken -= {it.output for it in left.values()}
    return ledger.model_copy(
        update={
            "places": ledger.places | found,
            "editions": left,
            "deliveries": {name: it for name, it in ledger.deliveries.items() if name not in taken},
            "produced": {name: it for name, it in ledger.produced.items() if name not in taken},
        }
    )


def _of_place(
    ledger: FileLedger, place: Place, own: Mapping[str, Edition], outputs: set[str], runs: Folder
) -> PlaceLedger:
    others = [it for path, it in ledger.editions.items() if path not in own]
    unwritten = {(it.output, it.read_at) for it in others if not it.in_place}
    last_read = {it.output: it.read_at for it in sorted(ledger.editions.values(), key=lambda it: it.read_at)}

    kept = set(runs.names())

    def with_size(edition: Edition) -> Edition:
        """The ledger has only the latest file's. That of an earlier one is in its run's record, while that is kept."""
        is_latest, run = edition.read_at == last_read[edition.output], edition.staged.partition("/")[0]
        size = ledger.produced.get(edition.output) if is_latest else None
        if size is None and run in kept and (record := (runs / run).read("record.json", RunRecord)):
            size = record.outputs[edition.output].produced if edition.output in record.outputs else None
        return edition.model_copy(update={"sizes": [] if size is None else [size]})

    return PlaceLedger(
        editions={place.file_key(it.window): with_size(it) for it in sorted(own.values(), key=lambda it: it.read_at)},
        deliveries={
            it.id: it
            for name in sorted(outputs)
            for it in ledger.deliveries.get(name, {}).values()
            if (name, it.read_at) not in unwritten
        },
        produced={name: count for name, count in ledger.produced.items() if name in outputs},
    )
