"""Checks `required`, `pattern`, `min`, `max` and `allowed` on the values that `column` has converted."""

from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc

from loadstone.contract.converted import Converted
from loadstone.contract.sql import Sql
from loadstone.errors import Invalid
from loadstone.rows.arrays import all_between, matches, texts
from loadstone.spec.columns import TEMPORAL, Column, Value
from loadstone.sqltext import literal

_MOST_NAMED = 8


def judged(converted: Converted, text: pa.Array | None, name: str, column: Column, sql: Sql) -> Converted:
    """`text` is what the values were converted from. It is needed only for a `pattern`."""
    if column.required and converted.values.null_count:
        converted = converted.refusing(converted.values.is_null(), "is empty, but required")
    if column.pattern is not None and text is not None:
        try:
            unlike = pc.and_not(pc.is_valid(text), matches(text, column.pattern))
        except pa.ArrowInvalid as error:
            raise Invalid(f"The `pattern` of `{name}` is wrong: {error}.", where=f"source {sql.source}") from None
        converted = converted.refusing(unlike, f"does not match the pattern {column.pattern}")
    cases = [f"when {test} then {literal(reason)}" for test, reason in _tests(column)]
    if cases and not _surely_in_range(converted.values, column):
        converted = converted.with_faults(sql.each(f"case {' '.join(cases)} end", converted.values))
    return converted


def _surely_in_range(values: pa.Array, column: Column) -> bool:
    """The least and the greatest of some exact numbers, or a look-up of texts, spare most bundles the query."""
    if column.type == "text" and column.allowed is not None and (column.min, column.max) == (None, None):
        allowed = texts([*map(column.plain, column.allowed), None])
        return values.type == allowed.type and not pc.is_in(values, value_set=allowed).false_count
    if column.type not in ("integer", "decimal") or column.allowed is not None:
        return False
    return all_between(
        values, *(None if each is None else Decimal(column.plain(each)) for each in (column.min, column.max))
    )


def _tests(column: Column) -> list[tuple[str, str]]:
    tests = []
    if column.type == "float" and (column.min is not None or column.max is not None):
        tests.append(("isnan(value)", "is not a number"))
    if column.min is not None:
        tests.append((f"value < {_constant(column, column.min)}", f"is less than {column.plain(column.min)}"))
    if column.max is not None:
        tests.append((f"value > {_constant(column, column.max)}", f"is more than {column.plain(column.max)}"))
    if column.allowed is not None:
        listed = ", ".join(_constant(column, each) for each in column.allowed)
        named = ", ".join(map(column.plain, column.allowed)) if len(column.allowed) <= _MOST_NAMED else ""
        test = f"value not in ({listed})" if listed else "value is not null"
        tests.append((test, f"is not one of {named or 'the allowed values'}"))
    return tests


def _constant(column: Column, value: Value) -> str:
    plain = column.plain(value)
    if column.type in (*TEMPORAL, "float", "boolean"):
        return f"cast({literal(plain)} as {'double' if column.type == 'float' else column.type})"
    return plain if column.type in ("integer", "decimal") else literal(plain)
