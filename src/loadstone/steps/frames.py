"""Calls a Python output with the tables that it asks for, as Arrow, pandas or Polars."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from importlib import import_module
from typing import Any

import pyarrow as pa

from loadstone.dataframes import arrow_stream
from loadstone.spec.lineage import RUN_PARAMETER
from loadstone.user_code import RunContext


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
        return frame.read_all()
    records = list(result) if isinstance(result, Iterable) else []
    if not records or not all(isinstance(record, Mapping) for record in records):
        found = "no records, so its columns are unknown" if result == [] else f"a {type(result).__name__}"
        raise TypeError(f"it returned {found}. Return Arrow, pandas, Polars or a list of dicts.")
    names = dict.fromkeys(name for record in records for name in record)
    return pa.table({name: [record.get(name) for record in records] for name in names})
