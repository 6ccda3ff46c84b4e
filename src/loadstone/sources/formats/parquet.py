"""Reads Parquet for `read_file`. The columns keep their own types."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from loadstone.errors import Blocked
from loadstone.ports.reading import Chunk
from loadstone.sources.formats.grid import check_width

_CHUNK_BYTES = 8 << 20


def read_parquet(path: Path) -> Iterator[Chunk]:
    with path.open("rb") as stream:
        try:
            file = pq.ParquetFile(stream, page_checksum_verification=True, coerce_int96_timestamp_unit="us")
            check_width(len(file.schema_arrow))
            size = sum(file.metadata.row_group(group).total_byte_size for group in range(file.num_row_groups))
            rows = max(1, min(65_536, _CHUNK_BYTES * file.metadata.num_rows // (size + 1)))
            line = 1
            yield Chunk(pa.Table.from_batches([], file.schema_arrow), line)
            for group in range(file.num_row_groups):
                for batch in file.iter_batches(rows, row_groups=[group], use_threads=False):
                    share = (line - 1 + batch.num_rows) / max(file.metadata.num_rows, 1)
                    yield Chunk(pa.Table.from_batches([batch]), line, share_read=share)
                    line += batch.num_rows
        except (pa.ArrowException, OSError) as error:
            message = f"The Parquet file is cut off or damaged ({str(error).splitlines()[0].rstrip('.')})."
            raise Blocked(message, hint="Ask for the file again.") from None
