"""A column of a source's contract."""

from datetime import date, datetime
from decimal import Decimal
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from loadstone.spec.values import Model

ColumnType = Literal["text", "integer", "decimal", "float", "boolean", "date", "timestamp", "timestamptz", "json"]
Value = bool | int | Decimal | float | datetime | date | str


class Column(Model):
    """A type, and the rules that each value must meet. A type's name alone stands for `{type: name}`."""

    type: ColumnType = "text"
    """What each value is converted to. A value that cannot be converted exactly rejects its row."""
    precision: int = Field(18, ge=1, le=38)
    """How many digits a decimal has in all."""
    scale: int = Field(2, ge=0, le=38)
    """How many digits a decimal has after the point."""
    required: bool = False
    """Reject a row in which this is empty."""
    unique: bool = False
    """Block the run if two accepted rows share a value."""
    min: Value | None = None
    """The least value allowed."""
    max: Value | None = None
    """The greatest value allowed."""
    allowed: list[Value] | None = None
    """The only values allowed."""
    pattern: str | None = None
    """A regular expression that the whole value must match."""
    format: str | None = None
    """How a date or time is spelt, in strptime's notation."""
    from_: str | None = Field(None, alias="from")
    """The header, or the dotted JSON path, to read this from."""
    default: Value | None = None
    """The value for files that lack this column."""
    parse: str | None = None
    """SQL over `value`, run before typing."""

    @model_validator(mode="before")
    @classmethod
    def _from_type_name(cls, value: Any) -> Any:
        return {"type": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _options_fit_the_type(self) -> Self:
        if self.type != "decimal" and self.model_fields_set & {"precision", "scale"}:
            raise ValueError(f"`precision` and `scale` are for decimals, not {self.type}. Use `type: decimal`.")
        if self.scale > self.precision:
            raise ValueError(f"`scale` ({self.scale}) cannot exceed `precision` ({self.precision}). Raise `precision`.")
        return self
