"""A merge finds a row by its key's hash, and so would double all rows if the hashing changed."""

from collections.abc import Mapping, Sequence

from loadstone.errors import Blocked
from loadstone.hash_key import HASH_KEY
from loadstone.modes.base import Load

_MIXED = "mixed"


def hashing_after(load: Load, held: Mapping[str, str] | None, key: Sequence[str]) -> dict[str, str]:
    """The head's `hashed`. `held` is that of the rows that stay, if any do, and `key` is what they are merged by."""
    if held is None:
        return dict(load.hashed)
    for name in key:
        if held.get(name.lower()) != load.hashed.get(name.lower()):
            raise Blocked(
                f"`{name}` is not hashed as it was for the rows in {load.flow.table}, so they would be doubled.",
                hint=f"Put back {HASH_KEY} and the column's `hash`, `type` and `trim` as they were, "
                "or rebuild the table with --full-refresh.",
                where=load.where("key"),
            )
    return {name: held[name] if held.get(name) == load.hashed.get(name) else _MIXED for name in {*held, *load.hashed}}
