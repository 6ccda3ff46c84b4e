"""`@frozen`: a dataclass whose fields are never assigned again.

Use it in place of `@dataclass(frozen=True)`, which compiles six methods for each class, and so would take a tenth of a
small run. Here only `__init__` is compiled, and it is mypy that refuses an assignment.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from operator import attrgetter
from reprlib import recursive_repr
from typing import Any, TypeVar, dataclass_transform, overload

T = TypeVar("T")


@overload
def frozen(cls: type[T], /) -> type[T]: ...
@overload
def frozen(*, eq: bool = True, kw_only: bool = False) -> Callable[[type[T]], type[T]]: ...
@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def frozen(cls: Any = None, /, *, eq: bool = True, kw_only: bool = False) -> Any:
    """The options are those of `dataclass`."""

    def declare(cls: Any) -> Any:
        cls.__doc__ = cls.__doc__ or cls.__name__  # or `dataclass` would work out a signature to put there
        dataclass(cls, eq=False, repr=False, kw_only=kw_only)
        cls.__repr__ = vars(cls).get("__repr__", _repr)
        if eq:
            key = attrgetter("__class__", *(it.name for it in fields(cls) if it.compare))
            cls.__eq__ = lambda self, other: key(self) == key(other) if type(other) is type(self) else NotImplemented
            cls.__hash__ = lambda self: hash(key(self))
        return cls

    return declare(cls) if cls else declare


@recursive_repr()
def _repr(self: Any) -> str:
    shown = (f"{it.name}={getattr(self, it.name)!r}" for it in fields(self) if it.repr)
    return f"{type(self).__qualname__}({', '.join(shown)})"
