"""The base of all that the store and the ledger keep."""

from collections.abc import Iterator
from typing import Any, get_args

from pydantic import BaseModel, ConfigDict


class Stored(BaseModel):
    """A value that is kept as JSON."""

    model_config = ConfigDict(defer_build=True)

    @classmethod
    def model_rebuild(cls, **options: Any) -> bool | None:
        """Pydantic calls this on first use. The parts are built first, or each whole would build them anew."""
        if not cls.__pydantic_complete__:
            for part in {it for field in cls.model_fields.values() for it in _stored_in(field.annotation)} - {cls}:
                part.model_rebuild(raise_errors=False)
        return super().model_rebuild(**options)


def _stored_in(annotation: Any) -> Iterator[type[Stored]]:
    if isinstance(annotation, type) and issubclass(annotation, Stored):
        yield annotation
    for each in get_args(annotation):
        yield from _stored_in(each)
