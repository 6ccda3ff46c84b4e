"""The decisions that span a source's parts. They tell whether parts that were read apart would read alike together."""

from collections.abc import Mapping, Sequence

import pyarrow as pa

from loadstone.contract.column import ColumnReader
from loadstone.ports.staged import Precedent
from loadstone.spec.columns import NUMERIC


def precedents(
    readers: Mapping[str, ColumnReader], local: Sequence[bool], own_types: Mapping[str, pa.DataType] | None
) -> dict[str, Precedent]:
    """`own_types` is given if the columns were not declared, but taken from the parts."""
    found = {}
    if own_types is not None:
        columns = [(name, reader.column.model_dump(), str(own_types.get(name))) for name, reader in readers.items()]
        found["the columns"] = Precedent(frozenset([repr(columns)]), relied_on=True)
    for name, reader in readers.items():
        if ballot := reader.ballot:
            clear, by_place = ballot.clear(), reader.column.type in NUMERIC
            shown = frozenset(f"{spelling} {by_place and local[part]}" for part, spelling in clear.items())
            found[f"the spelling of `{name}`"] = Precedent(shown, relied_on=len(clear) < len(ballot.votes))
        if reader.currencies and reader.currency:
            found[f"the currency of `{name}`"] = Precedent(frozenset([reader.currency]), relied_on=True)
    return found
