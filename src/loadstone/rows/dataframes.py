"""What users' functions give back, as Arrow."""

from typing import Any

import pyarrow as pa


def arrow_stream(value: Any) -> pa.RecordBatchReader | None:
    """The rows of an Arrow, pandas or Polars table, or None if the value is no table."""
    if hasattr(value, "reset_index"):
        flat = value.reset_index(drop=not any(value.index.names))
        return pa.Table.from_pandas(flat, preserve_index=False).to_reader()
    if hasattr(value, "collect"):
        value = value.collect()
    if hasattr(value, "to_arrow"):
        value = value.to_arrow()
    return pa.RecordBatchReader.from_stream(value) if hasattr(value, "__arrow_c_stream__") else None
