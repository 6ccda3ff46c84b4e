"""Rows into and out of a session, by COPY. For `PostgresLink` and its second session."""

from collections.abc import Iterable, Iterator
from itertools import chain

from loadstone.databases.postgres_copy import CopyOut
from loadstone.destinations.postgres.dialect import type_of
from loadstone.destinations.postgres.driver import Session, translated
from loadstone.destinations.sql.steps import Answer, Save
from loadstone.rows import images, threads
from loadstone.rows.staged import CopyData, Rows
from loadstone.sqltext import quote

_BLOCK_BYTES = 2**17
_MOST_CSV_BYTES = 2**16

Block = bytes | memoryview


def blocks_of(rows: Rows) -> Iterator[Block]:
    """Rows from PostgreSQL need no Arrow, whose import would be a sixth of a mirror's idle run."""
    if isinstance(rows, CopyData):
        with rows.file.open("rb") as file:
            while block := file.read(_BLOCK_BYTES):
                yield block
        return
    from loadstone.destinations.postgres.binary_copy import copy_data

    yield from copy_data(rows, [*map(type_of, rows.columns.values())])


def copy_in(session: Session, into: str, blocks: Iterable[Block]) -> int:
    cursor = session.cursor()
    with translated(), cursor.copy(f"copy {into} from stdin (format binary)") as copy:
        for block in blocks:
            copy.write(block)
    return cursor.rowcount


def stage(session: Session, name: str, rows: Rows, blocks: Iterable[Block]) -> None:
    columns = ", ".join(f"{quote(column)} {type_of(kind)}" for column, kind in rows.columns.items())
    with translated():
        session.execute(f"create temporary table {name} ({columns}) on commit drop")
    copy_in(session, name, blocks)


def save(session: Session, step: Save) -> Answer:
    """A few rows stay as the server sent them, which spares the import of Arrow."""
    copy = CopyOut(session)
    with translated():
        blocks = copy.csv_blocks(step.query)
        if len(first := next(blocks)) > _MOST_CSV_BYTES:
            return _save_as_parquet(copy, chain([first], blocks), step)
        whole = b"".join([first, *blocks])
    if not copy.count:
        return Answer(0)
    file = step.folder / f"{step.name}{images.CSV}"
    file.write_bytes(whole)
    return Answer(copy.count, file=file)


def _save_as_parquet(copy: CopyOut, blocks: Iterable[bytearray], step: Save) -> Answer:
    import pyarrow as pa
    from pyarrow import parquet

    file = step.folder / f"{step.name}.parquet"
    schema = pa.schema({f"c{index}": pa.string() for index in range(len(step.types))})
    with (
        parquet.ParquetWriter(file, schema, use_dictionary=False, write_statistics=False) as writer,
        threads.Stage(writer.write_table) as writing,
    ):
        for rows in (it for it in copy.parsed(blocks, schema) if it.num_rows):
            writing.put(rows)
    return Answer(copy.count, file=file)
