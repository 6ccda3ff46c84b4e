"""Calls a Python output with the tables that it asks for, as Arrow, pandas or Polars."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from datetime import datetime
from importlib import import_module
from typing import Any

import pyarrow as pa

from loadstone.rows.dataframes import arrow_stream
from loadstone.spec.lineage import RUN_PARAMETER
from loadstone.user_code import RunContext

_CLASHES = ({"date", "datetime"}, {"date", "zoned datetime"}, {"datetime", "zoned datetime"}, {"bool", "float"})


def call_with_tables(
    function: Callable[..., Any], tables: Mapping[str, Callable[[], pa.Table]], run: RunContext
) -> pa.Table:
    """`tables` is keyed by lower-case name. A parameter's annotation chooses the library, and the default is Arrow."""
    arguments = {}
    for name, parameter in inspect.signature(function).parameters.items():
        if name.lower() in tables:
            arguments[name] = _as_wanted(tables[name.lower()](), parameter.annotation)
        elif name == RUN_PARAMETER:
            arguments[name] = run
    return _as_arrow(function(**arguments))


def _as_wanted(table: pa.Table, annotation: Any) -> Any:
    home = annotation if isinstance(annotation, str) else getattr(annotation, "__module__", "")
    match home.partition(".")[0]:
        case "pandas" | "pd":
            # NumPy's types would turn integers with a null among them into floats.
            return table.to_pandas(types_mapper=import_module("pandas").ArrowDtype)
        case "polars" | "pl":
            return import_module("polars").from_arrow(table)
    return table


def _as_arrow(result: Any) -> pa.Table:
    if (frame := arrow_stream(result)) is not None:
        return _in_microseconds(frame.read_all())
    records = list(result) if isinstance(result, Iterable) else []
    if not records or not all(isinstance(record, Mapping) for record in records):
        found = "no records, so its columns are unknown" if result == [] else f"a {type(result).__name__}"
        raise TypeError(f"it returned {found}. Return Arrow, pandas, Polars or a list of dicts.")
    names = dict.fromkeys(name for record in records for name in record)
    return pa.table({name: _of_one_kind(name, [record.get(name) for record in records]) for name in names})


def _of_one_kind(name: str, values: list[Any]) -> list[Any]:
    """Arrow would give all values the first one's type, and so cut a time or drop an offset."""
    kinds = {_kind(value) for value in values if value is not None}
    for clash in _CLASHES:
        if clash <= kinds:
            raise TypeError(f"`{name}` holds both {' and '.join(sorted(clash))} values. Give them all one type.")
    return values


def _kind(value: Any) -> str:
    if isinstance(value, datetime):
        return "zoned datetime" if value.tzinfo else "datetime"
    return type(value).__name__


def _in_microseconds(table: pa.Table) -> pa.Table:
    """DataFrames often count times in nanoseconds, which most warehouses could keep only as text."""
    for index, field in enumerate(table.schema):
        if pa.types.is_timestamp(field.type) and field.type.unit == "ns":
            with suppress(pa.ArrowInvalid):  # a value needs its nanoseconds
                table = table.set_column(index, field.name, table[index].cast(pa.timestamp("us", field.type.tz)))
    return table
