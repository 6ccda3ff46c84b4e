"""What a source's files showed about spellings, currencies and columns, which are decided over all of them.

`apply_contract` returns this. Where several workers each read some files, their evidence is compared, to see whether
one worker would have read all files in the same way.
"""

from collections.abc import Mapping, Sequence

import pyarrow as pa

from loadstone.contract.column import ColumnReader
from loadstone.ports.staged import Evidence
from loadstone.spec.columns import NUMERIC


def evidence_of(
    readers: Mapping[str, ColumnReader], local: Sequence[bool], own_types: Mapping[str, pa.DataType] | None
) -> dict[str, Evidence]:
    """The evidence for each question. `own_types` is given if the columns were taken from the parts."""
    found = {}
    if own_types is not None:
        columns = [(name, reader.column.model_dump(), str(own_types.get(name))) for name, reader in readers.items()]
        found["the columns"] = Evidence(frozenset([repr(columns)]), relied_on=True)
    for name, reader in readers.items():
        if ballot := reader.ballot:
            clear, by_place = ballot.clear(), reader.column.type in NUMERIC
            shown = frozenset(
                f"{spelling} {by_place and local[part]} {ballot.senders.get(part)}" for part, spelling in clear.items()
            )
            found[f"the spelling of `{name}`"] = Evidence(shown, relied_on=len(clear) < len(ballot.votes))
        if reader.currencies and reader.currency:
            found[f"the currency of `{name}`"] = Evidence(frozenset([reader.currency]), relied_on=True)
    return found
